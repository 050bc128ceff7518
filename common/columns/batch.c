#include "common/columns/batch.h"

#include <string.h>

#include "common/base/limits.h"
#include "common/base/text.h"

static size_t shape_size(const struct column *column, int64_t stored_rows)
{
    size_t shapes = column->flags & MUSTER_RAGGED ? (size_t)stored_rows : 1;
    return shapes * column->ndim * sizeof(int64_t);
}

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
        size += shape_size(column, stored);
        size += column->valid ? align8((size_t)stored) : 0;
        size += column->flags & MUSTER_RAGGED ? boundaries_size(stored) : 0;
        size += type_is_string(column->type) ? boundaries_size(column->elements) : 0;
        size += align8(column_data_size(column));
    }
    return size;
}

/* Most of a batch's pieces are headers, names and padding. */
static ALWAYS_INLINE void put(struct sink *sink, const void *bytes, size_t size)
{
    if (size > sink->room) {
        sink->write(sink, bytes, size);
        return;
    }
    memcpy(sink->at, bytes, size);
    sink->at += size;
    sink->room -= size;
}

static void write_padding(struct sink *sink, size_t size)
{
    static const uint8_t zeros[8];
    if (size % 8)
        put(sink, zeros, 8 - size % 8);
}

static void write_padded(struct sink *sink, const void *bytes, size_t size)
{
    if (size)
        put(sink, bytes, size);
    write_padding(sink, size);
}

static void write_starts(struct sink *sink, const struct column *column, int64_t stored_rows)
{
    int64_t starts[256];
    size_t filled = 0;
    int64_t total = 0;
    for (int64_t row = 0; row < stored_rows; row++) {
        starts[filled++] = total;
        total += shape_elements(column->shape + row * column->ndim, column->ndim);
        if (filled == COUNT_OF(starts)) {
            put(sink, starts, sizeof starts);
            filled = 0;
        }
    }
    starts[filled++] = total;
    put(sink, starts, filled * sizeof starts[0]);
}

static void encode_column(const struct column *column, int64_t rows, struct sink *sink)
{
    int64_t stored = column_stored_rows(column, rows);
    struct column_header header = {
        .type = column->type,
        .flags = (uint8_t)(column->flags & ~MUSTER_DEVICE),
        .ndim = column->ndim,
        .has_valid = column->valid != NULL,
        .name_size = (uint32_t)strlen(column->name) + 1,
    };
    put(sink, &header, sizeof header);
    write_padded(sink, column->name, header.name_size);
    write_padded(sink, column->shape, shape_size(column, stored));
    if (column->valid)
        write_padded(sink, column->valid, (size_t)stored);
    if (column->flags & MUSTER_RAGGED)
        write_starts(sink, column, stored);
    if (type_is_string(column->type))
        put(sink, column->offsets, boundaries_size(column->elements));

    size_t size = column_data_size(column);
    if (size && column->flags & MUSTER_DEVICE)
        sink->write_device(sink, column, size);
    else if (size)
        put(sink, column->data, size);
    write_padding(sink, size);
}

void batch_encode(int64_t rows, const struct column *columns, size_t count, struct sink *sink)
{
    struct batch_header header = {(uint32_t)rows, (uint32_t)count};
    put(sink, &header, sizeof header);
    for (size_t i = 0; i < count; i++)
        encode_column(&columns[i], rows, sink);
}

struct cursor {
    const uint8_t *at;
    size_t left;
};

/* Returns NULL if `size` bytes and their padding are not there. */
static const void *take(struct cursor *cursor, size_t size)
{
    if (size > cursor->left || align8(size) > cursor->left)
        return NULL;
    const void *bytes = cursor->at;
    cursor->at += align8(size);
    cursor->left -= align8(size);
    return bytes;
}

static int malformed(struct muster_error *error, const char *part)
{
    return FAIL(error, MUSTER_E_PROTOCOL, "malformed batch: bad or truncated %s", part);
}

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

static int decode_heading(struct cursor *cursor, struct column *column, bool *has_valid,
                          struct muster_error *error)
{
    const struct column_header *header = take(cursor, sizeof *header);
    if (!header || header->flags & MUSTER_DEVICE || header->has_valid > 1)
        return malformed(error, "column header");
    const char *name = take(cursor, header->name_size);
    if (!name || strnlen(name, header->name_size) + 1 != header->name_size)
        return malformed(error, "column name");
    TRY(text_check_name(name, "a column's name", error));
    TRY(column_check_kind(name, header->type, header->flags, header->ndim, error));
    *column = (struct column){
        .name = name, .type = header->type, .flags = header->flags, .ndim = header->ndim};
    *has_valid = header->has_valid;
    return 0;
}

static int decode_column(struct cursor *cursor, int64_t rows, struct column *column,
                         struct muster_error *error)
{
    bool has_valid;
    TRY(decode_heading(cursor, column, &has_valid, error));
    int64_t stored = column_stored_rows(column, rows);

    column->shape = take(cursor, shape_size(column, stored));
    if (!column->shape)
        return malformed(error, "shape");
    TRY(column_measure(column, rows, error));
    if (has_valid) {
        column->valid = take(cursor, (size_t)stored);
        if (!column->valid)
            return malformed(error, "validity");
    }
    if (column->flags & MUSTER_RAGGED) {
        column->starts = take(cursor, boundaries_size(stored));
        if (!column->starts || !starts_match_shapes(column, stored))
            return malformed(error, "row starts");
    }
    bool strings = type_is_string(column->type);
    if (strings) {
        column->offsets = take(cursor, boundaries_size(column->elements));
        if (!column->offsets)
            return malformed(error, "offsets");
    }
    column->data = take(cursor, column_data_size(column));
    if (!column->data)
        return malformed(error, "data");
    return strings ? column_check_strings(column, error) : 0;
}

int batch_decode_header(const void *bytes, size_t size, struct batch_header *out,
                        struct muster_error *error)
{
    const struct batch_header *header = bytes;
    if (size < sizeof *header || header->rows > MAX_PUSH_ROWS || header->column_count > MAX_COLUMNS)
        return malformed(error, "header");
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
    return cursor.left ? malformed(error, "end") : 0;
}
