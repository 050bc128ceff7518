/* The chance that a positive row outscores a negative one, with a tie counting half.
 * The two classes' scores are sorted apart and the pairs counted in integers, so the only rounding
 * is in the last division. */
#include <stdlib.h>

#include "server/base/pages.h"
#include "server/base/sort.h"
#include "server/metrics/metric.h"

enum {
    SCORE,
    LABEL
};

struct classes {
    uint8_t *is_positive;     /* for each row */
    size_t *positives_before; /* for each block */
    size_t negatives;
    size_t positives;
    bool narrow; /* the scores' keys fit 32 bits, which sort twice as fast */
    void *keys;  /* the negatives', the positives', then room for sorting either */
};

static int read_labels(struct block *block, void *context, struct muster_error *error)
{
    struct classes *classes = context;
    const double *labels;
    TRY(block_doubles(block, LABEL, &labels, error));
    uint8_t *is_positive = classes->is_positive + block->first_row;
    size_t positives = 0;
    for (size_t i = 0; i < block->rows; i++) {
        if (labels[i] != 0 && labels[i] != 1)
            return scoring_fail_at(block->scoring, LABEL, block->first_row + (int64_t)i,
                                   "is neither 0 nor 1", error);
        is_positive[i] = labels[i] == 1;
        positives += is_positive[i];
    }
    classes->positives_before[block->index] = positives;
    return 0;
}

static int split_scores(struct block *block, void *context, struct muster_error *error)
{
    struct classes *classes = context;
    const uint64_t *keys;
    TRY(block_keys(block, SCORE, &keys, error));
    const uint8_t *is_positive = classes->is_positive + block->first_row;
    size_t before = classes->positives_before[block->index];
    size_t places[2] = {(size_t)block->first_row - before, classes->negatives + before};
    for (size_t i = 0; i < block->rows; i++) {
        size_t place = places[is_positive[i]]++;
        if (classes->narrow)
            ((uint32_t *)classes->keys)[place] = (uint32_t)keys[i];
        else
            ((uint64_t *)classes->keys)[place] = keys[i];
    }
    return 0;
}

static void sort_class(struct pool *pool, const struct classes *classes, size_t start, size_t count)
{
    size_t rows = classes->negatives + classes->positives;
    if (classes->narrow)
        sort_u32(pool, (uint32_t *)classes->keys + start, (uint32_t *)classes->keys + rows, count);
    else
        sort_u64(pool, (uint64_t *)classes->keys + start, (uint64_t *)classes->keys + rows, count);
}

static uint64_t key_at(const struct classes *classes, size_t place)
{
    return classes->narrow ? ((const uint32_t *)classes->keys)[place]
                           : ((const uint64_t *)classes->keys)[place];
}

/* Twice the pairs that the positives win, plus those they tie. With fewer than 2^32 rows there are
 * fewer than 2^62 pairs. */
static uint64_t count_half_wins(const struct classes *classes)
{
    uint64_t half_wins = 0;
    size_t below = 0;
    size_t not_above = 0;
    for (size_t i = 0; i < classes->positives; i++) {
        uint64_t key = key_at(classes, classes->negatives + i);
        while (not_above < classes->negatives && key_at(classes, not_above) <= key)
            not_above++;
        while (below < not_above && key_at(classes, below) < key)
            below++;
        half_wins += below + not_above;
    }
    return half_wins;
}

static int score(struct scoring *scoring, struct classes *classes, struct muster_error *error)
{
    TRY(scoring_for_blocks(scoring, read_labels, classes, error));
    for (size_t block = 0; block < scoring_block_count(scoring); block++) {
        size_t positives = classes->positives_before[block];
        classes->positives_before[block] = classes->positives;
        classes->positives += positives;
    }
    size_t rows = (size_t)scoring->table->row_count;
    classes->negatives = rows - classes->positives;

    uint32_t type = scoring_field(scoring, SCORE)->type;
    classes->narrow = type_is_float(type) && type != MUSTER_F64;
    size_t places = rows + MAX(classes->negatives, classes->positives);
    classes->keys = pages_take_for(places * (classes->narrow ? 4 : 8), "sorting scores", error);
    if (!classes->keys)
        return MUSTER_E_NO_MEMORY;
    TRY(scoring_for_blocks(scoring, split_scores, classes, error));
    if (!classes->negatives || !classes->positives) {
        scoring_set_undefined(scoring, classes->positives
                                           ? "every label is 1, and AUROC needs both classes"
                                           : "every label is 0, and AUROC needs both classes");
        return 0;
    }
    sort_class(scoring->pool, classes, 0, classes->negatives);
    sort_class(scoring->pool, classes, classes->negatives, classes->positives);
    uint64_t half_pairs = 2 * classes->negatives * classes->positives;
    scoring_set_value(scoring, (double)count_half_wins(classes) / (double)half_pairs);
    return 0;
}

static int compute(struct scoring *scoring, struct muster_error *error)
{
    TRY(scoring_need_scalars(scoring, SCORE, error));
    TRY(scoring_need_scalars(scoring, LABEL, error));
    struct classes classes = {
        .is_positive = pages_take((size_t)scoring->table->row_count),
        .positives_before = calloc(scoring_block_count(scoring), sizeof(size_t)),
    };
    int status = classes.is_positive && classes.positives_before ? score(scoring, &classes, error)
                                                                 : FAIL_MEMORY(error);
    pages_give(classes.keys);
    pages_give(classes.is_positive);
    free(classes.positives_before);
    return status;
}

const struct metric_kind auroc_metric = {"auroc", {"score", "label"}, compute};
