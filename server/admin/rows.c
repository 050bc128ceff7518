/* A page of a dataset's rows, for the API and the dashboard. */
#include "common/columns/json_typed.h"
#include "common/columns/logical.h"
#include "common/columns/number.h"
#include "server/admin/request.h"
#include "server/job/dataset_events.h"

enum { BEGINNING_BYTES = 128, BEGINNING_NUMBERS = 8 };

void emit_columns(struct emitter *out, const struct muster_field *fields, size_t count)
{
    emit_list(out, "columns");
    for (size_t i = 0; i < count; i++) {
        if (fields[i].type == MUSTER_DICT)
            continue;
        emit_object(out, NULL);
        emit_text(out, "name", fields[i].name);
        char type[LOGICAL_TEXT_BYTES];
        emit_text(out, "type", logical_describe(fields[i].logical_type, fields[i].type, type));
        emit_list(out, "shape");
        for (uint32_t axis = 0; axis < fields[i].ndim; axis++)
            emit_integer(out, NULL, fields[i].shape[axis]);
        emit_list_end(out);
        emit_object_end(out);
    }
    emit_list_end(out);
}

/* Writes a cell's string as JSON: text as it is, JSON with no typed values, and bytes in
 * hexadecimal. */
static void emit_string(struct emitter *out, const char *key, uint32_t type, const uint8_t *bytes,
                        size_t size)
{
    if (type == MUSTER_TEXT || size == 0) {
        emit_sized_text(out, key, bytes, size);
        return;
    }
    struct buffer text = {0};
    if (type == MUSTER_JSON)
        json_put_plain(&text, bytes, size);
    for (size_t i = 0; type == MUSTER_BYTES && i < size; i++)
        buffer_printf(&text, "%02x", bytes[i]);
    emit_sized_text(out, key, text.data, text.size);
    out->text.failed |= text.failed;
    buffer_free(&text);
}

/* Writes the number or bool of that column type at `bytes` as a JSON value. */
static void emit_number(struct emitter *out, uint32_t type, const uint8_t *bytes)
{
    double number;
    uint64_t key;
    numbers_to_doubles(type, bytes, 1, &number);
    if (type == MUSTER_BOOL) {
        emit_bool(out, NULL, number != 0);
    } else if (type == MUSTER_F64) {
        emit_double(out, NULL, number);
    } else if (type_is_float(type)) {
        emit_float(out, NULL, (float)number);
    } else if (type == MUSTER_U64) {
        memcpy(&key, bytes, sizeof key);
        emit_unsigned(out, NULL, key);
    } else {
        numbers_to_keys(type, bytes, 1, &key);
        emit_integer(out, NULL, key_to_integer(key));
    }
}

/* Writes element `index` of a column's data as a JSON value. */
static void emit_element(struct emitter *out, const struct column *column, int64_t index)
{
    const int64_t *offsets = column->offsets;
    char text[LOGICAL_TEXT_BYTES];
    bool has_value = column_has_element(column, index);
    if (has_value && column->logical)
        emit_sized_text(out, NULL, text, logical_format(column->logical, column, index, text));
    else if (has_value && type_is_string(column->type))
        emit_string(out, NULL, column->type, column->data + offsets[index],
                    (size_t)(offsets[index + 1] - offsets[index]));
    else if (has_value && type_is_number(column->type))
        emit_number(out, column->type, column->data + (size_t)index * type_size(column->type));
    else
        emit_null(out, NULL);
}

/* Writes the part of an array cell that starts at element `*next` of its column as nested JSON
 * lists, one level for each axis from `axis` on. Advances `*next` past the elements written. */
static void emit_nested(struct emitter *out, const struct cell *cell, size_t axis, int64_t *next)
{
    if (axis == cell->column->ndim) {
        emit_element(out, cell->column, (*next)++);
        return;
    }
    emit_list(out, NULL);
    for (int64_t i = 0; i < cell->shape[axis]; i++)
        emit_nested(out, cell, axis + 1, next);
    emit_list_end(out);
}

/* Where to cut JSON of `size` bytes: at `cut`, or after the typed value which that would split. */
static size_t finish_typed_value(const uint8_t *text, size_t size, size_t cut)
{
    bool inside = false;
    size_t end = 0;
    for (; end < cut || (inside && end < MIN(size, cut + 2 * (size_t)LOGICAL_TEXT_BYTES)); end++)
        inside ^= text[end] == JSON_TYPED_MARK;
    return end;
}

/* Writes the first few bytes or numbers of a cell, as text. */
static void emit_cell_beginning(struct emitter *out, const char *key, const struct cell *cell)
{
    if (type_is_string(cell->column->type) && !cell->column->logical) {
        size_t size;
        const uint8_t *bytes = cell_bytes(cell, &size);
        size_t shown = MIN(size, BEGINNING_BYTES);
        while (shown && shown < size && (bytes[shown] & 0xC0) == 0x80)
            shown--;
        if (cell->column->type == MUSTER_JSON)
            shown = finish_typed_value(bytes, size, shown);
        emit_string(out, key, cell->column->type, bytes, shown);
        return;
    }
    struct emitter numbers = {0};
    for (int64_t i = 0; i < MIN(cell->count, BEGINNING_NUMBERS); i++)
        emit_element(&numbers, cell->column, cell->first + i);
    emit_text(out, key, buffer_text(&numbers.text));
    out->text.failed |= numbers.text.failed;
    buffer_free(&numbers.text);
}

/* Whether a cell has few enough elements and bytes to be shown whole. An empty axis counts as one
 * element, since empty lists take space too. */
static bool is_cell_small(const struct cell *cell)
{
    double places = 1;
    for (size_t axis = 0; axis < cell->column->ndim; axis++)
        places *= (double)MAX(cell->shape[axis], 1);
    size_t size = 0;
    if (type_is_string(cell->column->type))
        cell_bytes(cell, &size);
    return places <= MAX_CELL_ELEMENTS && size <= MAX_CELL_BYTES;
}

/* Writes one cell of a row as JSON: whole if it is small, and else its beginning and its shape. */
static void emit_cell(struct emitter *out, const struct cell *cell)
{
    /* A page has at least one row, and that may have thousands of cells. */
    bool is_number = cell->column->ndim == 0 && type_is_number(cell->column->type);
    if (is_number || (is_cell_small(cell) && out->text.size < 2 * MAX_PAGE_BYTES)) {
        emit_nested(out, cell, 0, &(int64_t){cell->first});
        return;
    }
    emit_object(out, NULL);
    emit_cell_beginning(out, "abridged", cell);
    emit_list(out, "shape");
    for (size_t axis = 0; axis < cell->column->ndim; axis++)
        emit_integer(out, NULL, cell->shape[axis]);
    emit_list_end(out);
    emit_object_end(out);
}

/* Writes one row of the table as a JSON list of its cells, with null for a missing one. */
static void emit_row(struct emitter *out, const struct table *table, int64_t row)
{
    emit_list(out, NULL);
    for (size_t i = 0; i < table->field_count; i++) {
        struct cell cell;
        if (table->fields[i].type == MUSTER_DICT)
            continue;
        if (table_cell(table, table->rows[row], table->sources[i].field, &cell))
            emit_cell(out, &cell);
        else
            emit_null(out, NULL);
    }
    emit_list_end(out);
}

/* Writes the table's columns and the requested page of its rows, cut short if that grows too
 * large. */
static void emit_page_of_rows(struct admin_request *request, const struct table *table)
{
    struct emitter *out = &request->out;
    int64_t first = request->query.offset;
    int64_t most = MIN(request->query.limit, table->row_count - first);
    int64_t count = 0;
    emit_columns(out, table->fields, table->field_count);
    emit_list(out, "rows");
    for (; count < most && (count == 0 || out->text.size < MAX_PAGE_BYTES); count++)
        emit_row(out, table, first + count);
    request->matches = table->row_count;
    admin_request_end_page(request, (size_t)count);
}

/* Sets `out` to a new reference to a dataset's assembled result, if that is in memory. If not, it
 * leaves `out` alone, starts assembling it in the background, and returns the error of the previous
 * attempt, or 0. Does nothing while ranks may still add to the dataset. Fails if the dataset's rows
 * have been dropped. */
static int reference_result(struct dataset_entry *entry, struct result **out,
                            struct muster_error *error)
{
    const struct dataset_results *results = &entry->dataset.results;
    if (!dataset_is_closed(&entry->dataset))
        return 0;
    /* Asking again clears a failure, and there may be memory by then. */
    int earlier_failure = results->whole ? 0 : dataset_check_failure(&entry->dataset, error);
    entry_note_use(entry);
    int status = entry_need(entry, NEED_RESULT, error);
    if (status == 0)
        *out = result_reference(results->whole);
    return status == RETRY_AFTER_TASK ? earlier_failure : status;
}

int route_rows(struct admin_request *request, struct muster_error *error)
{
    struct dataset_entry *entry;
    struct result *result = NULL;
    TRY(admin_request_lock_dataset(request, &entry, error));
    int status = reference_result(entry, &result, error);
    struct dataset_view view = dataset_view_take(&entry->dataset, request->now);
    admin_release_job(request->admin, entry->job);

    dataset_view_emit(request, "dataset", &view);
    if (result) {
        struct log_topic topic = {"export", view.job, view.name, view.step, view.generation};
        if (repeats_is_first(&request->admin->repeats, request->client, topic, request->now) ||
            request->query.offset == 0)
            audit_export(request->client, topic, result->table.row_count);
        emit_page_of_rows(request, &result->table);
    } else {
        const char *const unknown[] = {"columns", "rows", "total", "next"};
        for (size_t i = 0; i < COUNT_OF(unknown); i++)
            emit_null(&request->out, unknown[i]);
    }
    result_unreference(result);
    dataset_view_free(&view);
    return status;
}
