/* Feeds a metric its samples, validated and in blocks that fit in cache. The rows are cut into
 * parts, which run in parallel, and each part into blocks, which run in order. The cuts depend on
 * the table alone, and sums are added up part by part, so no bit of a result depends on the
 * threads. */
#ifndef COMMON_METRICS_ENGINE_SCAN_H
#define COMMON_METRICS_ENGINE_SCAN_H

#include "common/metrics/engine/scoring.h"
#include "common/metrics/engine/sum.h"
#include "common/table/gather.h"

enum { MAX_PARTS = 64 };

/* What to put in each block. Any but the first also brings the truth and the weights. */
enum block_contents {
    READ_NOTHING = 0,
    READ_TRUTH = 1 << 0,
    READ_PREDICTIONS = 1 << 1,
    READ_KEYS = 1 << 2, /* the predictions, as keys.h has them; not with READ_PREDICTIONS */
    READ_TRUTH_KEYS = 1 << 3,
};

/* Some consecutive rows, as flat arrays of samples. Samples that are ignored or have a weight of 0
 * are left out. Of the rest none is missing or NaN, and each weight is finite and positive. Text
 * reads as 0, or 1 for a prediction that differs from the truth. */
struct block {
    const struct scoring *scoring;
    size_t part;
    int64_t first_row;
    size_t rows;
    struct sum *sums; /* this part's accumulators, under scan_sums */

    size_t count;
    double *truth;
    double *weights;     /* NULL if there are none */
    double *predictions; /* `width` for each sample */
    uint64_t *keys;      /* `width` for each sample */
    uint64_t *truth_keys;
    /* Each sample's index in the block's truth; NULL if none was left out. */
    size_t *source_indexes;
    int64_t rows_ignored;

    struct gathered gathered[COLUMN_ARGUMENT_COUNT];
    struct buffer numbers[COLUMN_ARGUMENT_COUNT];
    struct buffer truth_key_buffer, source_index_buffer, scratch;
};

typedef int block_body(struct block *block, void *context, struct muster_error *error);

/* Runs `body` on every block of the run's table, with the contents that `reads` asks for. The
 * failure reported is that of the first block to have one. */
int scan(struct scoring *scoring, unsigned reads, block_body *body, void *context,
         struct muster_error *error);

/* Runs `body` on every block of the run's table. The body adds to the `count` accumulators in
 * `block->sums`, and this gives their totals over the whole table. */
int scan_sums(struct scoring *scoring, unsigned reads, block_body *body, void *context,
              size_t count, double *totals, struct muster_error *error);

/* Runs `body`, which calls block_add for each sample, on every block of the run's table. Gives the
 * weighted mean of the values added, which is NaN for no samples. */
int scan_mean(struct scoring *scoring, unsigned reads, block_body *body, void *context,
              double *mean, struct muster_error *error);

typedef int scanner(struct scoring *scoring, void *context, struct muster_error *error);

/* Runs `work`, whose result must not depend on the order of the rows. On the whole dataset, its
 * scans read the rows in the order of storage, which is much quicker. If `work` then fails with
 * MUSTER_E_INVALID, it is run again in key order, so that the error names the first bad row. */
int scan_in_any_order(struct scoring *scoring, scanner *work, void *context,
                      struct muster_error *error);

/* How many parts a scan cuts the run's table into. */
size_t scan_part_count(const struct scoring *scoring);

/* Gives the index of each part's first sample among all samples, and the total, so that parts can
 * fill one array in parallel. */
int scan_part_offsets(struct scoring *scoring, size_t offsets[static MAX_PARTS], size_t *total,
                      struct muster_error *error);

/* With no samples, lowest is above highest. */
struct extremes {
    double lowest;
    double highest;
};

/* Finds the minimum and maximum of the predictions and of the truth. `width` must be 1. */
int scan_extremes(struct scoring *scoring, struct extremes out[static POSITIONAL_COUNT],
                  struct muster_error *error);

/* block.c */

/* Fills in a block's samples from its rows: converts them, drops the ignored ones, and validates
 * the rest. */
int block_read(struct block *block, unsigned reads, struct muster_error *error);

/* Frees the block's buffers, but not the struct itself. */
void block_free(struct block *block);

/* Gathers the block's rows of a column, unconverted, and fails if one is missing. The result lasts
 * until that column is read again. */
int block_column(struct block *block, enum argument column, const struct column **out,
                 struct muster_error *error);

/* The index in the run's table of the row that holds one of the block's samples. */
int64_t block_row_of(const struct block *block, size_t sample);

#define FAIL_IN_SAMPLE(error, block, column, sample, ...)                                          \
    FAIL_IN_ROW(error, (block)->scoring, column, block_row_of(block, sample), __VA_ARGS__)

/* Fails unless every label in the block is a whole number from 0 to `classes` - 1. */
int block_check_labels(const struct block *block, size_t classes, struct muster_error *error);

/* A sample's weight; 1 if the metric has no weights. */
static inline double block_weight(const struct block *block, size_t sample)
{
    return block->weights ? block->weights[sample] : 1;
}

/* A sample's index in the block's truth column, which also counts the samples that were left
 * out. */
static inline size_t block_source_index(const struct block *block, size_t sample)
{
    return block->source_indexes ? block->source_indexes[sample] : sample;
}

/* The index in the block's truth column of a row's first element. `row` may be one past the
 * last. */
static inline size_t block_row_start(const struct block *block, size_t row)
{
    const struct column *truth = &block->gathered[ARG_TRUTH].column;
    return truth->starts ? (size_t)truth->starts[row] : row * (size_t)truth->row_elements;
}

/* Adds one sample's value, with its weight, to the mean that scan_mean computes. */
static inline void block_add(struct block *block, size_t sample, double value)
{
    double weight = block_weight(block, sample);
    sum_add(&block->sums[0], weight * value);
    sum_add(&block->sums[1], weight);
}

/* Whether `label` is a whole number from 0 to `classes` - 1. */
static inline bool is_class(double label, size_t classes)
{
    return label >= 0 && label < (double)classes && label == (double)(int64_t)label;
}

/* The index of the highest of a sample's class scores; of several, the first. */
static inline size_t best_class(const uint64_t *keys, size_t classes)
{
    size_t best = 0;
    for (size_t i = 1; i < classes; i++)
        best = keys[i] > keys[best] ? i : best;
    return best;
}

#endif
