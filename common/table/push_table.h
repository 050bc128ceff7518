/* A table of the first rows of one push, as a worker has it before it is encoded. */
#ifndef COMMON_TABLE_PUSH_TABLE_H
#define COMMON_TABLE_PUSH_TABLE_H

#include "common/table/table.h"

/* A push that the dataset's schema has admitted. */
struct admitted_push {
    const struct schema *schema;
    uint32_t rank;
    int64_t rows;
    const struct column *columns;
    const uint16_t *fields; /* each column's index in the schema */
    size_t count;
};

/* Start from all zeros. It borrows the push's buffers. */
struct push_table {
    struct table table;
    struct schema schema;
    struct chunk *chunk;
    int64_t *starts; /* of the ragged columns' rows */
    void *zeros;
};

/* Builds a table of the push's first `rows` rows, without those that are masked or marked as
 * padding; the columns that say so must be on the host. The numbers of a column on a GPU are zeros,
 * and with `zeroed` so are those of all columns but the key's. The caller frees `out` even after a
 * failure. */
int push_table_build(const struct admitted_push *push, int64_t rows, bool zeroed, struct pool *pool,
                     struct push_table *out, struct muster_error *error);

/* Describes each axis of size 1 as one whose size varies, as it may in later pushes. Returns
 * whether there was any. */
bool push_table_vary_unit_axes(struct push_table *table);

void push_table_free(struct push_table *table);

#endif
