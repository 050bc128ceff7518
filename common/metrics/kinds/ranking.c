#include "common/metrics/kinds/ranking.h"

#include <stdlib.h>

#include "common/compute/budget.h"

struct sorting {
    const struct ranking *ranking;
    struct pool *pool;
};

static enum ranking_form choose_form(const struct scoring *scoring)
{
    uint32_t type = scoring_field(scoring, ARG_PREDICTION)->type;
    bool narrow = type_is_float(type) && type != MUSTER_F64;
    if (!scoring_has(scoring, ARG_WEIGHT))
        return narrow ? RANKING_NARROW : RANKING_WIDE;
    uint32_t weight = scoring_field(scoring, ARG_WEIGHT)->type;
    return narrow && (weight == MUSTER_F32 || type_size(weight) <= 2) ? RANKING_PACKED
                                                                      : RANKING_KEYED;
}

double ranking_weight(const struct ranking *ranking, size_t place)
{
    if (ranking->form == RANKING_KEYED)
        return double_from_bits(((const struct keyed *)ranking->items)[place].payload);
    float weight = 1;
    if (ranking->form == RANKING_PACKED)
        memcpy(&weight, (const uint64_t *)ranking->items + place, sizeof weight);
    return weight;
}

static int sort_side(void *context, size_t side, struct muster_error *error)
{
    const struct sorting *sorting = context;
    const struct ranking *ranking = sorting->ranking;
    size_t count = ranking->starts[side + 1] - ranking->starts[side];
    size_t item_size = ranking_item_size(ranking);
    void *items = (uint8_t *)ranking->items + ranking->starts[side] * item_size;
    void *scratch = budget_alloc_for(count * item_size, "sorting scores", error);
    if (!scratch)
        return MUSTER_E_NO_MEMORY;
    if (ranking->form == RANKING_NARROW)
        sort_u32(sorting->pool, items, scratch, count);
    else if (ranking->form == RANKING_KEYED)
        sort_keyed(sorting->pool, items, scratch, count);
    else
        sort_u64(sorting->pool, items, scratch, count);
    budget_free(scratch);
    return 0;
}

static void release(void *data)
{
    struct ranking *ranking = data;
    budget_free(ranking->items);
    free(ranking);
}

int ranking_get(struct scoring *scoring, size_t lanes, const struct ranking **out,
                struct muster_error *error)
{
    *out = memo_recall(scoring, release);
    if (*out && (*out)->lanes == lanes)
        return 0;
    memo_clear(scoring->memo);

    struct ranking *ranking = calloc(1, sizeof *ranking + (lanes * SIDES + 1) * sizeof(size_t));
    if (!ranking)
        return FAIL_MEMORY(error);
    ranking->form = choose_form(scoring);
    ranking->type = scoring_field(scoring, ARG_PREDICTION)->type;
    ranking->lanes = lanes;
    int status = ranking_deal(ranking, scoring, error);
    if (status == 0)
        status = pool_for(scoring->pool, lanes * SIDES, sort_side,
                          &(struct sorting){ranking, scoring->pool}, error);
    if (status != 0) {
        release(ranking);
        return status;
    }
    memo_keep(scoring, ranking, release);
    *out = ranking;
    return 0;
}

struct sweep sweep_start(const struct ranking *ranking, size_t lane)
{
    struct sweep sweep = {.ranking = ranking, .starts = ranking->starts + lane * SIDES};
    for (enum side side = 0; side < SIDES; side++) {
        size_t start = sweep.starts[side];
        size_t end = sweep.ends[side] = sweep.starts[side + 1];
        /* In the order of the sweep, whose rates then end at exactly 1. */
        struct sum total = {0};
        for (size_t place = end; ranking_is_weighted(ranking) && place > start; place--)
            sum_add(&total, ranking_weight(ranking, place - 1));
        sweep.total[side] = ranking_is_weighted(ranking) ? sum_value(total) : (double)(end - start);
    }
    return sweep;
}

static void take_ties(struct sweep *sweep, enum side side)
{
    const struct ranking *ranking = sweep->ranking;
    size_t end = sweep->ends[side];
    size_t place = end;
    while (place > sweep->starts[side] && ranking_key(ranking, place - 1) == sweep->key)
        place--;
    sweep->ends[side] = place;
    double reached = sweep->reached[side] + (double)(end - place);
    if (ranking_is_weighted(ranking)) {
        while (end > place)
            sum_add(&sweep->sums[side], ranking_weight(ranking, --end));
        reached = sum_value(sweep->sums[side]);
    }
    sweep->gained[side] = reached - sweep->reached[side];
    sweep->reached[side] = reached;
}

bool sweep_next(struct sweep *sweep)
{
    bool any_left = false;
    uint64_t highest = 0;
    for (enum side side = 0; side < SIDES; side++) {
        if (sweep->ends[side] == sweep->starts[side])
            continue;
        uint64_t key = ranking_key(sweep->ranking, sweep->ends[side] - 1);
        highest = MAX(highest, key);
        any_left = true;
    }
    if (!any_left)
        return false;
    sweep->key = highest;
    take_ties(sweep, NEGATIVE);
    take_ties(sweep, POSITIVE);
    return true;
}

const char *sweep_lack(const struct sweep *sweep, bool needs_negatives)
{
    if (sweep->total[POSITIVE] == 0)
        return "every label is 0, and it needs a positive";
    if (sweep->total[NEGATIVE] == 0 && needs_negatives)
        return "every label is 1, and it needs both classes";
    return NULL;
}
