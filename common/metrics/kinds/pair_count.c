/* Merging the sorted negatives and positives tells how many negatives lie below each positive. A
 * second merge, which puts negatives first in a tie, tells how many lie at or below it. */
#include "common/metrics/kinds/pair_count.h"

#include "common/metrics/engine/scan.h"

enum {
    BATCH_POSITIVES = 1 << 14, /* so few that a batch's sums fit 64 bits */
    MERGES = 4                 /* both rules for ties, for each half of a batch */
};

struct pair_count {
    const struct ranking *ranking;
    const size_t *starts;
    size_t segments;
    __uint128_t doubled_counts[MAX_PARTS];
};

/* The next positions of one merge. */
struct merge {
    size_t negative;
    size_t positive;
    size_t positives_end;
};

/* Binary search in sorted scores: the first position from `low` up to `high` whose sort key is at
 * least `key`, or else `high`. */
static size_t lower_bound(const struct ranking *ranking, size_t low, size_t high, uint64_t key)
{
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (ranking_key(ranking, middle) < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Takes one step in merging the sorted scores of negatives and positives: passes the lower of the
 * next two, and in a tie the negative only if `negatives_first`. If it passed a positive it returns
 * the index of the next negative, which tells how many rank below, and else 0. It has no branch,
 * since the order of the labels cannot be predicted. */
static ALWAYS_INLINE size_t merge_step(struct merge *merge, const struct ranking *ranking,
                                       bool negatives_first)
{
    size_t position = merge->negative;
    uint64_t negative = ranking_key(ranking, position);
    uint64_t positive = ranking_key(ranking, merge->positive);
    size_t passes = negatives_first ? negative <= positive : negative < positive;
    merge->negative += passes;
    merge->positive += 1 - passes;
    return position & (passes - 1);
}

/* How many steps each of `count` merges of sorted negatives and positives can take before any could
 * reach the end of either list. The negatives end at index `negatives_end`. */
static ALWAYS_INLINE size_t safe_steps(const struct merge *merges, size_t count,
                                       size_t negatives_end)
{
    size_t steps = SIZE_MAX;
    for (size_t i = 0; i < count; i++) {
        steps = MIN(steps, negatives_end - merges[i].negative);
        steps = MIN(steps, merges[i].positives_end - merges[i].positive);
    }
    return steps;
}

/* Runs MERGES merges of the sorted negative and positive scores in `items`, whose layout is `form`,
 * to their ends. Returns the sum, over each merge's positives, of the index of the first negative
 * that ranks above it. Odd merges rank a tied negative below. The merges are interleaved, since
 * each step depends on the last and the processor can overlap several. */
static ALWAYS_INLINE uint64_t run_merges(enum ranking_form form, void *items, struct merge *merges,
                                         size_t negatives_end)
{
    const struct ranking ranking = {form, .items = items};
    uint64_t position_sum = 0;
    for (size_t steps; (steps = safe_steps(merges, MERGES, negatives_end));)
        for (; steps; steps--)
            position_sum +=
                merge_step(&merges[0], &ranking, false) + merge_step(&merges[1], &ranking, true) +
                merge_step(&merges[2], &ranking, false) + merge_step(&merges[3], &ranking, true);
    for (size_t i = 0; i < MERGES; i++) {
        struct merge merge = merges[i];
        while (safe_steps(&merge, 1, negatives_end))
            position_sum += merge_step(&merge, &ranking, i % 2);
        position_sum += (merge.positives_end - merge.positive) * negatives_end;
    }
    return position_sum;
}

/* Returns AUROC's count of pairs for the sorted positives from `first` up to `end`, at most
 * BATCH_POSITIVES of them: 2 for each pair whose negative scores lower, and 1 for each tie. */
static uint64_t count_batch(const struct pair_count *pair_count, size_t first, size_t end)
{
    const struct ranking *ranking = pair_count->ranking;
    size_t negatives = pair_count->starts[NEGATIVE];
    size_t negatives_end = pair_count->starts[POSITIVE];
    const size_t halves[] = {first, (first + end) / 2, end};
    struct merge merges[MERGES];
    for (size_t i = 0; i < MERGES; i++) {
        size_t positive = halves[i / 2];
        uint64_t key = ranking_key(ranking, positive);
        bool can_pass_ties = i % 2 && key < UINT64_MAX;
        size_t negative = lower_bound(ranking, negatives, negatives_end, key + can_pass_ties);
        merges[i] = (struct merge){negative, positive, halves[i / 2 + 1]};
    }
    uint64_t position_sum = ranking->form == RANKING_NARROW
                                ? run_merges(RANKING_NARROW, ranking->items, merges, negatives_end)
                                : run_merges(RANKING_WIDE, ranking->items, merges, negatives_end);
    return position_sum - 2 * negatives * (end - first);
}

/* Counts AUROC's pairs for one thread's segment of the positives, into the pair_count `context`: 2
 * for each pair whose negative scores lower than its positive, and 1 for each tie. Returns 0. */
static int count_segment(void *context, size_t segment, struct muster_error *error)
{
    (void)error;
    struct pair_count *pair_count = context;
    size_t positives = pair_count->starts[POSITIVE];
    size_t count = pair_count->starts[LABELS] - positives;
    size_t end = positives + (segment + 1) * count / pair_count->segments;
    for (size_t first = positives + segment * count / pair_count->segments; first < end;
         first += BATCH_POSITIVES)
        pair_count->doubled_counts[segment] +=
            count_batch(pair_count, first, MIN(first + BATCH_POSITIVES, end));
    return 0;
}

__uint128_t pair_count_doubled(const struct ranking *ranking, const size_t *starts,
                               struct pool *pool)
{
    size_t positives = starts[LABELS] - starts[POSITIVE];
    struct pair_count pair_count = {ranking, starts,
                                    MIN(positives / BATCH_POSITIVES + 1, MAX_PARTS)};
    pool_for(pool, pair_count.segments, count_segment, &pair_count, NULL);
    __uint128_t doubled_counts = 0;
    for (size_t i = 0; i < pair_count.segments; i++)
        doubled_counts += pair_count.doubled_counts[i];
    return doubled_counts;
}
