/* Muster's columns in the layout of the Arrow C data interface. Dicts become structs, and each
 * dimension of a tensor a list: of fixed size where every row agrees.
 *
 * As Arrow's own callbacks do, these functions return 0 or an errno, which can only be ENOMEM.
 * After a failure, `out` is marked as released. */
#ifndef COMMON_ARROW_EXPORT_H
#define COMMON_ARROW_EXPORT_H

#include <muster/arrow.h>
#include <muster/types.h>

/* A table's columns, as struct muster_summary lists them. */
struct arrow_fields {
    const struct muster_field *items;
    size_t count;
};

/* Rows to export: a column for each field, in the form that muster_read gives. */
struct arrow_rows {
    int64_t count;
    const struct muster_column *columns;
    void (*release)(void *owner); /* frees the columns; may be called on any thread */
    void *owner;
};

/* Fills in `out` as an Arrow struct type with a table's fields. It borrows nothing from `fields`.
 * Returns 0 or ENOMEM. */
int arrow_export_schema(struct arrow_fields fields, struct ArrowSchema *out);

/* Fills in `out` as an Arrow struct array of the rows, which points into their columns wherever the
 * layouts match. It takes over `rows`, and frees them when `out` and all its children have been
 * released, or at once if it fails. Returns 0 or ENOMEM. */
int arrow_export_array(struct arrow_fields fields, struct arrow_rows rows, struct ArrowArray *out);

#endif
