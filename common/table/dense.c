/* Ids that fill their range go straight to their places. Each stripe of the range reads the tiles
 * that reach into it, so no two threads write one place. */
#include <string.h>

#include "common/table/indexer.h"

enum { MIN_STRIPE_ROWS = 1 << 16, PREFETCH_DISTANCE = 24 };

#define NO_ROW UINT32_MAX

struct stripes {
    struct indexer *indexer;
    size_t places;
    size_t count;
    struct winners winners[MAX_SHARES];
};

/* Narrow stripes stay in cache, but a tile with no stride is read again for each that it reaches
 * into. */
static size_t count_stripes(const struct indexer *indexer, size_t places)
{
    const struct tiles *tiles = &indexer->table->tiles;
    double reach = 0; /* the share of the range that an average row's tile spans */
    for (size_t i = 0; i < tiles->count; i++) {
        struct tile_keys keys = indexer->tile_keys[i];
        uint64_t span = keys.stride ? 1 : keys.bounds.highest - keys.bounds.lowest + 1;
        reach += tiles->list[i].count * (double)span;
    }
    reach /= (double)places * (double)tiles->rows;
    size_t affordable = MAX((size_t)(1 / reach), pool_width(indexer->pool));
    size_t worthwhile = indexer_shares(indexer, MIN_STRIPE_ROWS);
    return MIN(affordable, worthwhile);
}

/* With no branch, since for shuffled ids it could not be predicted. */
static void drop_outside(struct keyed_rows *rows, struct bounds stripe)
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

/* These three return how many rows won. */
static size_t take_place(struct indexer *indexer, struct row_ref *place, struct row_ref ref)
{
    if (place->row != NO_ROW) {
        duplicates_add(&indexer->duplicates, *place, ref);
        return 0;
    }
    *place = ref;
    return 1;
}

static size_t place_by_reading(struct indexer *indexer, size_t tile, struct bounds stripe)
{
    struct keyed_rows rows;
    key_read_tile(indexer->table, &indexer->table->tiles.list[tile], &rows);
    drop_outside(&rows, stripe);
    struct row_ref *places = indexer->table->rows;
    uint64_t lowest = indexer->bounds.lowest;
    size_t won = 0;
    for (size_t i = 0, count = rows.count; i < count; i++) {
        if (i + PREFETCH_DISTANCE < count)
            __builtin_prefetch(&places[rows.words[i + PREFETCH_DISTANCE] - lowest], 1);
        won += take_place(indexer, &places[rows.words[i] - lowest], rows.refs[i]);
    }
    return won;
}

static size_t place_by_stride(struct indexer *indexer, size_t tile, struct bounds stripe)
{
    struct tile_keys keys = indexer->tile_keys[tile];
    uint64_t first_id = keys.bounds.lowest;
    size_t start = stripe.lowest > first_id ? (stripe.lowest - first_id - 1) / keys.stride + 1 : 0;
    size_t end = (MIN(stripe.highest, keys.bounds.highest) - first_id) / keys.stride + 1;
    struct row_ref *places = indexer->table->rows + (first_id - indexer->bounds.lowest);
    struct row_ref first = indexer->table->tiles.list[tile].first;
    size_t won = 0;
    for (size_t i = start; i < end; i++)
        won += take_place(indexer, &places[i * keys.stride],
                          (struct row_ref){first.chunk, first.row + (uint32_t)i});
    return won;
}

static void close_holes(struct row_ref *places, size_t count)
{
    for (size_t from = 0, to = 0; from < count; from++) {
        places[to] = places[from];
        to += places[from].row != NO_ROW;
    }
}

static int fill_stripe(void *context, size_t index, struct muster_error *error)
{
    (void)error;
    struct stripes *stripes = context;
    struct indexer *indexer = stripes->indexer;
    const struct table *table = indexer->table;
    size_t start = index * stripes->places / stripes->count;
    size_t end = (index + 1) * stripes->places / stripes->count;
    struct bounds stripe = {indexer->bounds.lowest + start, indexer->bounds.lowest + end - 1};
    memset(table->rows + start, 0xFF, (end - start) * sizeof *table->rows);

    size_t won = 0;
    for (size_t i = 0; i < table->tiles.count; i++) {
        const struct tile_keys *keys = &indexer->tile_keys[i];
        if (keys->bounds.highest >= stripe.lowest && keys->bounds.lowest <= stripe.highest)
            won += (keys->stride ? place_by_stride : place_by_reading)(indexer, i, stripe);
    }
    if (won < end - start)
        close_holes(table->rows + start, end - start);
    stripes->winners[index] = (struct winners){start, won};
    return 0;
}

int order_dense(struct indexer *indexer, struct muster_error *error)
{
    size_t places = indexer->bounds.highest - indexer->bounds.lowest + 1;
    TRY(indexer_take_rows(indexer, places, error));
    size_t count = count_stripes(indexer, places);
    struct stripes stripes = {indexer, places, MIN(count, places)};
    pool_for(indexer->pool, stripes.count, fill_stripe, &stripes, NULL);
    indexer_join(indexer, stripes.winners, stripes.count);
    return 0;
}
