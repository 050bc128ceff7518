#include "common/table/index.h"

#include "common/base/vectors.h"
#include "common/compute/budget.h"
#include "common/table/indexer.h"

enum { READ_ROWS_EACH = 1 << 16 };

static int list_tile(void *rows, size_t share, const struct tile *tile, struct muster_error *error)
{
    (void)share, (void)error;
    tile_rows(tile, (struct row_ref *)rows + tile->place);
    return 0;
}

static int order_as_stored(struct indexer *indexer, struct muster_error *error)
{
    struct table *table = indexer->table;
    TRY(indexer_take_rows(indexer, table->tiles.rows, error));
    table->row_count = (int64_t)table->tiles.rows;
    return indexer_each_tile(indexer, indexer_shares(indexer, READ_ROWS_EACH), list_tile,
                             table->rows, error);
}

VECTORISED static bool have_stride(const uint64_t *words, size_t count, uint64_t stride)
{
    uint64_t departures = 0;
    for (size_t i = 1; i < count; i++)
        departures |= words[i] - words[i - 1] - stride;
    return departures == 0;
}

/* Samplers that do not shuffle give each rank every nth id. */
static struct tile_keys survey(const struct tile *tile, const struct keyed_rows *rows)
{
    const uint64_t *words = rows->words;
    size_t count = rows->count;
    uint64_t stride = count == tile->size && count > 1 ? words[1] - words[0] : 0;
    bool is_short = stride <= UINT32_MAX; /* so words that wrap round end below the first */
    if (stride && is_short && words[0] < words[count - 1] && have_stride(words, count, stride))
        return (struct tile_keys){{words[0], words[count - 1]}, stride};
    return (struct tile_keys){bounds_of_keys(words, count)};
}

static int survey_tile(void *context, size_t share, const struct tile *tile,
                       struct muster_error *error)
{
    (void)share, (void)error;
    const struct indexer *indexer = context;
    struct keyed_rows rows;
    key_read_tile(indexer->table, tile, &rows);
    indexer->tile_keys[tile - indexer->table->tiles.list] = survey(tile, &rows);
    return 0;
}

static int order_by_key(struct indexer *indexer, struct muster_error *error)
{
    const struct table *table = indexer->table;
    indexer->tile_keys = budget_alloc_for(table->tiles.count * sizeof(struct tile_keys),
                                          "the dataset's index", error);
    if (!indexer->tile_keys)
        return MUSTER_E_NO_MEMORY;
    indexer_each_tile(indexer, indexer_shares(indexer, READ_ROWS_EACH), survey_tile, indexer, NULL);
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
    TRY(tiles_cut(table->chunks, table->chunk_count, table_find_in_schema(table, KEEP_COLUMN),
                  &table->tiles, error));
    struct indexer indexer = {table, pool, .duplicates = {table, PTHREAD_MUTEX_INITIALIZER}};
    key_choose(&indexer, key);
    return table->key_count ? order_by_key(&indexer, error) : order_as_stored(&indexer, error);
}
