#include "common/table/index.h"

#include "common/base/vectors.h"
#include "common/compute/budget.h"
#include "common/table/indexer.h"

enum { SEGMENT_ROWS = 1 << 16 };

/* Copies the references of a tile's included rows to their positions in `rows`. */
static int copy_tile_rows(void *rows, size_t segment, const struct tile *tile,
                          struct muster_error *error)
{
    (void)segment, (void)error;
    tile_rows(tile, (struct row_ref *)rows + tile->position);
    return 0;
}

/* Fills the table's `rows` in the order of storage, for a table with no key. It leaves out the
 * padding, which it counts as duplicates, unless there is a key that could not be used. */
static int order_as_stored(struct indexer *indexer, struct muster_error *error)
{
    struct table *table = indexer->table;
    size_t unmasked = table->tiles.rows;
    if (!table->key_error.code)
        tiles_exclude_where(&table->tiles, table->chunks, table->padding, true);
    table->duplicates = (int64_t)(unmasked - table->tiles.rows);
    TRY(indexer_alloc_rows(indexer, table->tiles.rows, error));
    table->row_count = (int64_t)table->tiles.rows;
    return indexer_each_tile(indexer, indexer_segment_count(indexer, SEGMENT_ROWS), copy_tile_rows,
                             table->rows, error);
}

/* Whether each word is exactly `stride` above the one before. */
VECTORISED static bool have_stride(const uint64_t *words, size_t count, uint64_t stride)
{
    uint64_t mismatches = 0;
    for (size_t i = 1; i < count; i++)
        mismatches |= words[i] - words[i - 1] - stride;
    return mismatches == 0;
}

/* Finds the bounds of a tile's keys, and their stride if they have one, as they do when an
 * unshuffled sampler gives each rank every nth id. */
static struct tile_keys summarise_keys(const struct tile *tile, const struct keyed_rows *rows)
{
    const uint64_t *words = rows->words;
    size_t count = rows->count;
    uint64_t stride = count == tile->size && count > 1 ? words[1] - words[0] : 0;
    bool is_short = stride <= UINT32_MAX; /* so words that wrap round end below the first */
    if (stride && is_short && words[0] < words[count - 1] && have_stride(words, count, stride))
        return (struct tile_keys){{words[0], words[count - 1]}, stride};
    return (struct tile_keys){bounds_of_keys(words, count)};
}

/* Reads one tile's keys, and stores their summary in the indexer's `tile_keys`. */
static int summarise_tile(void *context, size_t segment, const struct tile *tile,
                          struct muster_error *error)
{
    (void)segment, (void)error;
    const struct indexer *indexer = context;
    struct keyed_rows rows;
    key_read_tile(indexer->table, tile, &rows);
    indexer->tile_keys[tile - indexer->table->tiles.list] = summarise_keys(tile, &rows);
    return 0;
}

/* Allocates the table's `rows`, and fills it in key order with the first stored row of each key. It
 * excludes and counts the other rows, as duplicates. */
static int order_by_key(struct indexer *indexer, struct muster_error *error)
{
    const struct table *table = indexer->table;
    indexer->tile_keys = budget_alloc_for(table->tiles.count * sizeof(struct tile_keys),
                                          "the dataset's index", error);
    if (!indexer->tile_keys)
        return MUSTER_E_NO_MEMORY;
    indexer_each_tile(indexer, indexer_segment_count(indexer, SEGMENT_ROWS), summarise_tile,
                      indexer, NULL);
    struct bounds all = EMPTY_BOUNDS;
    for (size_t i = 0; i < table->tiles.count; i++)
        all = bounds_union(all, indexer->tile_keys[i].bounds);
    indexer->bounds = all;

    bool dense = table->key_count == 1 && !key_is_text(table, 0) &&
                 all.highest - all.lowest < 2 * table->tiles.rows;
    int status = dense ? order_dense(indexer, error) : order_sorted(indexer, error);
    budget_free(indexer->tile_keys);
    if (status == 0)
        duplicates_finish(&indexer->duplicates);
    return status;
}

int index_build(struct table *table, const struct key_spec *key, struct pool *pool,
                struct muster_error *error)
{
    TRY(tiles_build(table->chunks, table->chunk_count, &table->tiles, error));
    tiles_exclude_where(&table->tiles, table->chunks, table->mask, false);
    struct indexer indexer = {table, pool, .duplicates = {table, PTHREAD_MUTEX_INITIALIZER}};
    key_choose(&indexer, key);
    return table->key_count ? order_by_key(&indexer, error) : order_as_stored(&indexer, error);
}
