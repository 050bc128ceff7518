/* The correlation of ranks, with ties sharing their mean rank. Pairs are sorted by one member and
 * then by the other, each carrying what it needs, so nothing is looked up at random. Ranks are
 * doubled and centred, which makes them integers and every sum exact. */
#include "server/base/pages.h"
#include "server/base/sort.h"
#include "server/metrics/scan.h"

struct pairs {
    struct keyed *items;
    size_t places[MAX_PARTS];
    size_t count;
};

static int copy_pairs(struct block *block, void *context, struct muster_error *error)
{
    (void)error;
    struct pairs *pairs = context;
    struct keyed *items = pairs->items + pairs->places[block->part];
    for (size_t i = 0; i < block->count; i++)
        items[i] = (struct keyed){block->keys[i], block->truth_keys[i]};
    pairs->places[block->part] += block->count;
    return 0;
}

/* Sorts by the keys. Each payload then becomes the key, and the old key's rank the payload.
 * Returns the sum of the squared ranks. */
static double rank_and_swap(struct pool *pool, struct keyed *items, size_t count)
{
    sort_keyed(pool, items, items + count, count);
    __int128_t squares = 0;
    for (size_t start = 0, end = 0; start < count; start = end) {
        while (end < count && items[end].key == items[start].key)
            end++;
        int64_t rank = (int64_t)(start + end) - (int64_t)count;
        squares += (__int128_t)rank * rank * (int64_t)(end - start);
        for (size_t i = start; i < end; i++)
            items[i] = (struct keyed){items[i].payload, (uint64_t)rank};
    }
    return (double)squares;
}

static int correlate(struct scoring *scoring, struct pairs *pairs, struct muster_error *error)
{
    TRY(scan(scoring, READ_KEYS | READ_TRUTH_KEYS, copy_pairs, pairs, error));
    double prediction_squares = rank_and_swap(scoring->pool, pairs->items, pairs->count);
    double target_squares = rank_and_swap(scoring->pool, pairs->items, pairs->count);
    if (target_squares == 0)
        return report_undefined(scoring, "every target is the same", error);
    if (prediction_squares == 0)
        return report_undefined(scoring, "every prediction is the same", error);
    __int128_t products = 0;
    for (size_t i = 0; i < pairs->count; i++)
        products += (__int128_t)(int64_t)pairs->items[i].key * (int64_t)pairs->items[i].payload;
    return report_value(scoring, (double)products / sqrt(prediction_squares * target_squares),
                        error);
}

static int spearman(struct scoring *scoring, struct muster_error *error)
{
    struct pairs pairs;
    TRY(scan_places(scoring, pairs.places, &pairs.count, error));
    pairs.items = pages_take_for(2 * pairs.count * sizeof *pairs.items, "ranking values", error);
    int status = pairs.items ? correlate(scoring, &pairs, error) : MUSTER_E_NO_MEMORY;
    pages_give(pairs.items);
    return status;
}

const struct metric_kind spearman_metric = {
    "spearman", {"prediction", "target"}, spearman, USUAL_ARGS & ~ARG(WEIGHT)};
