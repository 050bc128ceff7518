/* A merge of the two sides tells how many negatives lie below each positive. A second merge, which
 * lets negatives go first in a tie, tells how many lie not above it. */
#include "common/metrics/kinds/pair_count.h"

#include "common/metrics/engine/scan.h"

enum {
    ROUND_POSITIVES = 1 << 14, /* so few that a round's sums fit 64 bits */
    MERGES = 4                 /* both kinds, for each half of a round */
};

struct contest {
    const struct ranking *ranking;
    const size_t *starts;
    size_t stretches;
    __uint128_t half_wins[MAX_PARTS];
};

struct merge {
    size_t negative;
    size_t positive;
    size_t positives_end;
};

static size_t first_not_below(const struct ranking *ranking, size_t low, size_t high, uint64_t key)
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

/* Gives the negative's place if it takes a positive, and else 0. It has no branch, since the turns
 * of the sides cannot be predicted. */
static ALWAYS_INLINE size_t step(struct merge *merge, const struct ranking *ranking,
                                 bool negatives_first)
{
    size_t place = merge->negative;
    uint64_t negative = ranking_key(ranking, place);
    uint64_t positive = ranking_key(ranking, merge->positive);
    size_t passes = negatives_first ? negative <= positive : negative < positive;
    merge->negative += passes;
    merge->positive += 1 - passes;
    return place & (passes - 1);
}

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

/* Each step of a merge waits for the last, so the processor runs several in the time of one. */
static ALWAYS_INLINE uint64_t run_merges(enum ranking_form form, void *items, struct merge *merges,
                                         size_t negatives_end)
{
    const struct ranking ranking = {form, .items = items};
    uint64_t places = 0;
    for (size_t steps; (steps = safe_steps(merges, MERGES, negatives_end));)
        for (; steps; steps--)
            places += step(&merges[0], &ranking, false) + step(&merges[1], &ranking, true) +
                      step(&merges[2], &ranking, false) + step(&merges[3], &ranking, true);
    for (size_t i = 0; i < MERGES; i++) {
        struct merge merge = merges[i];
        while (safe_steps(&merge, 1, negatives_end))
            places += step(&merge, &ranking, i % 2);
        places += (merge.positives_end - merge.positive) * negatives_end;
    }
    return places;
}

static uint64_t play_round(const struct contest *contest, size_t first, size_t end)
{
    const struct ranking *ranking = contest->ranking;
    size_t negatives = contest->starts[NEGATIVE];
    size_t negatives_end = contest->starts[POSITIVE];
    const size_t halves[] = {first, (first + end) / 2, end};
    struct merge merges[MERGES];
    for (size_t i = 0; i < MERGES; i++) {
        size_t positive = halves[i / 2];
        uint64_t key = ranking_key(ranking, positive);
        bool can_pass_ties = i % 2 && key < UINT64_MAX;
        size_t negative = first_not_below(ranking, negatives, negatives_end, key + can_pass_ties);
        merges[i] = (struct merge){negative, positive, halves[i / 2 + 1]};
    }
    uint64_t places = ranking->form == RANKING_NARROW
                          ? run_merges(RANKING_NARROW, ranking->items, merges, negatives_end)
                          : run_merges(RANKING_WIDE, ranking->items, merges, negatives_end);
    return places - 2 * negatives * (end - first);
}

static int play_stretch(void *context, size_t stretch, struct muster_error *error)
{
    (void)error;
    struct contest *contest = context;
    size_t positives = contest->starts[POSITIVE];
    size_t count = contest->starts[SIDES] - positives;
    size_t end = positives + (stretch + 1) * count / contest->stretches;
    for (size_t first = positives + stretch * count / contest->stretches; first < end;
         first += ROUND_POSITIVES)
        contest->half_wins[stretch] +=
            play_round(contest, first, MIN(first + ROUND_POSITIVES, end));
    return 0;
}

__uint128_t contest_half_wins(const struct ranking *ranking, const size_t *starts,
                              struct pool *pool)
{
    size_t positives = starts[SIDES] - starts[POSITIVE];
    struct contest contest = {ranking, starts, MIN(positives / ROUND_POSITIVES + 1, MAX_PARTS)};
    pool_for(pool, contest.stretches, play_stretch, &contest, NULL);
    __uint128_t half_wins = 0;
    for (size_t i = 0; i < contest.stretches; i++)
        half_wins += contest.half_wins[i];
    return half_wins;
}
