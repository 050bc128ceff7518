/* Feeds a metric its samples, checked and in blocks that fit in cache.
 *
 * The rows are cut into parts, which run in parallel, and each part into blocks, which run in
 * order. The cuts depend on the table alone, and sums are added up part by part, so no bit of a
 * result depends on the threads. */
#ifndef COMMON_METRICS_ENGINE_SCAN_H
#define COMMON_METRICS_ENGINE_SCAN_H

#include "common/metrics/engine/scoring.h"
#include "common/metrics/engine/sum.h"
#include "common/table/gather.h"

enum { MAX_PARTS = 64 };

/* What to put in each block. Any but the first also brings the truth and the weights. */
enum reading {
    READ_NOTHING = 0,
    READ_TRUTH = 1 << 0,
    READ_PREDICTIONS = 1 << 1,
    READ_KEYS = 1 << 2, /* the predictions, as keys.h has them; not with READ_PREDICTIONS */
    READ_TRUTH_KEYS = 1 << 3,
};

/* Samples that are ignored or weigh nothing are left out. Of the rest none is missing or NaN, and
 * each weight is finite and positive. Text reads as 0, or 1 for a prediction that differs. */
struct block {
    const struct scoring *scoring;
    size_t part;
    int64_t first_row;
    size_t rows;
    struct sum *sums; /* the part's own, in scan_sums */

    size_t count;
    double *truth;
    double *weights;     /* NULL if there are none */
    double *predictions; /* `width` for each sample */
    uint64_t *keys;      /* likewise */
    uint64_t *truth_keys;
    size_t *origins; /* each sample's element of the truth; NULL if none was left out */
    int64_t rows_ignored;

    struct gathered gathered[COLUMN_ARGUMENT_COUNT];
    struct buffer numbers[COLUMN_ARGUMENT_COUNT];
    struct buffer truth_key_room, origin_room, spare;
};

typedef int block_body(struct block *block, void *context, struct muster_error *error);

/* Runs `body` on every block. The failure reported is that of the first block to have one. */
int scan(struct scoring *scoring, unsigned reading, block_body *body, void *context,
         struct muster_error *error);

/* As scan, for a body that adds to `count` sums. */
int scan_sums(struct scoring *scoring, unsigned reading, block_body *body, void *context,
              size_t count, double *totals, struct muster_error *error);

/* As scan, for a body that calls block_add for each sample. The mean of none is NaN. */
int scan_mean(struct scoring *scoring, unsigned reading, block_body *body, void *context,
              double *mean, struct muster_error *error);

typedef int scanner(struct scoring *scoring, void *context, struct muster_error *error);

/* For work whose outcome no order of the rows can change: its scans may meet them as they are
 * stored, which is much quicker. If it refuses a row it is run again, to name the first by key. */
int scan_in_any_order(struct scoring *scoring, scanner *work, void *context,
                      struct muster_error *error);

/* How many parts `scan` makes. */
size_t scan_part_count(const struct scoring *scoring);

/* For copying out all samples: where each part's begin, and how many there are. */
int scan_places(struct scoring *scoring, size_t places[static MAX_PARTS], size_t *total,
                struct muster_error *error);

/* With no samples, lowest is above highest. */
struct extremes {
    double lowest;
    double highest;
};

/* Of the predictions and of the truth. `width` must be 1. */
int scan_extremes(struct scoring *scoring, struct extremes out[static POSITIONAL_COUNT],
                  struct muster_error *error);

/* block.c */

int block_read(struct block *block, unsigned reading, struct muster_error *error);
void block_free(struct block *block);

/* A column as it is, which lasts until it is read again. Fails on a missing value. */
int block_column(struct block *block, enum argument column, const struct column **out,
                 struct muster_error *error);

/* The row of the table that a sample is in. */
int64_t block_row_of(const struct block *block, size_t sample);

#define FAIL_IN_SAMPLE(error, block, column, sample, ...)                                          \
    FAIL_IN_ROW(error, (block)->scoring, column, block_row_of(block, sample), __VA_ARGS__)

/* Fails unless every label is a whole number below `classes`. */
int block_check_labels(const struct block *block, size_t classes, struct muster_error *error);

static inline double block_weight(const struct block *block, size_t sample)
{
    return block->weights ? block->weights[sample] : 1;
}

static inline size_t block_origin(const struct block *block, size_t sample)
{
    return block->origins ? block->origins[sample] : sample;
}

/* The element of the truth at which a row of the block begins, or the row before it ends. */
static inline size_t block_row_start(const struct block *block, size_t row)
{
    const struct column *truth = &block->gathered[ARG_TRUTH].column;
    return truth->starts ? (size_t)truth->starts[row] : row * (size_t)truth->row_elements;
}

static inline void block_add(struct block *block, size_t sample, double value)
{
    double weight = block_weight(block, sample);
    sum_add(&block->sums[0], weight * value);
    sum_add(&block->sums[1], weight);
}

static inline bool is_class(double label, size_t classes)
{
    return label >= 0 && label < (double)classes && label == (double)(int64_t)label;
}

/* The class with the highest score, and of several the first. */
static inline size_t best_class(const uint64_t *keys, size_t classes)
{
    size_t best = 0;
    for (size_t i = 1; i < classes; i++)
        best = keys[i] > keys[best] ? i : best;
    return best;
}

#endif
