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

/* Packs a row's reference into the payload of a struct keyed. */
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

/* Cuts the chunks into tiles, with every row included. */
int tiles_build(struct chunk *const *chunks, size_t chunk_count, struct tiles *out,
                struct muster_error *error);

void tiles_free(struct tiles *tiles);

/* Marks a row as excluded, from any thread. Counts and positions stay as they were until
 * tiles_recount. */
void tiles_exclude(const struct tiles *tiles, struct row_ref ref);

/* Excludes each row in which the schema's bool field at that index has that value, and recounts.
 * Chunks need not have the field. */
void tiles_exclude_where(struct tiles *tiles, struct chunk *const *chunks, size_t field,
                         bool value);

/* Recomputes each tile's count and position, and the total, from the bits of the excluded rows. */
void tiles_recount(struct tiles *tiles);

/* Whether the row is included. */
bool tiles_include(const struct tiles *tiles, struct row_ref ref);

/* How many included rows are stored before this row. */
size_t tiles_position(const struct tiles *tiles, struct row_ref ref);

/* How many of a chunk's rows are included. It has `rows` in all. */
size_t tiles_count_in_chunk(const struct tiles *tiles, uint32_t chunk, uint32_t rows);

/* The tile that holds the included row at that position. */
const struct tile *tiles_find(const struct tiles *tiles, size_t position);

/* Lists a tile's included rows in `out`, which must hold `tile->count`, and returns how many. */
size_t tile_rows(const struct tile *tile, struct row_ref *out);

#endif
