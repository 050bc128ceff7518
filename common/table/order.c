/* Chooses how to order rows by their key, from a summary of each tile's keys. */
#include "common/base/vectors.h"
#include "common/compute/budget.h"
#include "common/table/indexer.h"

enum { SEGMENT_ROWS = 1 << 16 };

/* Whether each word is exactly `stride` above the one before. */
VECTORISED static bool have_stride(const uint64_t *words, size_t count, uint64_t stride)
{
    uint64_t mismatches = 0;
    for (size_t i = 1; i < count; i++)
        mismatches |= words[i] - words[i - 1] - stride;
    return mismatches == 0;
}

/* Returns the lowest and highest of the keys in `rows`, which were read from `tile`, a block of
 * stored rows. If the keys are evenly spaced, as when an unshuffled sampler gives each rank every
 * nth id, it also gives that stride, and else 0. */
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

/* Reads the keys of `tile`, a block of stored rows, and stores their lowest and highest values and
 * any even spacing in the indexer `context`. */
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

int order_by_key(struct table *table, struct duplicate_visitor *visitor, struct pool *pool,
                 struct muster_error *error)
{
    struct indexer indexer = {table, pool, EMPTY_BOUNDS, .visitor = visitor};
    indexer.tile_keys = budget_alloc_for(table->tiles.count * sizeof(struct tile_keys),
                                         "the dataset's index", error);
    if (!indexer.tile_keys)
        return MUSTER_E_NO_MEMORY;
    indexer_each_tile(&indexer, indexer_segment_count(&indexer, SEGMENT_ROWS), summarise_tile,
                      &indexer, NULL);
    for (size_t i = 0; i < table->tiles.count; i++)
        indexer.bounds = bounds_union(indexer.bounds, indexer.tile_keys[i].bounds);

    bool dense = table->key_count == 1 && !key_is_text(table, 0) &&
                 indexer.bounds.highest - indexer.bounds.lowest < 2 * table->tiles.rows;
    int status = dense ? order_dense(&indexer, error) : order_sorted(&indexer, error);
    budget_free(indexer.tile_keys);
    TRY(status);
    table->duplicates = (int64_t)table->tiles.rows - table->row_count;
    if (table->duplicates)
        tiles_recount(&table->tiles);
    return 0;
}
