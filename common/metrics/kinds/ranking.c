#include "common/metrics/kinds/ranking.h"

#include <stdlib.h>

#include "common/compute/budget.h"
#include "common/metrics/kinds/class_scores.h"

struct sorting {
    const struct ranking *ranking;
    struct pool *pool;
};

/* The smallest layout for the array of sorted scores that holds scores of that type, and any
 * weights, exactly. */
static enum ranking_form choose_form(const struct scoring *scoring, uint32_t type)
{
    bool narrow = type_is_float(type) && type != MUSTER_F64;
    if (!scoring_has(scoring, ARG_WEIGHT))
        return narrow ? RANKING_NARROW : RANKING_WIDE;
    uint32_t weight = scoring_field(scoring, ARG_WEIGHT)->type;
    return narrow && (weight == MUSTER_F32 || type_size(weight) <= 2) ? RANKING_PACKED
                                                                      : RANKING_KEYED;
}

double ranking_weight(const struct ranking *ranking, size_t position)
{
    if (ranking->form == RANKING_KEYED)
        return double_from_bits(((const struct keyed *)ranking->items)[position].payload);
    float weight = 1;
    if (ranking->form == RANKING_PACKED)
        memcpy(&weight, (const uint64_t *)ranking->items + position, sizeof weight);
    return weight;
}

/* Sorts one list of scores in the struct sorting `context`: list 2c has the negatives of class c,
 * and list 2c + 1 its positives. */
static int sort_list(void *context, size_t list, struct muster_error *error)
{
    const struct sorting *sorting = context;
    const struct ranking *ranking = sorting->ranking;
    size_t count = ranking->starts[list + 1] - ranking->starts[list];
    size_t item_size = ranking_item_size(ranking);
    void *items = (uint8_t *)ranking->items + ranking->starts[list] * item_size;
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

static void ranking_free(void *data)
{
    struct ranking *ranking = data;
    budget_free(ranking->items);
    free(ranking);
}

int ranking_get(struct scoring *scoring, size_t class_count, const struct ranking **out,
                struct muster_error *error)
{
    *out = sort_cache_get(scoring, ranking_free);
    if (*out && (*out)->class_count == class_count)
        return 0;
    sort_cache_clear(scoring->cache);
    if (scoring->width > 1 && scoring->table == scoring->dataset &&
        !scoring_has(scoring, ARG_RANKING_LOGITS) && !scoring->call->from_format_1)
        TRY(class_scores_check_normalised(scoring, error));

    struct ranking *ranking =
        calloc(1, sizeof *ranking + (class_count * LABELS + 1) * sizeof(size_t));
    if (!ranking)
        return FAIL_MEMORY(error);
    ranking->type =
        ranks_softmax(scoring) ? MUSTER_F64 : scoring_field(scoring, ARG_PREDICTION)->type;
    ranking->form = choose_form(scoring, ranking->type);
    ranking->has_log_odds = scoring_flag(scoring, ARG_RANKING_LOGITS);
    ranking->class_count = class_count;
    int status = ranking_partition(ranking, scoring, error);
    if (status == 0)
        status = pool_for(scoring->pool, class_count * LABELS, sort_list,
                          &(struct sorting){ranking, scoring->pool}, error);
    if (status != 0) {
        ranking_free(ranking);
        return status;
    }
    sort_cache_put(scoring, ranking, ranking_free);
    *out = ranking;
    return 0;
}

struct sweep sweep_start(const struct ranking *ranking, size_t class_index)
{
    struct sweep sweep = {.ranking = ranking, .starts = ranking->starts + class_index * LABELS};
    for (enum label label = 0; label < LABELS; label++) {
        size_t start = sweep.starts[label];
        size_t end = sweep.ends[label] = sweep.starts[label + 1];
        /* In the order of the sweep, whose rates then end at exactly 1. */
        struct sum total = {0};
        for (size_t position = end; ranking_is_weighted(ranking) && position > start; position--)
            sum_add(&total, ranking_weight(ranking, position - 1));
        sweep.total[label] =
            ranking_is_weighted(ranking) ? sum_value(total) : (double)(end - start);
    }
    return sweep;
}

/* After the decision threshold has been lowered: steps past the negatives or positives, as `label`
 * says, whose score equals it, and adds their weight to the false or true positives. */
static void pass_tied_scores(struct sweep *sweep, enum label label)
{
    const struct ranking *ranking = sweep->ranking;
    size_t end = sweep->ends[label];
    size_t position = end;
    while (position > sweep->starts[label] && ranking_key(ranking, position - 1) == sweep->key)
        position--;
    sweep->ends[label] = position;
    double at_or_above = sweep->at_or_above[label] + (double)(end - position);
    if (ranking_is_weighted(ranking)) {
        while (end > position)
            sum_add(&sweep->sums[label], ranking_weight(ranking, --end));
        at_or_above = sum_value(sweep->sums[label]);
    }
    sweep->tied[label] = at_or_above - sweep->at_or_above[label];
    sweep->at_or_above[label] = at_or_above;
}

bool sweep_next(struct sweep *sweep)
{
    bool any_left = false;
    uint64_t highest = 0;
    for (enum label label = 0; label < LABELS; label++) {
        if (sweep->ends[label] == sweep->starts[label])
            continue;
        uint64_t key = ranking_key(sweep->ranking, sweep->ends[label] - 1);
        highest = MAX(highest, key);
        any_left = true;
    }
    if (!any_left)
        return false;
    sweep->key = highest;
    pass_tied_scores(sweep, NEGATIVE);
    pass_tied_scores(sweep, POSITIVE);
    return true;
}

const char *sweep_why_undefined(const struct sweep *sweep, bool needs_negatives)
{
    if (sweep->total[POSITIVE] == 0)
        return "every label is 0, and it needs a positive";
    if (sweep->total[NEGATIVE] == 0 && needs_negatives)
        return "every label is 1, and it needs both classes";
    return NULL;
}
