/* Spearman's correlation of ranks, with ties sharing their mean rank. The pairs of prediction and
 * truth are sorted by one and then by the other, each carrying the other along, so there is no
 * random access. Ranks are doubled and centred, which makes them integers and every sum exact. */
#include "common/compute/budget.h"
#include "common/compute/sort.h"
#include "common/metrics/engine/scan.h"

enum { MIN_SEGMENT_ITEMS = 1 << 16 };

struct pairs {
    struct pool *pool;
    bool packed; /* each item is a uint64_t with the key above the payload; else a struct keyed */
    void *items; /* and as many again, for scratch */
    size_t count;
    size_t offsets[MAX_PARTS];

    /* For assigning ranks in parallel: segments that do not split a tie, and their sums. */
    size_t segments;
    size_t starts[MAX_PARTS + 1];
    __int128_t squares[MAX_PARTS];
    __int128_t products[MAX_PARTS]; /* of rank and payload, which the second time is a rank too */
};

/* The pair of key and payload at a position in `items`, each of which is one uint64_t if `packed`.
 * A packed payload is sign-extended, since ranks are signed. */
static ALWAYS_INLINE struct keyed load_pair(bool packed, const void *items, size_t position)
{
    if (!packed)
        return ((const struct keyed *)items)[position];
    uint64_t item = ((const uint64_t *)items)[position];
    return (struct keyed){item >> 32, (uint64_t)(int32_t)item};
}

/* Stores a key and a payload at a position: in one uint64_t if `packed`. */
static ALWAYS_INLINE void store_pair(bool packed, void *items, size_t position, struct keyed item)
{
    if (packed)
        ((uint64_t *)items)[position] = item.key << 32 | (uint32_t)item.payload;
    else
        ((struct keyed *)items)[position] = item;
}

/* Whether a column's sort keys fit in 32 bits. */
static bool has_narrow_keys(const struct scoring *scoring, enum argument column)
{
    uint32_t type = scoring_field(scoring, column)->type;
    return type_is_float(type) && type != MUSTER_F64;
}

/* Appends each sample of a block of rows to the struct pairs in `context`, as the sort keys of its
 * prediction and its target. Returns 0. */
static int copy_block_pairs(struct block *block, void *context, struct muster_error *error)
{
    (void)error;
    struct pairs *pairs = context;
    size_t position = pairs->offsets[block->part];
    for (size_t i = 0, count = block->count; i < count; i++)
        store_pair(pairs->packed, pairs->items, position + i,
                   (struct keyed){block->keys[i], block->truth_keys[i]});
    pairs->offsets[block->part] += block->count;
    return 0;
}

/* The bytes that one pair of prediction and truth takes in the array that is sorted. */
static size_t item_size(const struct pairs *pairs)
{
    return pairs->packed ? sizeof(uint64_t) : sizeof(struct keyed);
}

/* Allocates the array of the struct pairs in `context`, and fills it with the sort keys of every
 * sample's prediction and target. */
static int copy_pairs(struct scoring *scoring, void *context, struct muster_error *error)
{
    struct pairs *pairs = context;
    TRY(scan_part_offsets(scoring, pairs->offsets, &pairs->count, error));
    pairs->packed = has_narrow_keys(scoring, ARG_PREDICTION) &&
                    has_narrow_keys(scoring, ARG_TRUTH) && pairs->count <= INT32_MAX;
    if (!pairs->items)
        pairs->items =
            budget_alloc_for(2 * pairs->count * item_size(pairs), "ranking values", error);
    return pairs->items ? scan(scoring, READ_KEYS | READ_TRUTH_KEYS, copy_block_pairs, pairs, error)
                        : MUSTER_E_NO_MEMORY;
}

/* Ranks one thread's segment of the sorted (key, payload) pairs by key, replaces each with
 * (payload, rank), and stores the sums of rank squared and of rank * payload. `packed`, whether a
 * pair is one uint64_t, is a constant at each call, so that the loop is specialised. */
static ALWAYS_INLINE void rank_segment_as(bool packed, struct pairs *pairs, size_t segment)
{
    void *items = pairs->items;
    int64_t count = (int64_t)pairs->count;
    __int128_t squares = 0;
    __int128_t products = 0;
    for (size_t at = pairs->starts[segment], limit = pairs->starts[segment + 1]; at < limit;) {
        size_t end = at + 1;
        while (end < limit && load_pair(packed, items, end).key == load_pair(packed, items, at).key)
            end++;
        int64_t rank = (int64_t)(at + end) - count;
        for (; at < end; at++) {
            uint64_t payload = load_pair(packed, items, at).payload;
            squares += (__int128_t)rank * rank;
            products += (__int128_t)rank * (int64_t)payload;
            store_pair(packed, items, at, (struct keyed){payload, (uint64_t)rank});
        }
    }
    pairs->squares[segment] = squares;
    pairs->products[segment] = products;
}

/* Ranks one thread's segment of the sorted (key, payload) pairs in `context` by key, with ties
 * sharing a rank, and replaces each with (payload, rank). It stores the segment's sums of rank
 * squared and of rank * payload. Returns 0. */
static int rank_segment(void *context, size_t segment, struct muster_error *error)
{
    (void)error;
    struct pairs *pairs = context;
    if (pairs->packed)
        rank_segment_as(true, pairs, segment);
    else
        rank_segment_as(false, pairs, segment);
    return 0;
}

/* Cuts the sorted items into segments for the threads, never within a run of equal keys. */
static void cut_between_ties(struct pairs *pairs)
{
    pairs->segments = MIN(pairs->count / MIN_SEGMENT_ITEMS + 1, MAX_PARTS);
    for (size_t segment = 1, at = 0; segment <= pairs->segments; segment++) {
        at = MAX(at, segment * pairs->count / pairs->segments);
        while (at < pairs->count && load_pair(pairs->packed, pairs->items, at).key ==
                                        load_pair(pairs->packed, pairs->items, at - 1).key)
            at++;
        pairs->starts[segment] = at;
    }
}

/* Adds up 128-bit integers exactly, and rounds only the total to a double. */
static double sum_as_double(const __int128_t *sums, size_t count)
{
    __int128_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += sums[i];
    return (double)total;
}

/* Sorts the (key, payload) pairs by key, and replaces each with (payload, rank of its key), so that
 * two calls rank both variables. Returns the sum of the squared ranks, which are doubled and
 * centred on 0. */
static double rank_and_swap(struct pairs *pairs)
{
    void *scratch = (uint8_t *)pairs->items + pairs->count * item_size(pairs);
    if (pairs->packed)
        sort_packed(pairs->pool, pairs->items, scratch, pairs->count);
    else
        sort_keyed(pairs->pool, pairs->items, scratch, pairs->count);
    cut_between_ties(pairs);
    pool_for(pairs->pool, pairs->segments, rank_segment, pairs, NULL);
    return sum_as_double(pairs->squares, pairs->segments);
}

/* Ranks the predictions and then the truth, and reports the correlation of the ranks. */
static int report_rank_correlation(struct scoring *scoring, struct pairs *pairs,
                                   struct muster_error *error)
{
    TRY(scan_in_any_order(scoring, copy_pairs, pairs, error));
    double prediction_squares = rank_and_swap(pairs);
    double target_squares = rank_and_swap(pairs);
    if (target_squares == 0)
        return report_undefined(scoring, "every target is the same", error);
    if (prediction_squares == 0)
        return report_undefined(scoring, "every prediction is the same", error);
    double products = sum_as_double(pairs->products, pairs->segments);
    return report_value(scoring, products / sqrt(prediction_squares * target_squares), error);
}

/* Reports Spearman's rank correlation of the predictions and the truth. */
static int spearman(struct scoring *scoring, struct muster_error *error)
{
    struct pairs pairs = {scoring->pool};
    int status = report_rank_correlation(scoring, &pairs, error);
    budget_free(pairs.items);
    return status;
}

const struct metric_kind spearman_metric = {
    "spearman", {"prediction", "target"}, spearman, USUAL_ARGS & ~ARG(WEIGHT)};
