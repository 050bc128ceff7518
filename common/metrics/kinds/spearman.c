/* The correlation of ranks, with ties sharing their mean rank. Pairs are sorted by one member and
 * then by the other, each carrying what it needs, so nothing is looked up at random. Ranks are
 * doubled and centred, which makes them integers and every sum exact. */
#include "common/compute/budget.h"
#include "common/compute/sort.h"
#include "common/metrics/engine/scan.h"

enum { MIN_STRETCH = 1 << 16 };

struct pairs {
    struct pool *pool;
    bool packed; /* each item is a uint64_t with the key above the payload; else a struct keyed */
    void *items; /* and as many again, for scratch */
    size_t count;
    size_t places[MAX_PARTS];

    /* For ranking: stretches that do not cut a tie, and their sums. */
    size_t stretches;
    size_t starts[MAX_PARTS + 1];
    __int128_t squares[MAX_PARTS];
    __int128_t products[MAX_PARTS]; /* of rank and payload, which the second time is a rank too */
};

/* A packed payload is signed, as ranks are. */
static ALWAYS_INLINE struct keyed get(bool packed, const void *items, size_t place)
{
    if (!packed)
        return ((const struct keyed *)items)[place];
    uint64_t item = ((const uint64_t *)items)[place];
    return (struct keyed){item >> 32, (uint64_t)(int32_t)item};
}

static ALWAYS_INLINE void put(bool packed, void *items, size_t place, struct keyed item)
{
    if (packed)
        ((uint64_t *)items)[place] = item.key << 32 | (uint32_t)item.payload;
    else
        ((struct keyed *)items)[place] = item;
}

/* Whether the lower 32 bits of a column's keys tell its values apart. Their order counts too. */
static bool has_narrow_keys(const struct scoring *scoring, enum argument column)
{
    uint32_t type = scoring_field(scoring, column)->type;
    return type_is_float(type) && type != MUSTER_F64;
}

static int copy_block(struct block *block, void *context, struct muster_error *error)
{
    (void)error;
    struct pairs *pairs = context;
    size_t place = pairs->places[block->part];
    for (size_t i = 0, count = block->count; i < count; i++)
        put(pairs->packed, pairs->items, place + i,
            (struct keyed){block->keys[i], block->truth_keys[i]});
    pairs->places[block->part] += block->count;
    return 0;
}

static size_t item_size(const struct pairs *pairs)
{
    return pairs->packed ? sizeof(uint64_t) : sizeof(struct keyed);
}

static int copy_pairs(struct scoring *scoring, void *context, struct muster_error *error)
{
    struct pairs *pairs = context;
    TRY(scan_places(scoring, pairs->places, &pairs->count, error));
    pairs->packed = has_narrow_keys(scoring, ARG_PREDICTION) &&
                    has_narrow_keys(scoring, ARG_TRUTH) && pairs->count <= INT32_MAX;
    if (!pairs->items)
        pairs->items =
            budget_alloc_for(2 * pairs->count * item_size(pairs), "ranking values", error);
    return pairs->items ? scan(scoring, READ_KEYS | READ_TRUTH_KEYS, copy_block, pairs, error)
                        : MUSTER_E_NO_MEMORY;
}

static ALWAYS_INLINE void rank_stretch_as(bool packed, struct pairs *pairs, size_t stretch)
{
    void *items = pairs->items;
    int64_t count = (int64_t)pairs->count;
    __int128_t squares = 0;
    __int128_t products = 0;
    for (size_t at = pairs->starts[stretch], limit = pairs->starts[stretch + 1]; at < limit;) {
        size_t end = at + 1;
        while (end < limit && get(packed, items, end).key == get(packed, items, at).key)
            end++;
        int64_t rank = (int64_t)(at + end) - count;
        for (; at < end; at++) {
            uint64_t payload = get(packed, items, at).payload;
            squares += (__int128_t)rank * rank;
            products += (__int128_t)rank * (int64_t)payload;
            put(packed, items, at, (struct keyed){payload, (uint64_t)rank});
        }
    }
    pairs->squares[stretch] = squares;
    pairs->products[stretch] = products;
}

static int rank_stretch(void *context, size_t stretch, struct muster_error *error)
{
    (void)error;
    struct pairs *pairs = context;
    if (pairs->packed)
        rank_stretch_as(true, pairs, stretch);
    else
        rank_stretch_as(false, pairs, stretch);
    return 0;
}

static void cut_between_ties(struct pairs *pairs)
{
    pairs->stretches = MIN(pairs->count / MIN_STRETCH + 1, MAX_PARTS);
    for (size_t stretch = 1, at = 0; stretch <= pairs->stretches; stretch++) {
        at = MAX(at, stretch * pairs->count / pairs->stretches);
        while (at < pairs->count && get(pairs->packed, pairs->items, at).key ==
                                        get(pairs->packed, pairs->items, at - 1).key)
            at++;
        pairs->starts[stretch] = at;
    }
}

static double total_of(const __int128_t *sums, size_t count)
{
    __int128_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += sums[i];
    return (double)total;
}

/* Sorts by the keys. Each payload then becomes the key, and the old key's rank the payload.
 * Returns the sum of the squared ranks. */
static double rank_and_swap(struct pairs *pairs)
{
    void *scratch = (uint8_t *)pairs->items + pairs->count * item_size(pairs);
    if (pairs->packed)
        sort_packed(pairs->pool, pairs->items, scratch, pairs->count);
    else
        sort_keyed(pairs->pool, pairs->items, scratch, pairs->count);
    cut_between_ties(pairs);
    pool_for(pairs->pool, pairs->stretches, rank_stretch, pairs, NULL);
    return total_of(pairs->squares, pairs->stretches);
}

static int correlate(struct scoring *scoring, struct pairs *pairs, struct muster_error *error)
{
    TRY(scan_in_any_order(scoring, copy_pairs, pairs, error));
    double prediction_squares = rank_and_swap(pairs);
    double target_squares = rank_and_swap(pairs);
    if (target_squares == 0)
        return report_undefined(scoring, "every target is the same", error);
    if (prediction_squares == 0)
        return report_undefined(scoring, "every prediction is the same", error);
    double products = total_of(pairs->products, pairs->stretches);
    return report_value(scoring, products / sqrt(prediction_squares * target_squares), error);
}

static int spearman(struct scoring *scoring, struct muster_error *error)
{
    struct pairs pairs = {scoring->pool};
    int status = correlate(scoring, &pairs, error);
    budget_free(pairs.items);
    return status;
}

const struct metric_kind spearman_metric = {
    "spearman", {"prediction", "target"}, spearman, USUAL_ARGS & ~ARG(WEIGHT)};
