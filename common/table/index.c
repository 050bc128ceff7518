#include "common/table/index.h"

#include "common/compute/budget.h"
#include "common/table/conflicts.h"
#include "common/table/indexer.h"

enum { SEGMENT_ROWS = 1 << 16 };

/* Writes a reference to each row that is kept in `tile`, a block of stored rows, to its position in
 * the array of references `rows`. */
static int copy_tile_rows(void *rows, size_t segment, const struct tile *tile,
                          struct muster_error *error)
{
    (void)segment, (void)error;
    tile_rows(tile, (struct row_ref *)rows + tile->position);
    return 0;
}

/* Builds the index of rows for a table with no usable key, in the order of storage. Rows marked as
 * padding are left out and counted as duplicates, unless the table has a key that proved
 * invalid. */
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

/* Sets the table's tiles to all its stored rows but those that its mask drops. */
static int list_unmasked_rows(struct table *table, struct muster_error *error)
{
    TRY(tiles_build(table->chunks, table->chunk_count, &table->tiles, error));
    tiles_exclude_where(&table->tiles, table->chunks, table->mask, false);
    return 0;
}

int index_build(struct table *table, const struct key_spec *key, struct pool *pool,
                struct muster_error *error)
{
    TRY(list_unmasked_rows(table, error));
    struct indexer indexer = {table, pool};
    key_choose(&indexer, key);
    if (!table->key_count)
        return order_as_stored(&indexer, error);
    TRY(order_and_find_conflicts(table, pool, error));
    if (!table->conflicts || !table->keeps_conflicts)
        return 0;
    budget_free(table->rows);
    tiles_free(&table->tiles);
    table->rows = NULL;
    table->tiles = (struct tiles){0};
    table->key_count = 0;
    TRY(list_unmasked_rows(table, error));
    return order_as_stored(&indexer, error);
}
