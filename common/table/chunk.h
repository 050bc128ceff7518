/* One push, checked and immutable. Its columns point into the batch's bytes, wherever those lie. */
#ifndef COMMON_TABLE_CHUNK_H
#define COMMON_TABLE_CHUNK_H

#include "common/columns/schema.h"

struct chunk {
    uint32_t rank;
    uint32_t rows;
    uint32_t column_count;
    uint32_t field_count;
    /* 0 if this generation's ranks pushed it. Otherwise a number that it shares with just those
     * chunks that the same earlier generation pushed. */
    uint64_t resumed_from;
    const struct column **by_field; /* indexed as the dataset's schema is; may hold NULL */
    struct column columns[];
};

/* Checks the encoded batch of rows that `rank` pushed, and sets `out` to a new chunk, whose columns
 * point into the batch's bytes. Those must no longer change. */
int chunk_decode(const void *batch, size_t size, uint32_t rank, struct chunk **out,
                 struct muster_error *error);

/* Makes a chunk of `rows` rows of columns that are already checked, and whose buffers it borrows. A
 * ragged column must have its `starts`. */
int chunk_of_columns(uint32_t rank, uint32_t rows, const struct column *columns, uint32_t count,
                     struct chunk **out, struct muster_error *error);

/* Makes a second chunk that borrows the same batch's bytes, to be admitted to another schema. */
int chunk_copy(const struct chunk *chunk, struct chunk **out, struct muster_error *error);

/* Checks the chunk's columns against the schema and adds them to it, so that chunk_column can find
 * each by its field. */
int chunk_admit(struct chunk *chunk, struct schema *schema, struct muster_error *error);

/* Merges the types of an already admitted chunk's columns into the schema again, for when the
 * schema's types have been reset. The chunk is not changed, so other threads may be reading it. */
void chunk_readmit(const struct chunk *chunk, struct schema *schema);

/* Whether every row of the chunk has a value, not too long, in each of the schema's key columns.
 * Rows that the mask column drops need none. */
bool chunk_has_keys(const struct chunk *chunk, const struct schema *schema);

/* Fails with the error for a push whose bookkeeping does not fit in the memory budget. */
int chunk_fail_budget(struct muster_error *error);

/* Frees a chunk, but not the batch's bytes that it borrows. Accepts NULL. */
void chunk_free(struct chunk *chunk);

/* The chunk's column for the schema's field at that index, or NULL if the push had no such
 * column. */
static inline const struct column *chunk_column(const struct chunk *chunk, size_t field)
{
    return field < chunk->field_count ? chunk->by_field[field] : NULL;
}

#endif
