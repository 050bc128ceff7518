#include "common/columns/json_typed.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "common/columns/logical.h"

void json_put_typed(struct buffer *out, const struct column *column, int64_t index)
{
    const void *data = column->data;
    buffer_printf(out, "%c%s ", JSON_TYPED_MARK, column->logical);
    if (column->type == MUSTER_I32)
        buffer_printf(out, "%" PRId32, ((const int32_t *)data)[index]);
    else if (column->type == MUSTER_I64)
        buffer_printf(out, "%" PRId64, ((const int64_t *)data)[index]);
    else
        buffer_append(out, column->data + column->offsets[index],
                      (size_t)(column->offsets[index + 1] - column->offsets[index]));
    buffer_printf(out, "%c", JSON_TYPED_MARK);
}

/* Appends an element of a column that has a logical type as text, with `quote` around a time. */
static void put_logical(struct buffer *out, const struct column *column, int64_t index,
                        const char *quote)
{
    if (logical_is_decimal(column->logical))
        quote = "";
    char text[LOGICAL_TEXT_BYTES];
    logical_format(column->logical, column, index, text);
    buffer_printf(out, "%s%s%s", quote, text, quote);
}

void json_put_logical(struct buffer *out, const struct column *column, int64_t index)
{
    put_logical(out, column, index, "\"");
}

/* Appends as put_logical does the typed value that has this text between its marks. Returns false,
 * and appends nothing, if it is malformed. */
static bool put_value(struct buffer *out, const uint8_t *text, size_t size, const char *quote)
{
    char logical[MAX_LOGICAL_TYPE_BYTES + 1 + LOGICAL_TEXT_BYTES] = "";
    if (size >= sizeof logical || memchr(text, '\0', size))
        return false;
    memcpy(logical, text, size);
    char *element = strchr(logical, ' ');
    if (!element)
        return false;
    *element++ = '\0';

    int64_t offsets[2] = {0, (int64_t)strlen(element)};
    struct column column = {.logical = logical, .offsets = offsets};
    char *end;
    errno = 0;
    int64_t ticks = strtoll(element, &end, 10);
    if (logical_is_valid(logical, MUSTER_TEXT)) {
        column.type = MUSTER_TEXT;
        column.data = (const uint8_t *)element;
        if (!logical_decimal_fits(logical, column.data, (size_t)offsets[1]))
            return false;
    } else {
        column.type = MUSTER_I64;
        column.data = (const uint8_t *)&ticks;
        bool fits = logical_is_valid(logical, MUSTER_I64) ||
                    (logical_is_valid(logical, MUSTER_I32) && ticks == (int32_t)ticks);
        if (!fits || errno || end == element || *end)
            return false;
    }
    put_logical(out, &column, 0, quote);
    return true;
}

/* Appends the text, with each typed value as put_logical writes it. */
static void put_values(struct buffer *out, const uint8_t *text, size_t size, const char *quote)
{
    while (size) {
        const uint8_t *mark = memchr(text + 1, JSON_TYPED_MARK, size - 1);
        size_t length = mark ? (size_t)(mark - text) : size;
        if (mark && *text == JSON_TYPED_MARK && put_value(out, text + 1, length - 1, quote))
            length++;
        else
            buffer_append(out, text, length);
        text += length;
        size -= length;
    }
}

void json_put_plain(struct buffer *out, const uint8_t *text, size_t size)
{
    put_values(out, text, size, "\"");
}

void json_put_comparable(struct buffer *out, const uint8_t *text, size_t size)
{
    size_t kept = out->size;
    put_values(out, text, size, "");

    /* Outside strings, drop spaces, and the zeros and point that end a fraction. */
    uint8_t *bytes = out->data;
    bool in_string = false;
    for (size_t at = kept; at < out->size;) {
        size_t start = at++;
        size_t end = at;
        if (bytes[start] == '"') {
            in_string = !in_string;
        } else if (in_string) {
            if (bytes[start] == '\\' && at < out->size)
                end = ++at;
        } else if (bytes[start] == ' ') {
            end = start;
        } else if (bytes[start] == '.') {
            for (end = start; at < out->size && bytes[at] >= '0' && bytes[at] <= '9'; at++)
                end = bytes[at] == '0' ? end : at + 1;
        }
        while (start < end)
            bytes[kept++] = bytes[start++];
    }
    out->size = kept;
}

bool json_make_column_plain(struct column *column, int64_t count, struct buffer *data,
                            struct buffer *offsets)
{
    const int64_t *old = column->offsets;
    if (column->type != MUSTER_JSON || !json_has_typed(column->data, (size_t)old[count]))
        return true;
    data->size = offsets->size = 0;
    buffer_append_zeros(offsets, sizeof(int64_t));
    for (int64_t i = 0; i < count; i++) {
        json_put_plain(data, column->data + old[i], (size_t)(old[i + 1] - old[i]));
        buffer_append(offsets, &(int64_t){(int64_t)data->size}, sizeof(int64_t));
    }
    column->data = data->data;
    column->offsets = (const int64_t *)offsets->data;
    return !data->failed && !offsets->failed;
}
