#include "common/columns/json.h"

#include <math.h>

#include "common/base/decimal.h"
#include "common/base/json_string.h"
#include "common/columns/json_typed.h"
#include "common/columns/number.h"

static const struct spelling json_spelling = {{"false", "true"}, "NaN", "Infinity"};

void json_put_base64(struct buffer *out, const uint8_t *bytes, size_t size)
{
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    char *text = buffer_extend(out, (size + 2) / 3 * 4);
    for (size_t at = 0; text && at < size; at += 3) {
        size_t left = size - at;
        uint32_t bits = (uint32_t)(bytes[at] << 16 | (left > 1 ? bytes[at + 1] << 8 : 0) |
                                   (left > 2 ? bytes[at + 2] : 0));
        *text++ = alphabet[bits >> 18];
        *text++ = alphabet[bits >> 12 & 63];
        *text++ = (char)(left > 1 ? alphabet[bits >> 6 & 63] : '=');
        *text++ = (char)(left > 2 ? alphabet[bits & 63] : '=');
    }
}

/* Writes a float's text at `out`, which has DECIMAL_BUFFER_BYTES bytes. Returns the end of the
 * text. */
static char *format_float(char *out, double value, const struct spelling *spelling)
{
    if (isfinite(value))
        return decimal_double(out, value);
    *out = '-';
    return stpcpy(out + (value < 0), isnan(value) ? spelling->not_a_number : spelling->infinity);
}

/* Writes element `index` of a numeric column at `out`, which has DECIMAL_BUFFER_BYTES bytes.
 * Returns the end of the text. */
static char *format_number(char *out, const struct column *column, int64_t index,
                           const struct spelling *spelling)
{
#define ELEMENT(type) ((const type *)(const void *)column->data)[index]
    switch (column->type) {
    case MUSTER_BOOL:
        return stpcpy(out, spelling->truth[ELEMENT(uint8_t) != 0]);
    case MUSTER_I8:
        return decimal_signed(out, ELEMENT(int8_t));
    case MUSTER_I16:
        return decimal_signed(out, ELEMENT(int16_t));
    case MUSTER_I32:
        return decimal_signed(out, ELEMENT(int32_t));
    case MUSTER_I64:
        return decimal_signed(out, ELEMENT(int64_t));
    case MUSTER_U8:
        return decimal_unsigned(out, ELEMENT(uint8_t));
    case MUSTER_U16:
        return decimal_unsigned(out, ELEMENT(uint16_t));
    case MUSTER_U32:
        return decimal_unsigned(out, ELEMENT(uint32_t));
    case MUSTER_U64:
        return decimal_unsigned(out, ELEMENT(uint64_t));
    case MUSTER_F16:
        return format_float(out, f16_to_float(ELEMENT(uint16_t)), spelling);
    case MUSTER_BF16:
        return format_float(out, bf16_to_float(ELEMENT(uint16_t)), spelling);
    case MUSTER_F32:
        return format_float(out, ELEMENT(float), spelling);
    default:
        return format_float(out, ELEMENT(double), spelling);
    }
#undef ELEMENT
}

void json_put_number(struct buffer *out, const struct column *column, int64_t index,
                     const struct spelling *spelling)
{
    char *space = buffer_space(out, DECIMAL_BUFFER_BYTES);
    if (space)
        out->size += (size_t)(format_number(space, column, index, spelling) - space);
}

/* Appends an element of JSON that holds typed values, as plain JSON. Returns whether that is valid.
 */
static bool put_checked_plain(struct buffer *out, const uint8_t *text, size_t size)
{
    struct buffer plain = {0};
    json_put_plain(&plain, text, size);
    bool valid = plain.failed || json_put_checked(out, plain.data, plain.size);
    out->failed |= plain.failed;
    buffer_free(&plain);
    return valid;
}

/* Appends element `index` of a column as a JSON value, with bytes as base64. Times and decimals are
 * typed values if `typed` is set, and else plain JSON. Returns false if the column is of type JSON
 * and the element is not valid JSON. */
static bool put_element(struct buffer *out, const struct column *column, int64_t index, bool typed)
{
    if (!column_has_element(column, index)) {
        buffer_put_text(out, "null");
        return true;
    }
    if (column->logical) {
        (typed ? json_put_typed : json_put_logical)(out, column, index);
        return true;
    }
    if (type_is_number(column->type)) {
        json_put_number(out, column, index, &json_spelling);
        return true;
    }
    size_t size;
    const uint8_t *bytes = cell_bytes(&(struct cell){column, NULL, index, 1}, &size);
    if (column->type == MUSTER_JSON) {
        if (!json_has_typed(bytes, size))
            return json_put_checked(out, bytes, size);
        if (!typed)
            return put_checked_plain(out, bytes, size);
        buffer_put(out, bytes, size);
    } else if (column->type == MUSTER_TEXT) {
        json_put_string(out, bytes, size, JSON_ESCAPE_REQUIRED);
    } else {
        buffer_put_text(out, "\"");
        json_put_base64(out, bytes, size);
        buffer_put_text(out, "\"");
    }
    return true;
}

/* Appends a tensor's axes from `axis` on as nested lists, starting at element `*next` and advancing
 * it. Returns false if an element claims to be JSON and is not. */
static bool put_nested_list(struct buffer *out, const struct cell *cell, size_t axis, int64_t *next,
                            bool typed)
{
    bool innermost = axis + 1 == cell->column->ndim;
    buffer_put_text(out, "[");
    for (int64_t i = 0; i < cell->shape[axis] && !out->failed; i++) {
        if (i > 0)
            buffer_put_text(out, ",");
        if (!(innermost ? put_element(out, cell->column, (*next)++, typed)
                        : put_nested_list(out, cell, axis + 1, next, typed)))
            return false;
    }
    buffer_put_text(out, "]");
    return true;
}

static bool put_cell(struct buffer *out, const struct cell *cell, bool typed)
{
    int64_t next = cell->first;
    return cell->column->ndim ? put_nested_list(out, cell, 0, &next, typed)
                              : put_element(out, cell->column, next, typed);
}

bool json_put_cell(struct buffer *out, const struct cell *cell)
{
    return put_cell(out, cell, false);
}

bool json_put_comparable_cell(struct buffer *out, const struct cell *cell)
{
    struct buffer typed = {0};
    bool valid = put_cell(&typed, cell, true);
    json_put_comparable(out, typed.data, typed.size);
    out->failed |= typed.failed;
    buffer_free(&typed);
    return valid;
}

bool json_put_item(struct buffer *out, const struct cell *cell, int64_t index)
{
    int64_t next = cell->first + index * (cell->count / cell->shape[0]);
    return cell->column->ndim > 1 ? put_nested_list(out, cell, 1, &next, true)
                                  : put_element(out, cell->column, next, true);
}
