/* The columns that an exported file will hold, in its order, with the names that it gives them. */
#ifndef WORKER_FORMATS_LAYOUT_H
#define WORKER_FORMATS_LAYOUT_H

#include "common/base/error.h"
#include "common/base/limits.h"

struct layout_column {
    const struct muster_field *field;
    const struct layout_column *parent; /* the dict that holds it, or NULL */
    size_t end;                         /* the position after its last member, or after itself */
    char path[MAX_NAME_BYTES + 1];      /* the keys, joined by dots, with nothing escaped */
    const char *key;                    /* the last key in `path` */
};

/* A dict is followed by the columns in it. */
struct layout {
    const struct muster_summary *summary;
    size_t count;
    struct layout_column *columns;
};

/* Lists in `layout` the columns that an exported file will hold: the summary's fields whose indices
 * are in `chosen`, in that order, each with the fields nested in it and the dicts that enclose it.
 * A count of 0 chooses all. The summary must outlive the layout, which the caller frees with
 * layout_free. */
int layout_init(struct layout *layout, const struct muster_summary *summary, const uint32_t *chosen,
                size_t chosen_count, struct muster_error *error);

void layout_free(struct layout *layout);

/* Sorts the column names in place, and fails if two are the same. `format` is the file format's
 * name, for the message. */
int names_check_distinct(const char **names, size_t count, const char *format,
                         struct muster_error *error);

/* Whether the field's shape differs from row to row. */
static inline bool field_is_ragged(const struct muster_field *field)
{
    bool ragged = false;
    for (size_t axis = 0; axis < field->ndim; axis++)
        ragged |= field->shape[axis] < 0;
    return ragged;
}

#endif
