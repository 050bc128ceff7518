/* Deals samples to the sides of a ranking's lanes, where they are then sorted. */
#include <stdatomic.h>
#include <stdlib.h>

#include "common/base/vectors.h"
#include "common/compute/budget.h"
#include "common/metrics/engine/scan.h"
#include "common/metrics/kinds/ranking.h"

enum { CACHE_LINE_PLACES = 8 };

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

/* It is called again if the scans are, with the same count. */
static int take_items(struct ranking *ranking, size_t count, struct muster_error *error)
{
    if (!ranking->items)
        ranking->items =
            budget_alloc_for(count * ranking_item_size(ranking), "sorted scores", error);
    return ranking->items ? 0 : MUSTER_E_NO_MEMORY;
}

/* The usual case, of one lane and one score a sample, needs only one scan: blocks fill the items
 * with negatives from the front, and with positives from the back. */
struct two_ends {
    struct ranking *ranking;
    _Atomic size_t front;
    _Atomic size_t back;
};

VECTORISED static size_t count_positives(const double *labels, size_t count)
{
    size_t positives = 0;
    for (size_t i = 0; i < count; i++)
        positives += labels[i] > 0;
    return positives;
}

static ALWAYS_INLINE void put_on_sides(enum ranking_form form, const struct block *block,
                                       void *items, size_t negative, size_t positive)
{
    size_t labelled = scoring_has(block->scoring, ARG_TRUTH);
    const double *labels = block->truth;
    const uint64_t *keys = block->keys;
    for (size_t i = 0, count = block->count; i < count; i++) {
        size_t is_positive = labelled & (labels[i] > 0);
        put(form, items, negative + ((positive - negative) & -is_positive), keys[i],
            block_weight(block, i));
        positive += is_positive;
        negative += 1 - is_positive;
    }
}

static int deal_block_to_ends(struct block *block, void *context, struct muster_error *error)
{
    struct two_ends *ends = context;
    size_t positives = 0;
    if (scoring_has(block->scoring, ARG_TRUTH)) {
        TRY(block_check_labels(block, 2, error));
        positives = count_positives(block->truth, block->count);
    }
    size_t negative = atomic_fetch_add(&ends->front, block->count - positives);
    size_t positive = atomic_fetch_sub(&ends->back, positives) - positives;
    const struct ranking *ranking = ends->ranking;
    if (ranking->form == RANKING_NARROW)
        put_on_sides(RANKING_NARROW, block, ranking->items, negative, positive);
    else
        put_on_sides(ranking->form, block, ranking->items, negative, positive);
    return 0;
}

static int deal_to_ends(struct scoring *scoring, void *context, struct muster_error *error)
{
    struct ranking *ranking = context;
    size_t places[MAX_PARTS];
    size_t total;
    TRY(scan_places(scoring, places, &total, error));
    TRY(take_items(ranking, total, error));
    struct two_ends ends = {ranking, 0, total};
    TRY(scan(scoring, READ_KEYS, deal_block_to_ends, &ends, error));
    ranking->starts[POSITIVE] = ends.front;
    ranking->starts[SIDES] = total;
    return 0;
}

/* Otherwise a first scan counts what each part has for each side, and a second puts it there. */
struct dealing {
    struct ranking *ranking;
    size_t *places; /* for each part, and each side of each lane */
    size_t parts;
    size_t stride;
};

/* Without keys, it only counts. */
static int deal_block_to_lanes(struct block *block, void *context, struct muster_error *error)
{
    const struct dealing *dealing = context;
    const struct ranking *ranking = dealing->ranking;
    size_t *places = dealing->places + block->part * dealing->stride;
    size_t width = block->scoring->width;
    bool labelled = scoring_has(block->scoring, ARG_TRUTH);
    if (!block->keys && labelled)
        TRY(block_check_labels(block, MAX(width, 2), error));
    for (size_t i = 0; i < block->count; i++) {
        size_t label = labelled ? (size_t)block->truth[i] : 0;
        for (size_t score = 0; score < width; score++) {
            size_t lane = 0;
            if (ranking->lanes > 1)
                lane = width == 1 ? block_origin(block, i) % ranking->lanes : score;
            size_t place = places[lane * SIDES + (width == 1 ? label : score == label)]++;
            if (block->keys)
                put(ranking->form, ranking->items, place, block->keys[i * width + score],
                    block_weight(block, i));
        }
    }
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

static int count_and_deal(struct scoring *scoring, struct dealing *dealing,
                          struct muster_error *error)
{
    TRY(scan(scoring, READ_TRUTH, deal_block_to_lanes, dealing, error));
    TRY(take_items(dealing->ranking, counts_to_places(dealing), error));
    return scan(scoring, READ_KEYS, deal_block_to_lanes, dealing, error);
}

static int deal_to_lanes(struct scoring *scoring, void *context, struct muster_error *error)
{
    struct ranking *ranking = context;
    struct dealing dealing = {ranking, .parts = scan_part_count(scoring),
                              .stride = ranking->lanes * SIDES + CACHE_LINE_PLACES};
    dealing.places = calloc(dealing.parts * dealing.stride, sizeof *dealing.places);
    int status = dealing.places ? count_and_deal(scoring, &dealing, error) : FAIL_MEMORY(error);
    free(dealing.places);
    return status;
}

int ranking_deal(struct ranking *ranking, struct scoring *scoring, struct muster_error *error)
{
    /* Only in this form can two items differ and yet sort alike, so that their order shows. */
    if (ranking->form == RANKING_KEYED)
        return deal_to_lanes(scoring, ranking, error);
    bool binary = ranking->lanes == 1 && scoring->width == 1;
    return scan_in_any_order(scoring, binary ? deal_to_ends : deal_to_lanes, ranking, error);
}
