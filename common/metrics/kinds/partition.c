/* Partitions a run's scores into a ranking's lists, by class and label, where they are then
 * sorted. */
#include <stdatomic.h>
#include <stdlib.h>

#include "common/base/vectors.h"
#include "common/compute/budget.h"
#include "common/metrics/kinds/class_scores.h"
#include "common/metrics/kinds/ranking.h"

enum { CACHE_LINE_OFFSETS = 8 };

/* Stores a score's sort key at a position in the array `items`, with its weight if the array's
 * layout, `form`, has weights. */
static inline void store_item(enum ranking_form form, void *items, size_t position, uint64_t key,
                              double weight)
{
    if (form == RANKING_NARROW) {
        ((uint32_t *)items)[position] = (uint32_t)key;
    } else if (form == RANKING_WIDE) {
        ((uint64_t *)items)[position] = key;
    } else if (form == RANKING_PACKED) {
        uint32_t bits;
        memcpy(&bits, &(float){(float)weight}, sizeof bits);
        ((uint64_t *)items)[position] = key << 32 | bits;
    } else {
        ((struct keyed *)items)[position] = (struct keyed){key, double_to_bits(weight)};
    }
}

/* Allocates the ranking's array for `count` scores, unless an earlier attempt to fill it already
 * has. */
static int alloc_items(struct ranking *ranking, size_t count, struct muster_error *error)
{
    if (!ranking->items)
        ranking->items =
            budget_alloc_for(count * ranking_item_size(ranking), "sorted scores", error);
    return ranking->items ? 0 : MUSTER_E_NO_MEMORY;
}

/* Binary classification needs only one scan: blocks fill the items with negatives from the front,
 * and with positives from the back. */
struct binary_partition {
    struct ranking *ranking;
    _Atomic size_t front;
    _Atomic size_t back;
};

/* How many of the labels are above 0. */
VECTORISED static size_t count_positives(const double *labels, size_t count)
{
    size_t positives = 0;
    for (size_t i = 0; i < count; i++)
        positives += labels[i] > 0;
    return positives;
}

/* Stores a block's scores in the array `items`, whose layout is `form`: its negatives from index
 * `negative` on, and its positives from `positive` on. It has no branch on the label. */
static ALWAYS_INLINE void store_by_label(enum ranking_form form, const struct block *block,
                                         void *items, size_t negative, size_t positive)
{
    size_t labelled = scoring_has(block->scoring, ARG_TRUTH);
    const double *labels = block->truth;
    const uint64_t *keys = block->keys;
    for (size_t i = 0, count = block->count; i < count; i++) {
        size_t is_positive = labelled & (labels[i] > 0);
        store_item(form, items, negative + ((positive - negative) & -is_positive), keys[i],
                   block_weight(block, i));
        positive += is_positive;
        negative += 1 - is_positive;
    }
}

/* Stores a block's scores in the array that the threads share through `context`: negatives at the
 * front and positives at the back, in positions that it reserves atomically. Fails unless every
 * label is 0 or 1. */
static int partition_binary_block(struct block *block, void *context, struct muster_error *error)
{
    struct binary_partition *ends = context;
    size_t positives = 0;
    if (scoring_has(block->scoring, ARG_TRUTH)) {
        TRY(block_check_labels(block, 2, error));
        positives = count_positives(block->truth, block->count);
    }
    size_t negative = atomic_fetch_add(&ends->front, block->count - positives);
    size_t positive = atomic_fetch_sub(&ends->back, positives) - positives;
    const struct ranking *ranking = ends->ranking;
    if (ranking->form == RANKING_NARROW)
        store_by_label(RANKING_NARROW, block, ranking->items, negative, positive);
    else
        store_by_label(ranking->form, block, ranking->items, negative, positive);
    return 0;
}

/* Allocates the score array of the struct ranking in `context`, and in one pass over the rows fills
 * it with the negatives' scores and then the positives', unsorted. */
static int partition_binary(struct scoring *scoring, void *context, struct muster_error *error)
{
    struct ranking *ranking = context;
    size_t offsets[MAX_PARTS];
    size_t total;
    TRY(scan_part_offsets(scoring, offsets, &total, error));
    TRY(alloc_items(ranking, total, error));
    struct binary_partition ends = {ranking, 0, total};
    TRY(scan(scoring, READ_KEYS, partition_binary_block, &ends, error));
    ranking->starts[POSITIVE] = ends.front;
    ranking->starts[LABELS] = total;
    return 0;
}

/* With several classes, a first scan counts each part's scores for each list, and a second stores
 * them. */
struct partition {
    struct ranking *ranking;
    size_t *offsets; /* for each part, class and label */
    size_t parts;
    size_t stride;
};

/* Appends each of a block's scores to its class's list of negatives or of positives, in the struct
 * partition `context`. If only the block's labels were loaded, it checks them and counts how many
 * scores each list will get. */
static int partition_multiclass_block(struct block *block, void *context,
                                      struct muster_error *error)
{
    const struct partition *partition = context;
    const struct ranking *ranking = partition->ranking;
    size_t *offsets = partition->offsets + block->part * partition->stride;
    size_t width = block->scoring->width;
    bool labelled = scoring_has(block->scoring, ARG_TRUTH);
    if (!block->keys && labelled)
        TRY(block_check_labels(block, MAX(width, 2), error));
    for (size_t i = 0; i < block->count; i++) {
        size_t truth = labelled ? (size_t)block->truth[i] : 0;
        for (size_t score = 0; score < width; score++) {
            size_t class_index = 0;
            if (ranking->class_count > 1)
                class_index =
                    width == 1 ? block_source_index(block, i) % ranking->class_count : score;
            size_t position =
                offsets[class_index * LABELS + (width == 1 ? truth : score == truth)]++;
            if (block->keys)
                store_item(ranking->form, ranking->items, position, block->keys[i * width + score],
                           block_weight(block, i));
        }
    }
    return 0;
}

/* Turns the count of scores that each parallel part of the rows has for each class's negatives and
 * positives into the index where it is to store them, and records where each of those lists starts.
 * Returns the number of scores in all. */
static size_t counts_to_offsets(const struct partition *partition)
{
    struct ranking *ranking = partition->ranking;
    size_t total = 0;
    for (size_t list = 0; list < ranking->class_count * LABELS; list++) {
        for (size_t part = 0; part < partition->parts; part++) {
            size_t *position = &partition->offsets[part * partition->stride + list];
            size_t count = *position;
            *position = total;
            total += count;
        }
        ranking->starts[list + 1] = total;
    }
    return total;
}

/* Appends the log-odds of the softmax of a block's logits to the lists in the struct partition
 * `context`. */
static int partition_softmax_block(struct block *block, void *context, struct muster_error *error)
{
    size_t width = block->scoring->width;
    block->keys = buffer_reserve(&block->scratch, block->count * width * sizeof *block->keys);
    if (!block->keys)
        return FAIL_MEMORY(error);
    for (size_t i = 0; i < block->count; i++)
        logits_to_log_odds(block->predictions + i * width, width);
    numbers_to_keys(MUSTER_F64, block->predictions, block->count * width, block->keys);
    return partition_multiclass_block(block, context, error);
}

/* Groups the scores by class, and by negative or positive, in two passes over the rows: one counts
 * each group, and after the array is allocated the other stores the scores. */
static int count_and_store(struct scoring *scoring, struct partition *partition,
                           struct muster_error *error)
{
    TRY(scan(scoring, READ_TRUTH, partition_multiclass_block, partition, error));
    TRY(alloc_items(partition->ranking, counts_to_offsets(partition), error));
    if (ranks_softmax(scoring))
        return scan(scoring, READ_PREDICTIONS, partition_softmax_block, partition, error);
    return scan(scoring, READ_KEYS, partition_multiclass_block, partition, error);
}

/* Allocates the score array of the struct ranking in `context`, and fills it with a list of
 * negatives' scores and a list of positives' for each class. Each list is in the order of the
 * rows. */
static int partition_multiclass(struct scoring *scoring, void *context, struct muster_error *error)
{
    struct ranking *ranking = context;
    struct partition partition = {ranking, .parts = scan_part_count(scoring),
                                  .stride = ranking->class_count * LABELS + CACHE_LINE_OFFSETS};
    partition.offsets = calloc(partition.parts * partition.stride, sizeof *partition.offsets);
    int status =
        partition.offsets ? count_and_store(scoring, &partition, error) : FAIL_MEMORY(error);
    free(partition.offsets);
    return status;
}

int ranking_partition(struct ranking *ranking, struct scoring *scoring, struct muster_error *error)
{
    /* Only in this form can two different items sort as equal, so that the order of the rows
     * affects the result. */
    if (ranking->form == RANKING_KEYED)
        return partition_multiclass(scoring, ranking, error);
    bool binary = ranking->class_count == 1 && scoring->width == 1;
    return scan_in_any_order(scoring, binary ? partition_binary : partition_multiclass, ranking,
                             error);
}
