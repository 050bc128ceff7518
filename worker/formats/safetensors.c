/* safetensors: https://github.com/huggingface/safetensors#format
 *
 * It holds only dense tensors, so a column may come with NAME:offsets, NAME:shapes, NAME:valid and
 * NAME:element_valid beside it. The header gives every tensor's place, so rows that differ in size
 * are read twice. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/json_string.h"
#include "common/columns/json.h"
#include "worker/formats/writer.h"

/* The tensors that one column may become. */
enum part { DATA, OFFSETS, SHAPES, VALID, ELEMENT_VALID, PARTS };

static const char *const suffixes[PARTS] = {"", ":offsets", ":shapes", ":valid", ":element_valid"};

struct tensor {
    char name[MAX_NAME_BYTES + sizeof ":element_valid"];
    const struct muster_field *field;
    size_t position;
    enum part part;
    uint32_t type;
    uint64_t size;        /* in bytes, in the file that is being written */
    uint64_t next_offset; /* where its next bytes go in that file */
    int64_t string_bytes; /* for OFFSETS, the last offset that was written */
};

/* Returns the writer's array of the tensors that each file of this export holds, in the file's
 * order. */
static struct tensor *planned_tensors(const struct writer *writer)
{
    return (struct tensor *)writer->plan.data;
}

/* How many tensors each safetensors file of this export has. */
static size_t tensor_count(const struct writer *writer)
{
    return writer->plan.size / sizeof(struct tensor);
}

/* The element type of the tensor that holds a field's data, string offsets, row shapes or validity
 * mask, as `part` chooses. MUSTER_NULL if the field needs no such tensor. */
static uint32_t part_type(const struct muster_field *field, enum part part)
{
    bool strings = type_is_string(field->type);
    bool numbers = type_is_number(field->type);
    if (part == DATA)
        return strings ? MUSTER_U8 : numbers ? field->type : MUSTER_NULL;
    if (part == OFFSETS)
        return strings ? MUSTER_I64 : MUSTER_NULL;
    if (part == SHAPES)
        return field_is_ragged(field) || (field->ndim && !numbers) ? MUSTER_I64 : MUSTER_NULL;
    if (part == ELEMENT_VALID)
        return field->flags & MUSTER_FIELD_MISSING_ELEMENTS ? MUSTER_BOOL : MUSTER_NULL;
    return field->has_missing ? MUSTER_BOOL : MUSTER_NULL;
}

/* Whether the field's rows may differ in their size in bytes: it holds strings, or is ragged. */
static bool rows_vary_in_size(const struct muster_field *field)
{
    return type_is_string(field->type) || field_is_ragged(field);
}

/* Appends to the writer's list of the tensors in each file those that the exported columns need and
 * whose elements have `element_size` bytes. */
static void plan_tensors(struct writer *writer, size_t element_size)
{
    for (size_t position = 0; position < writer->layout->count; position++) {
        const struct layout_column *column = &writer->layout->columns[position];
        for (enum part part = DATA; part < PARTS; part++) {
            struct tensor tensor = {.field = column->field,
                                    .position = position,
                                    .part = part,
                                    .type = part_type(column->field, part)};
            if (type_size(tensor.type) != element_size)
                continue;
            snprintf(tensor.name, sizeof tensor.name, "%s%s", column->path, suffixes[part]);
            buffer_append(&writer->plan, &tensor, sizeof tensor);
        }
    }
}

/* Lists the tensors that each file will hold, and selects the columns whose rows vary in size for
 * the first pass, which measures them for the header. Fails if two tensors would have the same
 * name. */
static int prepare_tensors(struct writer *writer, struct muster_error *error)
{
    for (size_t size = 8; size > 0; size /= 2) /* the widest first, which keeps each aligned */
        plan_tensors(writer, size);
    for (size_t position = 0; position < writer->layout->count; position++)
        if (rows_vary_in_size(writer->layout->columns[position].field))
            cursor_select_column(&writer->sizing, position);

    size_t count = tensor_count(writer);
    const char **names = calloc(count + 1, sizeof *names);
    if (!names)
        return FAIL_MEMORY(error);
    for (size_t i = 0; i < count; i++)
        names[i] = planned_tensors(writer)[i].name;
    names[count] = "__metadata__";
    int status = names_check_distinct(names, count + 1, "safetensors", error);
    free(names);
    return status;
}

/* Returns the range of elements that `rows` rows, from `first_row` on, take up in the tensor's
 * column. The cursor must have fetched those rows. A row whose value is missing still has its
 * placeholder elements. */
static struct cell elements_of_rows(const struct cursor *cursor, const struct tensor *tensor,
                                    int64_t first_row, int64_t rows)
{
    const struct column *column = &cursor->columns[tensor->position];
    int64_t row = first_row - cursor->first_row;
    if (!(column->flags & MUSTER_RAGGED))
        return (struct cell){column, column->shape, row * column->row_elements,
                             rows * column->row_elements};
    return (struct cell){column, column->shape + row * column->ndim, column->starts[row],
                         column->starts[row + rows] - column->starts[row]};
}

/* How many bytes `rows` rows, from `first_row` on, add to the tensor. For a column of strings or a
 * ragged one, the cursor `sizing` must have fetched those rows. */
static uint64_t size_of_rows(const struct cursor *sizing, const struct tensor *tensor,
                             int64_t first_row, int64_t rows)
{
    const struct muster_field *field = tensor->field;
    if (tensor->part == VALID || tensor->part == SHAPES)
        return (uint64_t)rows * (tensor->part == VALID ? 1 : field->ndim * sizeof(int64_t));
    if (!rows_vary_in_size(field))
        return (uint64_t)(rows * shape_elements(field->shape, field->ndim)) *
               type_size(tensor->type);
    struct cell elements = elements_of_rows(sizing, tensor, first_row, rows);
    if (tensor->part != DATA)
        return (uint64_t)elements.count * type_size(tensor->type);
    size_t size;
    cell_bytes(&elements, &size);
    return size;
}

/* Sets `*out_rows` to how many rows the next file will have within the limits, and each tensor's
 * `size` to its bytes in that file. It reads the columns whose rows vary in size, and writes
 * nothing. */
static int measure_next_file(struct writer *writer, struct file_limits limits,
                             const struct output *output, int64_t *out_rows,
                             struct muster_error *error)
{
    enum { ROWS_BETWEEN_PROGRESS_CALLS = 4096 };
    struct tensor *tensors = planned_tensors(writer);
    for (size_t i = 0; i < tensor_count(writer); i++)
        tensors[i].size = tensors[i].part == OFFSETS ? sizeof(int64_t) : 0;
    int64_t rows = 0;
    for (uint64_t total = 0; rows < limits.rows && total < limits.bytes;) {
        int64_t row = writer->next_row + rows;
        TRY(cursor_seek(&writer->sizing, row, error));
        int64_t step = MIN(cursor_end_row(&writer->sizing) - row, limits.rows - rows);
        step = limits.bytes == UINT64_MAX ? step : 1;
        if (step > 1 || rows % ROWS_BETWEEN_PROGRESS_CALLS == 0)
            TRY(output->on_progress(output, error));
        for (size_t i = 0; i < tensor_count(writer); i++) {
            uint64_t size = size_of_rows(&writer->sizing, &tensors[i], row, step);
            tensors[i].size += size;
            total += size;
        }
        rows += step;
    }
    *out_rows = rows;
    return 0;
}

/* Appends a tensor's member of the JSON header: its name, dtype, shape and data offsets. */
static void put_header_entry(struct buffer *out, const struct tensor *tensor, int64_t rows,
                             uint64_t start)
{
    const struct muster_field *field = tensor->field;
    json_put_string(out, tensor->name, strlen(tensor->name), JSON_ESCAPE_REQUIRED);
    buffer_put_text(out, ":{\"dtype\":\"");
    for (const char *letter = type_name(tensor->type); *letter; letter++)
        buffer_put(out, &(char){(char)(*letter >= 'a' ? *letter - 'a' + 'A' : *letter)}, 1);
    bool by_element = tensor->part == DATA || tensor->part == ELEMENT_VALID;
    bool flat = tensor->part == OFFSETS || (by_element && rows_vary_in_size(field));
    buffer_printf(out, "\",\"shape\":[%" PRIu64,
                  flat ? tensor->size / type_size(tensor->type) : (uint64_t)rows);
    if (tensor->part == SHAPES)
        buffer_printf(out, ",%u", field->ndim);
    for (size_t axis = 0; by_element && !flat && axis < field->ndim; axis++)
        buffer_printf(out, ",%" PRId64, field->shape[axis]);
    buffer_printf(out, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", start,
                  start + tensor->size);
}

/* Appends the header's "__metadata__", which gives the logical type of each column that has one,
 * and a comma. Appends nothing if none has. */
static void put_logical_types(struct buffer *out, const struct layout *layout)
{
    bool any = false;
    for (size_t position = 0; position < layout->count; position++) {
        const struct layout_column *column = &layout->columns[position];
        const char *logical = column->field->logical_type;
        if (!logical)
            continue;
        buffer_put_text(out, any ? "," : "\"__metadata__\":{");
        json_put_string(out, column->path, strlen(column->path), JSON_ESCAPE_REQUIRED);
        buffer_put_text(out, ":");
        json_put_string(out, logical, strlen(logical), JSON_ESCAPE_REQUIRED);
        any = true;
    }
    buffer_put_text(out, any ? "}," : "");
}

/* Writes the file's JSON header, and sets each tensor's `next_offset` to where its data begins. */
static int write_header(struct writer *writer, int64_t rows, struct output *output,
                        struct muster_error *error)
{
    struct tensor *tensors = planned_tensors(writer);
    struct buffer *header = &writer->pending;
    uint64_t size = 0;
    buffer_put(header, &size, sizeof size);
    buffer_put_text(header, "{");
    put_logical_types(header, writer->layout);
    for (size_t i = 0; i < tensor_count(writer); size += tensors[i++].size) {
        buffer_put_text(header, i ? "," : "");
        put_header_entry(header, &tensors[i], rows, size);
        tensors[i].next_offset = size;
    }
    buffer_put(header, "}       ", align8(header->size + 1) - header->size);
    if (header->failed)
        return FAIL_MEMORY(error);
    memcpy(header->data, &(uint64_t){header->size - sizeof size}, sizeof size);
    for (size_t i = 0; i < tensor_count(writer); i++)
        tensors[i].next_offset += header->size;
    return output_write(output, header->data, header->size, error);
}

/* Writes the bytes at the tensor's `next_offset` in the file, and advances that. */
static int write_tensor_bytes(struct tensor *tensor, const void *bytes, size_t size,
                              struct output *output, struct muster_error *error)
{
    TRY(output_write_at(output, tensor->next_offset, bytes, size, error));
    tensor->next_offset += size;
    return 0;
}

/* Appends booleans as 0 or 1, as safetensors needs. In a column, any byte but 0 is true. */
static void put_bools(struct buffer *out, const uint8_t *bytes, size_t count)
{
    uint8_t *bools = buffer_extend(out, count);
    for (size_t i = 0; bools && i < count; i++)
        bools[i] = bytes[i] != 0;
}

/* Appends, as int64_t, the end offset of each string in `elements`, counted from the file's first
 * string, and advances the tensor's `string_bytes` to the last. */
static void put_offsets(struct buffer *out, struct tensor *tensor, const struct cell *elements)
{
    const int64_t *offsets = elements->column->offsets + elements->first;
    int64_t *ends = buffer_extend(out, (size_t)elements->count * sizeof *ends);
    for (int64_t i = 0; ends && i < elements->count; i++)
        ends[i] = tensor->string_bytes += offsets[i + 1] - offsets[i];
}

/* Writes to the output one tensor's bytes for `rows` rows from `first_row` on, which the cursor
 * must hold. Overwrites `scratch`. */
static int write_tensor_rows(struct tensor *tensor, const struct cursor *cursor, int64_t first_row,
                             int64_t rows, struct buffer *scratch, struct output *output,
                             struct muster_error *error)
{
    struct cell elements = elements_of_rows(cursor, tensor, first_row, rows);
    const struct column *column = elements.column;
    scratch->size = 0;
    if (tensor->part == DATA) {
        size_t size;
        const uint8_t *bytes = cell_bytes(&elements, &size);
        if (tensor->type != MUSTER_BOOL)
            return write_tensor_bytes(tensor, bytes, size, output, error);
        put_bools(scratch, bytes, size);
    } else if (tensor->part == OFFSETS) {
        put_offsets(scratch, tensor, &elements);
    } else if (tensor->part == SHAPES) {
        int64_t stride = column->flags & MUSTER_RAGGED ? column->ndim : 0;
        for (int64_t row = 0; row < rows; row++)
            buffer_put(scratch, elements.shape + row * stride, column->ndim * sizeof(int64_t));
    } else if (tensor->part == ELEMENT_VALID) {
        put_bools(scratch, column->element_valid + elements.first, (size_t)elements.count);
    } else {
        put_bools(scratch, column->valid + (first_row - cursor->first_row), (size_t)rows);
    }
    return scratch->failed
               ? FAIL_MEMORY(error)
               : write_tensor_bytes(tensor, scratch->data, scratch->size, output, error);
}

/* Writes the data of `count` tensors for the writer's next `rows` rows, reading those in one pass
 * with `cursor`. Updates output->rows as it goes, for the progress line. */
static int write_tensors(struct writer *writer, struct cursor *cursor, struct tensor *tensors,
                         size_t count, int64_t rows, struct output *output,
                         struct muster_error *error)
{
    for (size_t i = 0; i < count; i++) {
        tensors[i].string_bytes = 0;
        if (tensors[i].part == OFFSETS)
            TRY(write_tensor_bytes(&tensors[i], &(int64_t){0}, sizeof(int64_t), output, error));
    }
    for (int64_t done = 0, step; done < rows; done += step) {
        int64_t row = writer->next_row + done;
        TRY(cursor_seek(cursor, row, error));
        step = MIN(cursor_end_row(cursor) - row, rows - done);
        for (size_t i = 0; i < count; i++)
            TRY(write_tensor_rows(&tensors[i], cursor, row, step, &writer->scratch, output, error));
        /* For the progress line, a row counts in proportion to how many of its tensors are
         * written. */
        int64_t earlier = (tensors - planned_tensors(writer)) * rows;
        output->rows = (earlier + (done + step) * (int64_t)count) / (int64_t)tensor_count(writer);
    }
    return 0;
}

/* Writes one whole tensor, in a pass over its own column, since a pipe must be written in order. */
static int stream_tensor(struct writer *writer, struct tensor *tensor, int64_t rows,
                         struct output *output, struct muster_error *error)
{
    struct cursor cursor;
    int status = cursor_init(&cursor, writer->cursor.result, writer->layout, error);
    if (status == 0) {
        cursor_select_column(&cursor, tensor->position);
        status = write_tensors(writer, &cursor, tensor, 1, rows, output, error);
    }
    cursor_free(&cursor);
    return status;
}

/* Writes one whole safetensors file, with as many of the next rows as the limits allow. */
static int write_safetensors_file(struct writer *writer, struct file_limits limits,
                                  struct output *output, struct muster_error *error)
{
    int64_t rows;
    TRY(measure_next_file(writer, limits, output, &rows, error));
    TRY(write_header(writer, rows, output, error));
    struct tensor *tensors = planned_tensors(writer);
    if (output->can_seek && tensor_count(writer) > 0)
        TRY(write_tensors(writer, &writer->cursor, tensors, tensor_count(writer), rows, output,
                          error));
    for (size_t i = 0; !output->can_seek && i < tensor_count(writer); i++)
        TRY(stream_tensor(writer, &tensors[i], rows, output, error));
    output->rows = rows;
    return 0;
}

const struct format format_safetensors = {prepare_tensors, write_safetensors_file};
