/* A table's rows in the order that they are stored: chunk after chunk, in order of precedence, cut
 * into tiles that fit in cache. A row is included until it is excluded, as masked rows, padding and
 * duplicates are. */
#ifndef COMMON_TABLE_TILES_H
#define COMMON_TABLE_TILES_H

#include "common/table/chunk.h"

enum { TILE_ROWS = 1024 };

struct row_ref {
    uint32_t chunk;
    uint32_t row;
};

/* Packs a row's chunk index and row number into 64 bits, to be carried through a sort. */
static inline uint64_t row_ref_pack(struct row_ref ref)
{
    return (uint64_t)ref.row << 32 | ref.chunk;
}

/* The row's reference that row_ref_pack packed into these bits. */
static inline struct row_ref row_ref_unpack(uint64_t bits)
{
    return (struct row_ref){(uint32_t)bits, (uint32_t)(bits >> 32)};
}

struct tile {
    struct row_ref first;
    uint32_t size;
    uint32_t count;             /* of its included rows */
    size_t position;            /* how many rows are included in the tiles before it */
    _Atomic uint64_t *excluded; /* a bit for each row */
};

struct tiles {
    struct tile *list;
    size_t count;
    size_t rows; /* that are included */
    size_t *first_of_chunk;
};

/* Cuts the chunks' rows into tiles: blocks of up to TILE_ROWS rows, each with a bitmap of those
 * that are excluded from the table. At first none is. */
int tiles_build(struct chunk *const *chunks, size_t chunk_count, struct tiles *out,
                struct muster_error *error);

void tiles_free(struct tiles *tiles);

/* Marks a row as excluded from the table, as a duplicate is. Any thread may call it. The counts and
 * positions of rows stay as they were until tiles_recount. */
void tiles_exclude(const struct tiles *tiles, struct row_ref ref);

/* Excludes from the table each row whose bool column, the schema's field at that index, equals
 * `value`, and updates the counts of rows. Chunks that lack the column keep their rows. */
void tiles_exclude_where(struct tiles *tiles, struct chunk *const *chunks, size_t field,
                         bool value);

/* Recomputes each tile's count and position, and the total, from the bits of the excluded rows. */
void tiles_recount(struct tiles *tiles);

/* Whether the row is still part of the table, and has not been excluded as masked, padding or a
 * duplicate. */
bool tiles_include(const struct tiles *tiles, struct row_ref ref);

/* How many rows that are not excluded from the table are stored before this row. */
size_t tiles_position(const struct tiles *tiles, struct row_ref ref);

/* How many rows of the chunk at that index are not excluded from the table. `rows` is how many the
 * chunk has in all. */
size_t tiles_count_in_chunk(const struct tiles *tiles, uint32_t chunk, uint32_t rows);

/* Returns the tile (block of stored rows) that holds row number `position`, counting in stored
 * order only the rows that are not excluded from the table. */
const struct tile *tiles_find(const struct tiles *tiles, size_t position);

/* Lists in `out` the rows of a tile (block of stored rows) that are not excluded from the table,
 * and returns how many. `out` must hold `tile->count`. */
size_t tile_rows(const struct tile *tile, struct row_ref *out);

#endif
