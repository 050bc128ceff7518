#include "common/columns/batch.h"

#include <string.h>

#include "common/base/limits.h"
#include "common/base/text.h"

/* The bytes that a column's shape takes in an encoded batch: one shape, or one for each of
 * `stored_rows` if its rows differ in shape. */
static size_t shape_size(const struct column *column, int64_t stored_rows)
{
    size_t shapes = column->flags & MUSTER_RAGGED ? (size_t)stored_rows : 1;
    return shapes * column->ndim * sizeof(int64_t);
}

/* The bytes of an array of offsets that delimits `count` items. */
static size_t boundaries_size(int64_t count)
{
    return ((size_t)count + 1) * sizeof(int64_t);
}

size_t batch_size(int64_t rows, const struct column *columns, size_t count)
{
    size_t size = sizeof(struct batch_header);
    for (const struct column *column = columns; column < columns + count; column++) {
        int64_t stored = column_stored_rows(column, rows);
        size += sizeof(struct column_header) + align8(strlen(column->name) + 1);
        size += column->logical ? align8(strlen(column->logical) + 1) : 0;
        size += shape_size(column, stored);
        size += column->element_valid ? align8((size_t)column->elements) : 0;
        size += column->valid ? align8((size_t)stored) : 0;
        size += column->flags & MUSTER_RAGGED ? boundaries_size(stored) : 0;
        size += type_is_string(column->type) ? boundaries_size(column->elements) : 0;
        size += align8(column_data_size(column));
    }
    return size;
}

/* Writes bytes to the sink, with no call if they fit in its free space, since most pieces of a
 * batch are small. */
static ALWAYS_INLINE void sink_put(struct sink *sink, const void *bytes, size_t size)
{
    if (size > sink->room) {
        sink->write(sink, bytes, size);
        return;
    }
    memcpy(sink->at, bytes, size);
    sink->at += size;
    sink->room -= size;
}

/* Writes the zeros that bring `size` bytes up to a multiple of 8. */
static void write_padding(struct sink *sink, size_t size)
{
    static const uint8_t zeros[8];
    if (size % 8)
        sink_put(sink, zeros, 8 - size % 8);
}

/* Writes the bytes, and then zeros up to a multiple of 8. */
static void write_padded(struct sink *sink, const void *bytes, size_t size)
{
    if (size)
        sink_put(sink, bytes, size);
    write_padding(sink, size);
}

/* For a column whose rows differ in shape, writes to the sink the index of each row's first
 * element, and then the total number of elements. */
static void write_row_starts(struct sink *sink, const struct column *column, int64_t stored_rows)
{
    int64_t starts[256];
    size_t filled = 0;
    int64_t total = 0;
    for (int64_t row = 0; row < stored_rows; row++) {
        starts[filled++] = total;
        total += shape_elements(column->shape + row * column->ndim, column->ndim);
        if (filled == COUNT_OF(starts)) {
            sink_put(sink, starts, sizeof starts);
            filled = 0;
        }
    }
    starts[filled++] = total;
    sink_put(sink, starts, filled * sizeof starts[0]);
}

/* Writes one column of a batch: its header, name, shape, validity, offsets and data. */
static void encode_column(const struct column *column, int64_t rows, struct sink *sink)
{
    int64_t stored = column_stored_rows(column, rows);
    struct column_header header = {
        .type = column->type,
        .flags = (uint8_t)(column->flags & ~MUSTER_DEVICE),
        .ndim = column->ndim,
        .parts = (uint8_t)((column->valid ? HAS_VALID : 0) |
                           (column->element_valid ? HAS_ELEMENT_VALID : 0) |
                           (column->logical ? HAS_LOGICAL_TYPE : 0)),
        .name_size = (uint32_t)strlen(column->name) + 1,
    };
    sink_put(sink, &header, sizeof header);
    write_padded(sink, column->name, header.name_size);
    if (column->logical)
        write_padded(sink, column->logical, strlen(column->logical) + 1);
    write_padded(sink, column->shape, shape_size(column, stored));
    if (column->valid)
        write_padded(sink, column->valid, (size_t)stored);
    if (column->element_valid)
        write_padded(sink, column->element_valid, (size_t)column->elements);
    if (column->flags & MUSTER_RAGGED)
        write_row_starts(sink, column, stored);
    if (type_is_string(column->type))
        sink_put(sink, column->offsets, boundaries_size(column->elements));

    size_t size = column_data_size(column);
    if (size && column->flags & MUSTER_DEVICE)
        sink->write_device(sink, column, size);
    else if (size)
        sink_put(sink, column->data, size);
    write_padding(sink, size);
}

void batch_encode(int64_t rows, const struct column *columns, size_t count, struct sink *sink)
{
    struct batch_header header = {(uint32_t)rows, (uint32_t)count};
    sink_put(sink, &header, sizeof header);
    for (size_t i = 0; i < count; i++)
        encode_column(&columns[i], rows, sink);
}

struct cursor {
    const uint8_t *at;
    size_t left;
};

/* Returns the next `size` bytes of an encoded batch, and advances the cursor past them and their
 * padding to a multiple of 8. Returns NULL if too few are left. */
static const void *consume_padded(struct cursor *cursor, size_t size)
{
    if (size > cursor->left || align8(size) > cursor->left)
        return NULL;
    const void *bytes = cursor->at;
    cursor->at += align8(size);
    cursor->left -= align8(size);
    return bytes;
}

/* Fails with a protocol error that names the part of the batch that is bad. */
static int fail_malformed(struct muster_error *error, const char *part)
{
    return FAIL(error, MUSTER_E_PROTOCOL, "malformed batch: bad or truncated %s", part);
}

/* For a column whose rows differ in shape: whether the stored index of each row's first element,
 * and the total, agree with the rows' shapes. */
static bool starts_match_shapes(const struct column *column, int64_t stored_rows)
{
    int64_t total = 0;
    for (int64_t row = 0; row < stored_rows; row++) {
        if (column->starts[row] != total)
            return false;
        total += shape_elements(column->shape + row * column->ndim, column->ndim);
    }
    return column->starts[stored_rows] == total;
}

/* Reads and validates a column's header and name, and initialises `column` with its name, type,
 * logical type, flags and number of dimensions. Sets `*parts` to the optional parts that it has. */
static int decode_column_header(struct cursor *cursor, struct column *column, unsigned *parts,
                                struct muster_error *error)
{
    const struct column_header *header = consume_padded(cursor, sizeof *header);
    if (!header || header->flags & MUSTER_DEVICE || header->parts >= 2 * HAS_LOGICAL_TYPE)
        return fail_malformed(error, "column header");
    const char *name = consume_padded(cursor, header->name_size);
    if (!name || strnlen(name, header->name_size) + 1 != header->name_size)
        return fail_malformed(error, "column name");
    TRY(text_check_name(name, "a column's name", error));
    TRY(column_check_kind(name, header->type, header->flags, header->ndim, error));
    *column = (struct column){
        .name = name, .type = header->type, .flags = header->flags, .ndim = header->ndim};
    *parts = header->parts;
    if (header->parts & HAS_LOGICAL_TYPE) {
        column->logical =
            consume_padded(cursor, strnlen((const char *)cursor->at, cursor->left) + 1);
        if (!column->logical)
            return fail_malformed(error, "logical type");
    }
    return 0;
}

/* Reads and validates the batch's next column, as a view of the batch's bytes. */
static int decode_column(struct cursor *cursor, int64_t rows, struct column *column,
                         struct muster_error *error)
{
    unsigned parts;
    TRY(decode_column_header(cursor, column, &parts, error));
    int64_t stored = column_stored_rows(column, rows);

    column->shape = consume_padded(cursor, shape_size(column, stored));
    if (!column->shape)
        return fail_malformed(error, "shape");
    TRY(column_measure(column, rows, error));
    if (parts & HAS_VALID) {
        column->valid = consume_padded(cursor, (size_t)stored);
        if (!column->valid)
            return fail_malformed(error, "validity");
    }
    if (parts & HAS_ELEMENT_VALID) {
        column->element_valid = consume_padded(cursor, (size_t)column->elements);
        if (!column->element_valid)
            return fail_malformed(error, "validity");
    }
    TRY(column_check_options(column, error));
    if (column->flags & MUSTER_RAGGED) {
        column->starts = consume_padded(cursor, boundaries_size(stored));
        if (!column->starts || !starts_match_shapes(column, stored))
            return fail_malformed(error, "row starts");
    }
    bool strings = type_is_string(column->type);
    if (strings) {
        column->offsets = consume_padded(cursor, boundaries_size(column->elements));
        if (!column->offsets)
            return fail_malformed(error, "offsets");
    }
    column->data = consume_padded(cursor, column_data_size(column));
    if (!column->data)
        return fail_malformed(error, "data");
    return strings ? column_check_strings(column, error) : 0;
}

int batch_decode_header(const void *bytes, size_t size, struct batch_header *out,
                        struct muster_error *error)
{
    const struct batch_header *header = bytes;
    if (size < sizeof *header || header->rows > MAX_PUSH_ROWS || header->column_count > MAX_COLUMNS)
        return fail_malformed(error, "header");
    *out = *header;
    return 0;
}

int batch_decode_columns(const void *bytes, size_t size, struct column *out,
                         struct muster_error *error)
{
    struct batch_header header;
    TRY(batch_decode_header(bytes, size, &header, error));
    struct cursor cursor = {(const uint8_t *)bytes + sizeof header, size - sizeof header};
    for (uint32_t i = 0; i < header.column_count; i++)
        TRY(decode_column(&cursor, header.rows, &out[i], error));
    return cursor.left ? fail_malformed(error, "end") : 0;
}
