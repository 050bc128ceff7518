#include "common/table/gather.h"

#include <stdlib.h>
#include <string.h>

#include "common/columns/batch.h"
#include "common/columns/number.h"

#define BATCH_BYTES (4 * MIB)

/* Inlined with a constant size, the copy becomes one move. */
static inline void copy_rows(uint8_t *out, const uint8_t *const *chunks, const struct row_ref *refs,
                             size_t count, size_t size)
{
    for (size_t i = 0; i < count; i++)
        memcpy(out + i * size, chunks[refs[i].chunk] + refs[i].row * size, size);
}

static void gather_plain(const struct source *source, const struct row_ref *refs, size_t count,
                         struct buffer *data)
{
    uint8_t *out = buffer_extend(data, count * source->row_size);
    if (!out)
        return;
    if (source->row_size == 8)
        copy_rows(out, source->plain, refs, count, 8);
    else if (source->row_size == 4)
        copy_rows(out, source->plain, refs, count, 4);
    else if (source->row_size == 2)
        copy_rows(out, source->plain, refs, count, 2);
    else if (source->row_size == 1)
        copy_rows(out, source->plain, refs, count, 1);
    else
        copy_rows(out, source->plain, refs, count, source->row_size);
}

static void append_integer(struct buffer *buffer, int64_t value)
{
    buffer_append(buffer, &value, sizeof value);
}

static void append_values(struct gathered *out, const struct cell *cell)
{
    size_t size;
    const uint8_t *bytes = cell_bytes(cell, &size);
    uint8_t type = out->column.type;
    if (cell->column->type != type) {
        void *room = buffer_extend(&out->data, (size_t)cell->count * type_size(type));
        if (room)
            numbers_widen((const int64_t *)bytes, (size_t)cell->count, type, room);
        return;
    }
    for (int64_t i = 1; type_is_string(type) && i <= cell->count; i++) {
        const int64_t *offsets = cell->column->offsets + cell->first;
        append_integer(&out->offsets, (int64_t)out->data.size + offsets[i] - offsets[0]);
    }
    buffer_append(&out->data, bytes, size);
}

static void append_blanks(struct gathered *out, int64_t count)
{
    for (int64_t i = 0; type_is_string(out->column.type) && i < count; i++)
        append_integer(&out->offsets, (int64_t)out->data.size);
    buffer_append_zeros(&out->data, (size_t)count * type_size(out->column.type));
}

/* `cell` is NULL for a missing row. Axes that a row does not give take the field's size. */
static void append_row(struct gathered *out, const struct muster_field *field,
                       const struct cell *cell)
{
    int64_t shape[MUSTER_MAX_DIMS];
    for (size_t axis = 0; axis < field->ndim; axis++)
        shape[axis] =
            cell && axis < cell->column->ndim ? cell->shape[axis] : MAX(field->shape[axis], 0);
    int64_t count = cell ? cell->count : shape_elements(shape, field->ndim);
    out->column.elements += count;
    if (out->column.flags & MUSTER_RAGGED) {
        buffer_append(&out->shape, shape, field->ndim * sizeof shape[0]);
        append_integer(&out->starts, out->column.elements);
    }
    if (field->has_missing)
        buffer_append(&out->valid, &(uint8_t){cell != NULL}, 1);
    if (!cell)
        append_blanks(out, count);
    else if (count)
        append_values(out, cell);
}

static void append_rows(const struct table *table, size_t index, const struct row_ref *refs,
                        size_t count, struct gathered *out)
{
    const struct source *source = &table->sources[index];
    if (source->plain) {
        gather_plain(source, refs, count, &out->data);
        return;
    }
    struct cell cell;
    for (size_t i = 0; i < count; i++)
        append_row(out, &table->fields[index],
                   table_cell(table, refs[i], source->field, &cell) ? &cell : NULL);
}

static void append_as_stored(const struct table *table, size_t index, size_t place, size_t end,
                             struct gathered *out)
{
    const struct source *source = &table->sources[index];
    for (const struct tile *tile = tiles_find(&table->tiles, place); place < end; tile++) {
        size_t skipped = place - tile->place;
        size_t count = MIN(tile->count - skipped, end - place);
        place += count;
        if (source->plain && tile->count == tile->size) {
            size_t start = (tile->first.row + skipped) * source->row_size;
            buffer_append(&out->data, source->plain[tile->first.chunk] + start,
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
    struct buffer *const buffers[] = {&out->data, &out->shape, &out->starts, &out->offsets,
                                      &out->valid};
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
                              .type = (uint8_t)field->type,
                              .flags = ragged ? MUSTER_RAGGED : 0,
                              .ndim = (uint8_t)field->ndim,
                              .row_elements = MAX(row_elements, 0)};

    if (table->reads_as_stored)
        append_as_stored(table, index, (size_t)first_row, (size_t)(first_row + count), out);
    else
        append_rows(table, index, table->rows + first_row, (size_t)count, out);
    if (source->plain)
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
    return 0;
}

void gathered_free(struct gathered *gathered)
{
    buffer_free(&gathered->data);
    buffer_free(&gathered->shape);
    buffer_free(&gathered->starts);
    buffer_free(&gathered->offsets);
    buffer_free(&gathered->valid);
}

struct selection {
    const struct table *table;
    const uint32_t *fields; /* NULL for all */
    size_t count;
};

static size_t selected(const struct selection *selection, size_t i)
{
    return selection->fields ? selection->fields[i] : i;
}

/* Roughly what one row adds to a batch. */
static size_t row_cost(const struct selection *selection, int64_t row, bool *varies)
{
    const struct table *table = selection->table;
    size_t cost = 1;
    for (size_t i = 0; i < selection->count; i++) {
        const struct source *source = &table->sources[selected(selection, i)];
        size_t size = source->row_size;
        struct cell cell;
        if (size == 0) {
            *varies = true;
            if (table_cell(table, table->rows[row], source->field, &cell) && cell.count) {
                cell_bytes(&cell, &size);
                size += type_is_string(cell.column->type) ? (size_t)cell.count * 8 : 0;
            }
            /* A missing row of strings is given an empty one for each place in its shape. */
            const struct muster_field *field = &table->fields[selected(selection, i)];
            size += 8 * (size_t)MAX(shape_elements(field->shape, field->ndim), 1);
        }
        cost += size;
    }
    return cost;
}

static int64_t rows_for_batch(const struct selection *selection, int64_t first_row)
{
    int64_t left = selection->table->row_count - first_row;
    int64_t count = 0;
    for (size_t total = 0; count < left; count++) {
        bool varies = false;
        size_t cost = row_cost(selection, first_row + count, &varies);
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

static void write_to_buffer(struct sink *sink, const void *bytes, size_t size)
{
    buffer_append(CONTAINER_OF(sink, struct buffer_sink, sink)->out, bytes, size);
}

static int encode(const struct selection *selection, int64_t first_row, struct gathered *gathered,
                  struct column *columns, struct buffer *out, struct muster_error *error)
{
    int64_t rows = rows_for_batch(selection, first_row);
    for (size_t i = 0; i < selection->count; i++) {
        TRY(table_gather(selection->table, selected(selection, i), first_row, rows, &gathered[i],
                         error));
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
    int status = gathered && columns ? encode(&selection, first_row, gathered, columns, out, error)
                                     : FAIL_MEMORY(error);
    for (size_t i = 0; gathered && i < selection.count; i++)
        gathered_free(&gathered[i]);
    free(gathered);
    free(columns);
    return status;
}
