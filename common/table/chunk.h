/* One push, checked and immutable. Its columns point into the batch's bytes, wherever those lie. */
#ifndef COMMON_TABLE_CHUNK_H
#define COMMON_TABLE_CHUNK_H

#include "common/columns/schema.h"

struct chunk {
    uint32_t rank;
    uint32_t rows;
    uint32_t column_count;
    uint32_t field_count;
    const struct column **by_field; /* indexed as the dataset's schema is; may hold NULL */
    struct column columns[];
};

/* Checks a batch, whose bytes must no longer change, and makes a chunk that borrows them. */
int chunk_decode(const void *batch, size_t size, uint32_t rank, struct chunk **out,
                 struct muster_error *error);

/* Another chunk on the same bytes, for another schema. */
int chunk_copy(const struct chunk *chunk, struct chunk **out, struct muster_error *error);

/* Admits the chunk's columns to the schema, which makes chunk_column work. */
int chunk_admit(struct chunk *chunk, struct schema *schema, struct muster_error *error);

/* Admits the chunk's columns again after schema_reset_types. The chunk is left alone, so it may be
 * in use. */
void chunk_readmit(const struct chunk *chunk, struct schema *schema);

/* The error for a push whose bookkeeping does not fit in the memory budget. */
int chunk_fail_budget(struct muster_error *error);

/* Accepts NULL. */
void chunk_free(struct chunk *chunk);

/* NULL if the push had no such column. */
static inline const struct column *chunk_column(const struct chunk *chunk, size_t field)
{
    return field < chunk->field_count ? chunk->by_field[field] : NULL;
}

#endif
