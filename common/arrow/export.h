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

/* Describes the table as one Arrow struct. The schema borrows nothing from `fields`. */
int arrow_export_schema(struct arrow_fields fields, struct ArrowSchema *out);

/* Makes a struct array of that schema, which points into the columns wherever the layouts match.
 * It takes over `rows`, and releases them with the last of its arrays, or at once if it fails. */
int arrow_export_array(struct arrow_fields fields, struct arrow_rows rows, struct ArrowArray *out);

#endif
