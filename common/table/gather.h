/* Copies ranges of a table's rows into contiguous columns, for metrics and for readers. */
#ifndef COMMON_TABLE_GATHER_H
#define COMMON_TABLE_GATHER_H

#include "common/table/table.h"

/* Start from all zeros. It can be gathered into again, which reuses its memory. */
struct gathered {
    /* Has the field's type. It is ragged exactly if the field's shape varies, and has `valid`
     * exactly if the field has missing rows. Those are zeros, or empty. So it is with
     * `element_valid` and missing elements. */
    struct column column;
    struct buffer data, shape, starts, offsets, valid, element_valid;
};

/* Copies `count` rows of the field at `index`, from `first_row` on, into `out->column`. */
int table_gather(const struct table *table, size_t index, int64_t first_row, int64_t count,
                 struct gathered *out, struct muster_error *error);

void gathered_free(struct gathered *gathered);

/* Appends to `out` one encoded batch of the table's rows from `first_row` on, as many as make a few
 * megabytes. It has the columns whose indexes are in `fields`, or all of them if `field_count` is
 * 0. */
int table_encode_rows(const struct table *table, int64_t first_row, const uint32_t *fields,
                      size_t field_count, struct buffer *out, struct muster_error *error);

#endif
