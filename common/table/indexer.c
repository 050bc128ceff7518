#include "common/table/indexer.h"

#include <string.h>

#include "common/compute/budget.h"

struct tile_loop {
    const struct tiles *tiles;
    size_t segments;
    tile_body *body;
    void *context;
};

/* As a parallel task: calls the callback of the tile_loop `context` on each tile (block of stored
 * rows) in share number `segment` of the tiles, in order. Stops at the first failure. */
static int run_segment(void *context, size_t segment, struct muster_error *error)
{
    const struct tile_loop *loop = context;
    size_t count = loop->tiles->count;
    for (size_t i = segment * count / loop->segments; i < (segment + 1) * count / loop->segments;
         i++)
        TRY(loop->body(loop->context, segment, &loop->tiles->list[i], error));
    return 0;
}

int indexer_each_tile(const struct indexer *indexer, size_t segments, tile_body *body,
                      void *context, struct muster_error *error)
{
    struct tile_loop loop = {&indexer->table->tiles, segments, body, context};
    return pool_for(indexer->pool, segments, run_segment, &loop, error);
}

size_t indexer_segment_count(const struct indexer *indexer, size_t rows_each)
{
    return MIN(indexer->table->tiles.rows / rows_each + 1, MAX_SEGMENTS);
}

int indexer_alloc_rows(const struct indexer *indexer, size_t count, struct muster_error *error)
{
    struct table *table = indexer->table;
    table->rows = budget_alloc_for(count * sizeof *table->rows, "the dataset's index", error);
    return table->rows ? 0 : MUSTER_E_NO_MEMORY;
}

void indexer_add_duplicate(const struct indexer *indexer, struct row_ref winner,
                           struct row_ref copy)
{
    tiles_exclude(&indexer->table->tiles, copy);
    indexer->visitor->visit(indexer->visitor, winner, copy);
}

void indexer_concatenate(const struct indexer *indexer, const struct winners *ranges, size_t count)
{
    struct table *table = indexer->table;
    for (const struct winners *range = ranges; range < ranges + count; range++) {
        if (range->start != (size_t)table->row_count)
            memmove(table->rows + table->row_count, table->rows + range->start,
                    range->count * sizeof *table->rows);
        table->row_count += (int64_t)range->count;
    }
}
