/* A table's rows as they are stored: chunk after chunk, in order of precedence, cut into tiles
 * that fit in cache. A row counts unless it has been struck out, by `keep` or as a duplicate. */
#ifndef COMMON_TABLE_TILES_H
#define COMMON_TABLE_TILES_H

#include "common/table/chunk.h"

enum { TILE_ROWS = 1024 };

struct row_ref {
    uint32_t chunk;
    uint32_t row;
};

/* As the payload of a sort. */
static inline uint64_t row_ref_pack(struct row_ref ref)
{
    return (uint64_t)ref.row << 32 | ref.chunk;
}

static inline struct row_ref row_ref_unpack(uint64_t bits)
{
    return (struct row_ref){(uint32_t)bits, (uint32_t)(bits >> 32)};
}

struct tile {
    struct row_ref first;
    uint32_t size;
    uint32_t count;           /* of its rows that count */
    size_t place;             /* how many count in the tiles before it */
    _Atomic uint64_t *struck; /* a bit for each row */
};

struct tiles {
    struct tile *list;
    size_t count;
    size_t rows; /* that count */
    size_t *first_of_chunk;
};

/* Strikes out the rows for which the field `keep` is false. Chunks need not have that field. */
int tiles_cut(struct chunk *const *chunks, size_t chunk_count, size_t keep, struct tiles *out,
              struct muster_error *error);
void tiles_free(struct tiles *tiles);

/* Any thread may strike. Counts and places stay as they were until tiles_recount. */
void tiles_strike(const struct tiles *tiles, struct row_ref ref);
void tiles_recount(struct tiles *tiles);

/* The tile in which the row at that place lies. */
const struct tile *tiles_find(const struct tiles *tiles, size_t place);

/* Lists the rows that count, and returns how many. `out` has room for the tile's count. */
size_t tile_rows(const struct tile *tile, struct row_ref *out);

#endif
