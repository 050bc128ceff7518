#include "server/metrics/ranking.h"

#include <stdlib.h>

#include "common/vectors.h"
#include "server/base/pages.h"
#include "server/metrics/scan.h"

enum { CACHE_LINE_PLACES = 8 };

static const size_t item_sizes[] = {
    [RANKING_NARROW] = sizeof(uint32_t),
    [RANKING_WIDE] = sizeof(uint64_t),
    [RANKING_PACKED] = sizeof(uint64_t),
    [RANKING_KEYED] = sizeof(struct keyed),
};

/* A first scan counts what each part has for each side, and a second puts it there. */
struct dealing {
    struct ranking *ranking;
    struct pool *pool;
    size_t *places; /* for each part, and each side of each lane */
    size_t parts;
    size_t stride;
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

static inline void put(enum ranking_form form, void *items, size_t place, uint64_t key,
                       double weight)
{
    if (form == RANKING_NARROW) {
        ((uint32_t *)items)[place] = (uint32_t)key;
    } else if (form == RANKING_WIDE) {
        ((uint64_t *)items)[place] = key;
    } else if (form == RANKING_PACKED) {
        uint32_t bits;
        memcpy(&bits, &(float){(float)weight}, sizeof bits);
        ((uint64_t *)items)[place] = key << 32 | bits;
    } else {
        ((struct keyed *)items)[place] = (struct keyed){key, double_to_bits(weight)};
    }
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

VECTORISED static size_t count_positives(const double *labels, size_t count)
{
    size_t positives = 0;
    for (size_t i = 0; i < count; i++)
        positives += labels[i] > 0;
    return positives;
}

/* The usual case, of one lane and one score a sample, keeps its two places in registers. */
static ALWAYS_INLINE void deal_binary_as(enum ranking_form form, const struct block *block,
                                         void *items, size_t *places)
{
    size_t labelled = scoring_has(block->scoring, ARG_TRUTH);
    const double *labels = block->truth;
    const uint64_t *keys = block->keys;
    size_t negative = places[NEGATIVE];
    size_t positive = places[POSITIVE];
    for (size_t i = 0, count = block->count; i < count; i++) {
        size_t is_positive = labelled & (labels[i] > 0);
        put(form, items, negative + ((positive - negative) & -is_positive), keys[i],
            block_weight(block, i));
        positive += is_positive;
        negative += 1 - is_positive;
    }
    places[NEGATIVE] = negative;
    places[POSITIVE] = positive;
}

static void deal_binary(const struct block *block, const struct ranking *ranking, size_t *places)
{
    if (!block->keys) {
        bool labelled = scoring_has(block->scoring, ARG_TRUTH);
        size_t positives = labelled ? count_positives(block->truth, block->count) : 0;
        places[POSITIVE] += positives;
        places[NEGATIVE] += block->count - positives;
    } else if (ranking->form == RANKING_NARROW) {
        deal_binary_as(RANKING_NARROW, block, ranking->items, places);
    } else {
        deal_binary_as(ranking->form, block, ranking->items, places);
    }
}

static void deal_to_lanes(const struct block *block, const struct ranking *ranking, size_t *places)
{
    size_t width = block->scoring->width;
    for (size_t i = 0; i < block->count; i++) {
        size_t label = (size_t)block->truth[i];
        for (size_t score = 0; score < width; score++) {
            size_t lane = width == 1 ? block_origin(block, i) % ranking->lanes : score;
            size_t side = width == 1 ? label : score == label;
            size_t place = places[(ranking->lanes > 1 ? lane : 0) * SIDES + side]++;
            if (block->keys)
                put(ranking->form, ranking->items, place, block->keys[i * width + score],
                    block_weight(block, i));
        }
    }
}

/* Without keys, it only counts. */
static int deal(struct block *block, void *context, struct muster_error *error)
{
    const struct dealing *dealing = context;
    size_t *places = dealing->places + block->part * dealing->stride;
    size_t width = block->scoring->width;
    if (!block->keys && scoring_has(block->scoring, ARG_TRUTH))
        TRY(block_check_labels(block, MAX(width, 2), error));
    if (width == 1 && dealing->ranking->lanes == 1)
        deal_binary(block, dealing->ranking, places);
    else
        deal_to_lanes(block, dealing->ranking, places);
    return 0;
}

static size_t counts_to_places(const struct dealing *dealing)
{
    struct ranking *ranking = dealing->ranking;
    size_t total = 0;
    for (size_t side = 0; side < ranking->lanes * SIDES; side++) {
        for (size_t part = 0; part < dealing->parts; part++) {
            size_t *place = &dealing->places[part * dealing->stride + side];
            size_t count = *place;
            *place = total;
            total += count;
        }
        ranking->starts[side + 1] = total;
    }
    return total;
}

static int sort_side(void *context, size_t side, struct muster_error *error)
{
    const struct dealing *dealing = context;
    const struct ranking *ranking = dealing->ranking;
    size_t count = ranking->starts[side + 1] - ranking->starts[side];
    size_t item_size = item_sizes[ranking->form];
    void *items = (uint8_t *)ranking->items + ranking->starts[side] * item_size;
    void *scratch = pages_take_for(count * item_size, "sorting scores", error);
    if (!scratch)
        return MUSTER_E_NO_MEMORY;
    if (ranking->form == RANKING_NARROW)
        sort_u32(dealing->pool, items, scratch, count);
    else if (ranking->form == RANKING_KEYED)
        sort_keyed(dealing->pool, items, scratch, count);
    else
        sort_u64(dealing->pool, items, scratch, count);
    pages_give(scratch);
    return 0;
}

static int deal_all(struct scoring *scoring, void *context, struct muster_error *error)
{
    struct dealing *dealing = context;
    struct ranking *ranking = dealing->ranking;
    memset(dealing->places, 0, dealing->parts * dealing->stride * sizeof *dealing->places);
    TRY(scan(scoring, READ_TRUTH, deal, dealing, error));
    size_t size = counts_to_places(dealing) * item_sizes[ranking->form];
    if (!ranking->items)
        ranking->items = pages_take_for(size, "sorted scores", error);
    return ranking->items ? scan(scoring, READ_KEYS, deal, dealing, error) : MUSTER_E_NO_MEMORY;
}

static int deal_and_sort(struct scoring *scoring, struct dealing *dealing,
                         struct muster_error *error)
{
    /* Only in this form can two items differ and yet sort alike. */
    bool keeps_order = dealing->ranking->form == RANKING_KEYED;
    TRY(keeps_order ? deal_all(scoring, dealing, error)
                    : scan_in_any_order(scoring, deal_all, dealing, error));
    return pool_for(scoring->pool, dealing->ranking->lanes * SIDES, sort_side, dealing, error);
}

static void release(void *data)
{
    struct ranking *ranking = data;
    if (ranking)
        pages_give(ranking->items);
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
    struct dealing dealing = {ranking, scoring->pool, .parts = scan_part_count(scoring),
                              .stride = lanes * SIDES + CACHE_LINE_PLACES};
    dealing.places = calloc(dealing.parts * dealing.stride, sizeof(size_t));
    int status = ranking && dealing.places ? 0 : FAIL_MEMORY(error);
    if (status == 0) {
        ranking->form = choose_form(scoring);
        ranking->type = scoring_field(scoring, ARG_PREDICTION)->type;
        ranking->lanes = lanes;
        status = deal_and_sort(scoring, &dealing, error);
    }
    free(dealing.places);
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
