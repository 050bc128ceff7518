#include "common/table/gather.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/decimal.h"
#include "common/columns/batch.h"
#include "common/columns/json.h"
#include "common/columns/number.h"

#define BATCH_BYTES (4 * MIB)

/* Copies the rows in `refs`, each of `size` bytes, end to end into `out`. `chunks` has each chunk's
 * array of rows. Inlined with a constant size, each copy becomes one move. */
static inline void copy_rows(uint8_t *out, const uint8_t *const *chunks, const struct row_ref *refs,
                             size_t count, size_t size)
{
    for (size_t i = 0; i < count; i++)
        memcpy(out + i * size, chunks[refs[i].chunk] + refs[i].row * size, size);
}

/* Appends to `data` one column's values for the rows in `refs`. Every chunk must hold the column as
 * a plain array, which `source` lists. The common sizes of row have their own fast paths. */
static void gather_contiguous(const struct source *source, const struct row_ref *refs, size_t count,
                              struct buffer *data)
{
    uint8_t *out = buffer_extend(data, count * source->row_size);
    if (!out)
        return;
    if (source->row_size == 8)
        copy_rows(out, source->contiguous, refs, count, 8);
    else if (source->row_size == 4)
        copy_rows(out, source->contiguous, refs, count, 4);
    else if (source->row_size == 2)
        copy_rows(out, source->contiguous, refs, count, 2);
    else if (source->row_size == 1)
        copy_rows(out, source->contiguous, refs, count, 1);
    else
        copy_rows(out, source->contiguous, refs, count, source->row_size);
}

/* Appends the integer's eight bytes, not its digits. */
static void append_integer(struct buffer *buffer, int64_t value)
{
    buffer_append(buffer, &value, sizeof value);
}

/* Appends a cell's elements to the gathered column, widening integers if the column holds
 * floats. */
static void append_values(struct gathered *out, const struct cell *cell)
{
    size_t size;
    const uint8_t *bytes = cell_bytes(cell, &size);
    uint8_t type = out->column.type;
    if (cell->column->type != type) {
        void *space = buffer_extend(&out->data, (size_t)cell->count * type_size(type));
        if (space)
            numbers_widen((const int64_t *)bytes, (size_t)cell->count, type, space);
        return;
    }
    for (int64_t i = 1; type_is_string(type) && i <= cell->count; i++) {
        const int64_t *offsets = cell->column->offsets + cell->first;
        append_integer(&out->offsets, (int64_t)out->data.size + offsets[i] - offsets[0]);
    }
    buffer_append(&out->data, bytes, size);
}

/* Appends `count` zeros or empty strings, to stand for a missing row. */
static void append_blanks(struct gathered *out, int64_t count)
{
    for (int64_t i = 0; type_is_string(out->column.type) && i < count; i++)
        append_integer(&out->offsets, (int64_t)out->data.size);
    buffer_append_zeros(&out->data, (size_t)count * type_size(out->column.type));
}

/* Appends the `count` elements of one row, and which of them are missing. `cell` is NULL for a
 * missing row. */
static void append_marked_values(struct gathered *out, const struct cell *cell, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        bool present = cell && column_has_element(cell->column, cell->first + i);
        buffer_append(&out->element_valid, &(uint8_t){present}, 1);
        if (present)
            append_values(out, &(struct cell){cell->column, NULL, cell->first + i, 1});
        else
            append_blanks(out, 1);
    }
}

/* Appends each item of a tensor's first axis as one JSON element. */
static void append_as_json(struct gathered *out, const struct muster_field *field,
                           const struct cell *cell)
{
    decimal_prepare();
    for (int64_t i = 0; i < cell->shape[0] && !out->data.failed; i++) {
        json_put_item(&out->data, cell, i);
        append_integer(&out->offsets, (int64_t)out->data.size);
        if (field->flags & MUSTER_FIELD_MISSING_ELEMENTS)
            buffer_append(&out->element_valid, &(uint8_t){1}, 1);
    }
}

/* Appends one row's shape, validity and elements. `cell` is NULL for a missing row. Axes that a row
 * does not have take the field's size. */
static void append_row(struct gathered *out, const struct muster_field *field,
                       const struct cell *cell, bool omits_values)
{
    int64_t shape[MUSTER_MAX_DIMS];
    for (size_t axis = 0; axis < field->ndim; axis++)
        shape[axis] =
            cell && axis < cell->column->ndim ? cell->shape[axis] : MAX(field->shape[axis], 0);
    bool as_json = cell && field_converts_to_json(field, cell->column);
    int64_t count = cell && !as_json ? cell->count : shape_elements(shape, field->ndim);
    out->column.elements += count;
    if (out->column.flags & MUSTER_RAGGED) {
        buffer_append(&out->shape, shape, field->ndim * sizeof shape[0]);
        append_integer(&out->starts, out->column.elements);
    }
    if (field->has_missing)
        buffer_append(&out->valid, &(uint8_t){cell != NULL}, 1);
    if (as_json)
        append_as_json(out, field, cell);
    else if (field->flags & MUSTER_FIELD_MISSING_ELEMENTS)
        append_marked_values(out, cell, count);
    else if (!cell)
        append_blanks(out, count);
    else if (count && !omits_values)
        append_values(out, cell);
}

/* Appends the referenced rows of the table's field at `index`. */
static void append_rows(const struct table *table, size_t index, const struct row_ref *refs,
                        size_t count, struct gathered *out)
{
    const struct source *source = &table->sources[index];
    if (source->contiguous && !table->omits_values) {
        gather_contiguous(source, refs, count, &out->data);
        return;
    }
    struct cell cell;
    for (size_t i = 0; i < count; i++)
        append_row(out, &table->fields[index],
                   table_cell(table, refs[i], source->field, &cell) ? &cell : NULL,
                   table->omits_values);
}

/* Appends to `out` the values of the table's field at `index`, for the rows from `position` up to
 * `end`. Rows are counted in the order of storage and not of the key. */
static void append_as_stored(const struct table *table, size_t index, size_t position, size_t end,
                             struct gathered *out)
{
    const struct source *source = &table->sources[index];
    for (const struct tile *tile = tiles_find(&table->tiles, position); position < end; tile++) {
        size_t skipped = position - tile->position;
        size_t count = MIN(tile->count - skipped, end - position);
        position += count;
        if (source->contiguous && tile->count == tile->size) {
            size_t start = (tile->first.row + skipped) * source->row_size;
            buffer_append(&out->data, source->contiguous[tile->first.chunk] + start,
                          count * source->row_size);
        } else {
            struct row_ref refs[TILE_ROWS];
            tile_rows(tile, refs);
            append_rows(table, index, refs + skipped, count, out);
        }
    }
}

int table_gather(const struct table *table, size_t index, int64_t first_row, int64_t count,
                 struct gathered *out, struct muster_error *error)
{
    const struct muster_field *field = &table->fields[index];
    const struct source *source = &table->sources[index];
    struct buffer *const buffers[] = {&out->data,    &out->shape, &out->starts,
                                      &out->offsets, &out->valid, &out->element_valid};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        buffers[i]->size = 0;
        buffer_reserve(buffers[i], 0);
    }
    append_integer(&out->starts, 0);
    append_integer(&out->offsets, 0);
    int64_t row_elements = shape_elements(field->shape, field->ndim);
    bool ragged = row_elements < 0;
    struct column *column = &out->column;
    *column = (struct column){.name = field->name,
                              .logical = field->logical_type,
                              .type = (uint8_t)field->type,
                              .flags = ragged ? MUSTER_RAGGED : 0,
                              .ndim = (uint8_t)field->ndim,
                              .row_elements = MAX(row_elements, 0)};

    if (table->reads_as_stored && !table->omits_values)
        append_as_stored(table, index, (size_t)first_row, (size_t)(first_row + count), out);
    else
        append_rows(table, index, table->rows + first_row, (size_t)count, out);
    if (source->contiguous)
        column->elements = count * row_elements;

    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        if (buffers[i]->failed)
            return FAIL(error, MUSTER_E_NO_MEMORY,
                        "the aggregator has no memory to read column \"%s\"", field->name);
    column->data = out->data.data;
    column->shape = ragged ? (const int64_t *)out->shape.data : field->shape;
    column->starts = ragged ? (const int64_t *)out->starts.data : NULL;
    column->offsets = type_is_string(field->type) ? (const int64_t *)out->offsets.data : NULL;
    column->valid = field->has_missing ? out->valid.data : NULL;
    column->element_valid =
        field->flags & MUSTER_FIELD_MISSING_ELEMENTS ? out->element_valid.data : NULL;
    return 0;
}

void gathered_free(struct gathered *gathered)
{
    buffer_free(&gathered->data);
    buffer_free(&gathered->shape);
    buffer_free(&gathered->starts);
    buffer_free(&gathered->offsets);
    buffer_free(&gathered->valid);
    buffer_free(&gathered->element_valid);
}

struct selection {
    const struct table *table;
    const uint32_t *fields; /* NULL for all */
    size_t count;
};

/* The index in the table of the selection's field number `i`. */
static size_t selected_field(const struct selection *selection, size_t i)
{
    return selection->fields ? selection->fields[i] : i;
}

/* Roughly how many bytes one row adds to a batch. Sets `*varies` if other rows may differ. */
static size_t estimate_row_bytes(const struct selection *selection, int64_t row, bool *varies)
{
    const struct table *table = selection->table;
    size_t cost = 1;
    for (size_t i = 0; i < selection->count; i++) {
        const struct source *source = &table->sources[selected_field(selection, i)];
        size_t size = source->row_size;
        struct cell cell;
        if (size == 0) {
            *varies = true;
            const struct muster_field *field = &table->fields[selected_field(selection, i)];
            if (table_cell(table, table->rows[row], source->field, &cell) && cell.count) {
                cell_bytes(&cell, &size);
                size += type_is_string(cell.column->type) ? (size_t)cell.count * 8 : 0;
                if (field_converts_to_json(field, cell.column))
                    size += (size_t)cell.count * DECIMAL_BUFFER_BYTES / 2;
            }
            /* A missing row of strings gets an empty string for each element of its shape. */
            size += 8 * (size_t)MAX(shape_elements(field->shape, field->ndim), 1);
        }
        cost += size;
    }
    return cost;
}

/* How many rows from `first_row` on come to about BATCH_BYTES: at least one, if any are left. */
static int64_t rows_for_batch(const struct selection *selection, int64_t first_row)
{
    int64_t left = selection->table->row_count - first_row;
    int64_t count = 0;
    for (size_t total = 0; count < left; count++) {
        bool varies = false;
        size_t cost = estimate_row_bytes(selection, first_row + count, &varies);
        if (!varies)
            return MIN(left, (int64_t)MAX(BATCH_BYTES / cost, 1));
        total += cost;
        if (count > 0 && total > BATCH_BYTES)
            break;
    }
    return count;
}

struct buffer_sink {
    struct sink sink;
    struct buffer *out;
};

/* Appends the bytes that the batch encoder writes to `sink` to the buffer that the sink was set up
 * with. */
static void write_to_buffer(struct sink *sink, const void *bytes, size_t size)
{
    buffer_append(CONTAINER_OF(sink, struct buffer_sink, sink)->out, bytes, size);
}

/* Appends a batch of the selected fields from `first_row` on. `gathered` and `columns` are scratch,
 * with an entry for each field. */
static int gather_and_encode(const struct selection *selection, int64_t first_row,
                             struct gathered *gathered, struct column *columns, struct buffer *out,
                             struct muster_error *error)
{
    int64_t rows = rows_for_batch(selection, first_row);
    for (size_t i = 0; i < selection->count; i++) {
        TRY(table_gather(selection->table, selected_field(selection, i), first_row, rows,
                         &gathered[i], error));
        columns[i] = gathered[i].column;
    }
    buffer_reserve(out, batch_size(rows, columns, selection->count));
    struct buffer_sink sink = {{.write = write_to_buffer}, out};
    batch_encode(rows, columns, selection->count, &sink.sink);
    return out->failed ? FAIL_MEMORY(error) : 0;
}

int table_encode_rows(const struct table *table, int64_t first_row, const uint32_t *fields,
                      size_t field_count, struct buffer *out, struct muster_error *error)
{
    bool valid =
        first_row >= 0 && first_row <= table->row_count && field_count <= table->field_count;
    for (size_t i = 0; valid && i < field_count; i++)
        valid = fields[i] < table->field_count;
    if (!valid)
        return FAIL(error, MUSTER_E_INVALID, "the result has no such rows or fields");

    struct selection selection = {table, field_count ? fields : NULL,
                                  field_count ? field_count : table->field_count};
    struct gathered *gathered = calloc(selection.count + 1, sizeof *gathered);
    struct column *columns = calloc(selection.count + 1, sizeof *columns);
    int status = gathered && columns
                     ? gather_and_encode(&selection, first_row, gathered, columns, out, error)
                     : FAIL_MEMORY(error);
    for (size_t i = 0; gathered && i < selection.count; i++)
        gathered_free(&gathered[i]);
    free(gathered);
    free(columns);
    return status;
}
