/* Spearman's correlation of ranks, with ties sharing their mean rank. The pairs of prediction and
 * truth are sorted by one and then by the other, each carrying the other along, so there is no
 * random access. Ranks are doubled and centred, which makes them integers and every sum exact. */
#include <stdlib.h>

#include "common/compute/budget.h"
#include "common/compute/sort.h"
#include "common/metrics/engine/scan.h"
#include "common/metrics/kinds/averages.h"

enum { MIN_SEGMENT_ITEMS = 1 << 16 };

/* One column's pairs. */
struct pairs {
    struct pool *pool;
    bool packed; /* each item is a uint64_t with the key above the payload; else a struct keyed */
    void *items;
    void *scratch; /* with room for as many */
    size_t count;

    /* For assigning ranks in parallel: segments that do not split a tie, and their sums. */
    size_t segments;
    size_t starts[MAX_PARTS + 1];
    __int128_t squares[MAX_PARTS];
    __int128_t products[MAX_PARTS]; /* of rank and payload, which the second time is a rank too */
};

/* The pairs of all columns, one column after another. */
struct all_pairs {
    size_t columns;
    bool packed;
    void *items; /* and as many again, for scratch */
    size_t count;
    size_t parts;
    size_t *offsets; /* where each parallel part of the rows stores its next pair of each column */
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

/* Appends each sample of a block of rows to its column in the struct all_pairs `context`, as the
 * sort keys of its prediction and its target. If the keys were not loaded, it only counts the
 * samples. Returns 0. */
static int copy_block_pairs(struct block *block, void *context, struct muster_error *error)
{
    (void)error;
    const struct all_pairs *all = context;
    size_t *offsets = all->offsets + block->part * all->columns;
    size_t step = all->columns > 1 ? 1 : block->count;
    for (size_t i = 0; i < block->count; i += step) {
        size_t *offset = &offsets[block_last_index(block, i, all->columns)];
        for (size_t j = 0, position = *offset; block->keys && j < step; j++)
            store_pair(all->packed, all->items, position + j,
                       (struct keyed){block->keys[i + j], block->truth_keys[i + j]});
        *offset += step;
    }
    return 0;
}

/* The bytes that one pair of prediction and truth takes in the array that is sorted. */
static size_t item_size(bool packed)
{
    return packed ? sizeof(uint64_t) : sizeof(struct keyed);
}

/* Counts the pairs, and sets each of `all->offsets` to the index of the first that it is for. */
static int count_pairs(struct scoring *scoring, struct all_pairs *all, struct muster_error *error)
{
    if (all->columns == 1)
        return scan_part_offsets(scoring, all->offsets, &all->count, error);
    memset(all->offsets, 0, all->parts * all->columns * sizeof *all->offsets);
    TRY(scan(scoring, READ_TRUTH, copy_block_pairs, all, error));
    all->count = 0;
    for (size_t column = 0; column < all->columns; column++) {
        for (size_t part = 0; part < all->parts; part++) {
            size_t *offset = &all->offsets[part * all->columns + column];
            size_t count = *offset;
            *offset = all->count;
            all->count += count;
        }
    }
    return 0;
}

/* Allocates the array of the struct all_pairs in `context`, and fills it with the sort keys of
 * every sample's prediction and target. */
static int copy_pairs(struct scoring *scoring, void *context, struct muster_error *error)
{
    struct all_pairs *all = context;
    TRY(count_pairs(scoring, all, error));
    all->packed = has_narrow_keys(scoring, ARG_PREDICTION) && has_narrow_keys(scoring, ARG_TRUTH) &&
                  all->count <= INT32_MAX;
    if (!all->items)
        all->items =
            budget_alloc_for(2 * all->count * item_size(all->packed), "ranking values", error);
    return all->items ? scan(scoring, READ_KEYS | READ_TRUTH_KEYS, copy_block_pairs, all, error)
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
    if (pairs->packed)
        sort_packed(pairs->pool, pairs->items, pairs->scratch, pairs->count);
    else
        sort_keyed(pairs->pool, pairs->items, pairs->scratch, pairs->count);
    cut_between_ties(pairs);
    pool_for(pairs->pool, pairs->segments, rank_segment, pairs, NULL);
    return sum_as_double(pairs->squares, pairs->segments);
}

/* Ranks one column's predictions and then its targets, and returns the correlation of the ranks. */
static struct partial_value correlate_ranks(struct pairs *pairs)
{
    double prediction_squares = rank_and_swap(pairs);
    double target_squares = rank_and_swap(pairs);
    if (target_squares == 0)
        return (struct partial_value){.why_undefined = "every target is the same"};
    if (prediction_squares == 0)
        return (struct partial_value){.why_undefined = "every prediction is the same"};
    double products = sum_as_double(pairs->products, pairs->segments);
    return (struct partial_value){products / sqrt(prediction_squares * target_squares)};
}

/* Fills `values` with each column's rank correlation, and reports them as `average=` says. */
static int report_rank_correlations(struct scoring *scoring, struct all_pairs *all,
                                    struct partial_value *values, struct muster_error *error)
{
    TRY(scan_in_any_order(scoring, copy_pairs, all, error));
    const size_t *ends = all->offsets + (all->parts - 1) * all->columns;
    uint8_t *items = all->items;
    size_t size = item_size(all->packed);
    for (size_t column = 0, start = 0; column < all->columns; start = ends[column++]) {
        struct pairs pairs = {scoring->pool, all->packed, items + start * size,
                              items + all->count * size, ends[column] - start};
        values[column] = correlate_ranks(&pairs);
    }
    return report_average(scoring, values, all->columns, error);
}

/* Reports Spearman's rank correlation of the predictions and the truth. */
static int spearman(struct scoring *scoring, struct muster_error *error)
{
    TRY(count_target_columns(scoring, false, error));
    struct all_pairs all = {scoring->classes, .parts = scan_part_count(scoring)};
    all.offsets = calloc(MAX(all.parts * all.columns, MAX_PARTS), sizeof *all.offsets);
    struct partial_value *values = calloc(all.columns, sizeof *values);
    int status = all.offsets && values ? report_rank_correlations(scoring, &all, values, error)
                                       : FAIL_MEMORY(error);
    budget_free(all.items);
    free(all.offsets);
    free(values);
    return status;
}

const struct metric_kind spearman_metric = {
    "spearman", {"prediction", "target"}, spearman, (USUAL_ARGS & ~ARG(WEIGHT)) | ARG(AVERAGE)};
