/* One push, checked and immutable. Its columns point into the batch's bytes, wherever those lie. */
#ifndef COMMON_TABLE_CHUNK_H
#define COMMON_TABLE_CHUNK_H

#include "common/columns/schema.h"

enum chunk_status {
    CHUNK_PUSHED,
    CHUNK_RESUMED, /* carried over from the generation before */
    CHUNK_DROPPED, /* its rank has started afresh */
};

/* Where a batch lies in the journal. This is its layout on disk too. */
struct extent {
    uint64_t file;
    uint64_t offset;
    uint64_t size;
    uint64_t checksum;
};

struct chunk {
    struct extent extent; /* without a journal, only the size */
    enum chunk_status status;
    uint32_t rank;
    uint32_t rows;
    uint32_t column_count;
    uint32_t field_count;
    const struct column **by_field; /* indexed as the dataset's schema is; may hold NULL */
    struct column columns[];
};

/* Checks a batch that the worker can no longer change, and borrows it. */
int chunk_decode(const void *batch, size_t size, uint32_t rank, struct chunk **out,
                 struct muster_error *error);

/* Another chunk on the same bytes, for another schema. */
int chunk_copy(const struct chunk *chunk, struct chunk **out, struct muster_error *error);

/* Admits the chunk's columns to the schema, which makes chunk_column work. */
int chunk_admit(struct chunk *chunk, struct schema *schema, struct muster_error *error);

/* Admits them again after schema_reset_types. The chunk is left alone, so it may be in use. */
void chunk_readmit(const struct chunk *chunk, struct schema *schema);

void chunk_free(struct chunk *chunk);

/* NULL if the push had no such column. */
static inline const struct column *chunk_column(const struct chunk *chunk, size_t field)
{
    return field < chunk->field_count ? chunk->by_field[field] : NULL;
}

#endif
