#include "worker/formats/cursor.h"

#include <stdlib.h>

#include "common/columns/json_typed.h"

int cursor_init(struct cursor *cursor, muster_result *result, const struct layout *layout,
                struct muster_error *error)
{
    *cursor = (struct cursor){
        .result = result,
        .layout = layout,
        .fields = calloc(layout->count + 1, sizeof *cursor->fields),
        .positions = calloc(layout->count + 1, sizeof *cursor->positions),
        .columns = calloc(layout->count + 1, sizeof *cursor->columns),
        .plain_json = calloc(layout->count + 1, sizeof *cursor->plain_json),
    };
    return cursor->fields && cursor->positions && cursor->columns && cursor->plain_json
               ? 0
               : FAIL_MEMORY(error);
}

/* Frees the batch of rows that the cursor holds, if any, and leaves the cursor empty. */
static void release_held_batch(struct cursor *cursor)
{
    for (size_t i = 0; cursor->batch && i < cursor->batch->column_count; i++) {
        buffer_free(&cursor->plain_json[i].data);
        buffer_free(&cursor->plain_json[i].offsets);
    }
    muster_batch_free(cursor->batch);
    cursor->batch = NULL;
    cursor->rows = 0;
}

void cursor_free(struct cursor *cursor)
{
    release_held_batch(cursor);
    buffer_free(&cursor->starts);
    free(cursor->plain_json);
    free(cursor->columns);
    free(cursor->positions);
    free(cursor->fields);
    *cursor = (struct cursor){0};
}

void cursor_select_column(struct cursor *cursor, size_t position)
{
    const struct layout *layout = cursor->layout;
    cursor->fields[cursor->count] =
        (uint32_t)(layout->columns[position].field - layout->summary->fields);
    cursor->positions[cursor->count++] = (uint32_t)position;
}

/* Fills in the cursor's columns from the batch just read, with plain JSON for typed values, and
 * computes where each ragged row starts. libworker has already validated the batch. */
static int index_batch(struct cursor *cursor, struct muster_error *error)
{
    const struct muster_batch *batch = cursor->batch;
    size_t ragged = 0;
    for (size_t i = 0; i < cursor->count; i++)
        ragged += (batch->columns[i].flags & MUSTER_RAGGED) != 0;
    int64_t *starts =
        buffer_reserve(&cursor->starts, ragged * ((size_t)batch->rows + 1) * sizeof *starts);
    if (!starts)
        return FAIL_MEMORY(error);

    for (size_t i = 0; i < cursor->count; i++) {
        const struct muster_column *given = &batch->columns[i];
        struct column *column = &cursor->columns[cursor->positions[i]];
        *column = column_view(given);
        if (given->flags & MUSTER_RAGGED) {
            column->starts = starts;
            *starts++ = 0;
            for (int64_t row = 0; row < batch->rows; row++, starts++)
                *starts =
                    starts[-1] + shape_elements(given->shape + row * given->ndim, given->ndim);
        } else {
            column->row_elements = shape_elements(given->shape, given->ndim);
        }
        int64_t count = column->starts ? starts[-1] : batch->rows * column->row_elements;
        if (!json_make_column_plain(column, count, &cursor->plain_json[i].data,
                                    &cursor->plain_json[i].offsets))
            return FAIL_MEMORY(error);
    }
    return 0;
}

int cursor_seek(struct cursor *cursor, int64_t row, struct muster_error *error)
{
    if (row >= cursor->first_row && row < cursor_end_row(cursor))
        return 0;
    release_held_batch(cursor);
    cursor->first_row = row;
    if (cursor->count == 0) { /* to ask for no columns would be to ask for all */
        cursor->rows = cursor->layout->summary->rows - row;
        return 0;
    }
    TRY(muster_read(cursor->result, row, cursor->fields, cursor->count, &cursor->batch, error));
    cursor->rows = cursor->batch->rows;
    int status = index_batch(cursor, error);
    if (status != 0)
        release_held_batch(cursor);
    return status;
}
