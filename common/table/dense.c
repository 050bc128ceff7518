/* Orders rows by dense integer ids, without sorting: the table's `rows` has a slot for each
 * possible id. The slots are cut into stripes, and one thread fills each stripe from the tiles that
 * overlap it, so no two threads write one slot. */
#include <string.h>

#include "common/table/indexer.h"

enum { MIN_STRIPE_ROWS = 1 << 16, PREFETCH_DISTANCE = 24 };

#define NO_ROW UINT32_MAX

struct stripes {
    struct indexer *indexer;
    size_t slots;
    size_t count;
    struct winners winners[MAX_SEGMENTS];
};

/* Returns how many ranges (stripes), each filled by one thread, to cut the `slots` possible ids
 * into. Narrow ranges stay in cache, but a block of rows whose ids are not evenly spaced is read
 * again for each range that it overlaps. */
static size_t choose_stripe_count(const struct indexer *indexer, size_t slots)
{
    const struct tiles *tiles = &indexer->table->tiles;
    double mean_span = 0; /* the fraction of the slots that an average row's tile spans */
    for (size_t i = 0; i < tiles->count; i++) {
        struct tile_keys keys = indexer->tile_keys[i];
        uint64_t span = keys.stride ? 1 : keys.bounds.highest - keys.bounds.lowest + 1;
        mean_span += tiles->list[i].count * (double)span;
    }
    mean_span /= (double)slots * (double)tiles->rows;
    size_t affordable = MAX((size_t)(1 / mean_span), pool_width(indexer->pool));
    size_t worthwhile = indexer_segment_count(indexer, MIN_STRIPE_ROWS);
    return MIN(affordable, worthwhile);
}

/* Removes from the list the rows whose ids are outside the range `stripe`. It has no branch, since
 * for shuffled ids that could not be predicted. */
static void drop_rows_outside(struct keyed_rows *rows, struct bounds stripe)
{
    size_t inside = 0;
    for (size_t i = 0, count = rows->count; i < count; i++) {
        uint64_t id = rows->words[i];
        rows->words[inside] = id;
        rows->refs[inside] = rows->refs[i];
        inside += id - stripe.lowest <= stripe.highest - stripe.lowest;
    }
    rows->count = inside;
}

/* Stores a row in its id's slot and returns 1. If the slot is taken, records the row as a duplicate
 * and returns 0. */
static size_t claim_slot(struct indexer *indexer, struct row_ref *slot, struct row_ref ref)
{
    if (slot->row != NO_ROW) {
        indexer_add_duplicate(indexer, *slot, ref);
        return 0;
    }
    *slot = ref;
    return 1;
}

/* Reads the ids of block of rows number `tile`, and puts each row whose id is within `stripe` in
 * that id's slot of the table's index, or records it as a duplicate. Returns how many were not
 * duplicates. */
static size_t fill_slots_by_reading(struct indexer *indexer, size_t tile, struct bounds stripe)
{
    struct keyed_rows rows;
    key_read_tile(indexer->table, &indexer->table->tiles.list[tile], &rows);
    drop_rows_outside(&rows, stripe);
    struct row_ref *slots = indexer->table->rows;
    uint64_t lowest = indexer->bounds.lowest;
    size_t won = 0;
    for (size_t i = 0, count = rows.count; i < count; i++) {
        if (i + PREFETCH_DISTANCE < count)
            __builtin_prefetch(&slots[rows.words[i + PREFETCH_DISTANCE] - lowest], 1);
        won += claim_slot(indexer, &slots[rows.words[i] - lowest], rows.refs[i]);
    }
    return won;
}

/* Puts each row of block number `tile` whose id is within `stripe` in that id's slot of the table's
 * index, or records it as a duplicate. The block's ids must be evenly spaced, so they need not be
 * read. Returns how many rows were not duplicates. */
static size_t fill_slots_by_stride(struct indexer *indexer, size_t tile, struct bounds stripe)
{
    struct tile_keys keys = indexer->tile_keys[tile];
    uint64_t first_id = keys.bounds.lowest;
    size_t start = stripe.lowest > first_id ? (stripe.lowest - first_id - 1) / keys.stride + 1 : 0;
    size_t end = (MIN(stripe.highest, keys.bounds.highest) - first_id) / keys.stride + 1;
    struct row_ref *slots = indexer->table->rows + (first_id - indexer->bounds.lowest);
    struct row_ref first = indexer->table->tiles.list[tile].first;
    size_t won = 0;
    for (size_t i = start; i < end; i++)
        won += claim_slot(indexer, &slots[i * keys.stride],
                          (struct row_ref){first.chunk, first.row + (uint32_t)i});
    return won;
}

/* Moves the filled slots to the front, in order. */
static void compact_slots(struct row_ref *slots, size_t count)
{
    for (size_t from = 0, to = 0; from < count; from++) {
        slots[to] = slots[from];
        to += slots[from].row != NO_ROW;
    }
}

/* Orders one range (stripe) of the ids, as a parallel task: puts each row whose id is in stripe
 * number `index` in that id's slot of the table's index, and records the duplicates. Then moves the
 * filled slots to the stripe's front, and notes where they lie and how many they are. */
static int fill_stripe(void *context, size_t index, struct muster_error *error)
{
    (void)error;
    struct stripes *stripes = context;
    struct indexer *indexer = stripes->indexer;
    const struct table *table = indexer->table;
    size_t start = index * stripes->slots / stripes->count;
    size_t end = (index + 1) * stripes->slots / stripes->count;
    struct bounds stripe = {indexer->bounds.lowest + start, indexer->bounds.lowest + end - 1};
    memset(table->rows + start, 0xFF, (end - start) * sizeof *table->rows);

    size_t won = 0;
    for (size_t i = 0; i < table->tiles.count; i++) {
        const struct tile_keys *keys = &indexer->tile_keys[i];
        if (keys->bounds.highest >= stripe.lowest && keys->bounds.lowest <= stripe.highest)
            won +=
                (keys->stride ? fill_slots_by_stride : fill_slots_by_reading)(indexer, i, stripe);
    }
    if (won < end - start)
        compact_slots(table->rows + start, end - start);
    stripes->winners[index] = (struct winners){start, won};
    return 0;
}

int order_dense(struct indexer *indexer, struct muster_error *error)
{
    size_t slots = indexer->bounds.highest - indexer->bounds.lowest + 1;
    TRY(indexer_alloc_rows(indexer, slots, error));
    size_t count = choose_stripe_count(indexer, slots);
    struct stripes stripes = {indexer, slots, MIN(count, slots)};
    pool_for(indexer->pool, stripes.count, fill_stripe, &stripes, NULL);
    indexer_concatenate(indexer, stripes.winners, stripes.count);
    return 0;
}
