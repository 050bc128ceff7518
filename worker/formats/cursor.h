/* Reads chosen columns of a result, holding one batch of rows at a time. */
#ifndef WORKER_FORMATS_CURSOR_H
#define WORKER_FORMATS_CURSOR_H

#include <muster/worker.h>

#include "common/base/buffer.h"
#include "common/columns/column.h"
#include "worker/formats/layout.h"

/* A copy of a column of JSON, with plain JSON in place of its typed values. Empty if it has none.
 */
struct plain_json {
    struct buffer data;
    struct buffer offsets;
};

struct cursor {
    muster_result *result;
    const struct layout *layout;
    size_t count;
    uint32_t *fields;
    uint32_t *positions; /* each selected field's position in the layout */

    struct muster_batch *batch; /* NULL if none is held, or no column is selected */
    int64_t first_row;
    int64_t rows;
    struct column *columns;        /* by position in the layout; only the selected ones are set */
    struct plain_json *plain_json; /* for each column of the batch */
    struct buffer starts;
};

/* Makes a cursor, which fetches a result's rows one batch at a time. It reads none of the layout's
 * columns until they are selected. Call cursor_free even if this fails. */
int cursor_init(struct cursor *cursor, muster_result *result, const struct layout *layout,
                struct muster_error *error);

void cursor_free(struct cursor *cursor);

/* Adds the layout's column at `position` to those that are read. Call once for each column, before
 * the first cursor_seek. */
void cursor_select_column(struct cursor *cursor, size_t position);

/* Makes the cursor hold a batch that contains `row`. Unless the held one does, it frees that and
 * fetches the batch that begins at `row` from the aggregator. */
int cursor_seek(struct cursor *cursor, int64_t row, struct muster_error *error);

/* The number of the first row after the batch that the cursor holds. */
static inline int64_t cursor_end_row(const struct cursor *cursor)
{
    return cursor->first_row + cursor->rows;
}

#endif
