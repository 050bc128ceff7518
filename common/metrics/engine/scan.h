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

/* Cuts the rows being scored into cache-sized blocks, and calls `body` on each, several in
 * parallel. The READ_ flags in `reads` say which columns to load into a block. If several blocks
 * fail, the error is that of the first. */
int scan(struct scoring *scoring, unsigned reads, block_body *body, void *context,
         struct muster_error *error);

/* Computes `count` sums over the rows being scored, into `totals`. It calls `body` on each block of
 * rows, loaded as the READ_ flags in `reads` ask, to add the block's terms to `block->sums`. */
int scan_sums(struct scoring *scoring, unsigned reads, block_body *body, void *context,
              size_t count, double *totals, struct muster_error *error);

/* Computes a weighted mean over the rows being scored, which is NaN for no samples. It calls `body`
 * on each block of rows, loaded as the READ_ flags in `reads` ask, to pass each sample's value to
 * block_add. */
int scan_mean(struct scoring *scoring, unsigned reads, block_body *body, void *context,
              double *mean, struct muster_error *error);

typedef int scanner(struct scoring *scoring, void *context, struct muster_error *error);

/* Calls `work`, whose result must not depend on the order of the rows, and lets it read a whole
 * dataset in the order of storage, which is much quicker. If it then fails with MUSTER_E_INVALID,
 * it is called again with the rows in their proper order, so that the error names the first bad
 * one. */
int scan_in_any_order(struct scoring *scoring, scanner *work, void *context,
                      struct muster_error *error);

/* Into how many contiguous parts the rows being scored are cut, to be read in parallel. */
size_t scan_part_count(const struct scoring *scoring);

/* For each of the parts that the rows are cut into for parallel reading, gives the number of
 * samples before it, and sets `*total` to the number in all. The parts can then fill one array at
 * once. */
int scan_part_offsets(struct scoring *scoring, size_t offsets[static MAX_PARTS], size_t *total,
                      struct muster_error *error);

/* With no samples, lowest is above highest. */
struct extremes {
    double lowest;
    double highest;
};

/* Finds the minimum and maximum of the predictions, in out[c][ARG_PREDICTION], and of the targets,
 * in out[c][ARG_TRUTH], for each place c along a last axis of `columns`; 1 pools all. Each sample
 * must have a single prediction. */
int scan_extremes(struct scoring *scoring, size_t columns, struct extremes (*out)[POSITIONAL_COUNT],
                  struct muster_error *error);

/* block.c */

/* Loads a block of rows as flat arrays of samples: labels, any weights, and what the READ_ flags in
 * `reads` ask for. It drops ignored samples, and fails on a missing value, a NaN or a bad
 * weight. */
int block_read(struct block *block, unsigned reads, struct muster_error *error);

/* Frees the block's buffers, but not the struct itself. */
void block_free(struct block *block);

/* Sets `*out` to the block's rows of the column given as the metric's argument `column`, in their
 * own type. Fails if a row has no value. The result lasts until that column is read again. */
int block_column(struct block *block, enum argument column, const struct column **out,
                 struct muster_error *error);

/* The index, among all the rows being scored, of the row that holds the block's sample number
 * `sample`. */
int64_t block_row_of(const struct block *block, size_t sample);

#define FAIL_IN_SAMPLE(error, block, column, sample, ...)                                          \
    FAIL_IN_ROW(error, (block)->scoring, column, block_row_of(block, sample), __VA_ARGS__)

/* Fails unless every label in the block is a whole number from 0 to `classes` - 1. */
int block_check_labels(const struct block *block, size_t classes, struct muster_error *error);

/* The label that torch's losses skip by default. */
enum { PADDING_LABEL = -100 };

/* Fails on a label from `lowest` to `highest`, the range that usually marks padding, unless the
 * expression says ignore=none. */
int block_refuse_padding(const struct block *block, double lowest, double highest,
                         struct muster_error *error);

/* A sample's weight; 1 if the metric has no weights. */
static inline double block_weight(const struct block *block, size_t sample)
{
    return block->weights ? block->weights[sample] : 1;
}

/* The index that the block's sample number `sample` had before ignored samples were removed. */
static inline size_t block_source_index(const struct block *block, size_t sample)
{
    return block->source_indexes ? block->source_indexes[sample] : sample;
}

/* A sample's place along the truth's last axis, whose size is `size`; 0 if that is given as 1. */
static inline size_t block_last_index(const struct block *block, size_t sample, size_t size)
{
    return size > 1 ? block_source_index(block, sample) % size : 0;
}

/* The index of a row's first sample within its block, before ignored samples are removed. `row`
 * counts from the block's start, and may be one past the last. */
static inline size_t block_row_start(const struct block *block, size_t row)
{
    const struct column *truth = &block->gathered[ARG_TRUTH].column;
    return truth->starts ? (size_t)truth->starts[row] : row * (size_t)truth->row_elements;
}

/* Adds `value` times the sample's weight to the block's first running sum, and the weight to its
 * second. Their ratio is the weighted mean. */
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
