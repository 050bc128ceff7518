/* Appends a column's values to a buffer as JSON text. If memory runs out, the buffer's `failed` is
 * set. decimal_prepare must have been called. */
#ifndef COMMON_COLUMNS_JSON_H
#define COMMON_COLUMNS_JSON_H

#include "common/base/buffer_inline.h"
#include "common/columns/column.h"

/* The words for values that have no digits. */
struct spelling {
    const char *truth[2];
    const char *not_a_number;
    const char *infinity;
};

/* Appends element `index` of a column of numbers or booleans, using the words of `spelling` for
 * booleans, NaN and infinity. Any float is written as the double that equals it. */
void json_put_number(struct buffer *out, const struct column *column, int64_t index,
                     const struct spelling *spelling);

/* Appends a scalar, or a tensor as nested lists. Bytes become base64. Returns false if a column of
 * JSON holds text that is not JSON, which the aggregator does not check. */
bool json_put_cell(struct buffer *out, const struct cell *cell);

/* Like json_put_cell, but appends the text of json_put_comparable. */
bool json_put_comparable_cell(struct buffer *out, const struct cell *cell);

/* Appends item `index` of a tensor's first axis, as an element of a column of JSON: as
 * json_put_cell would write it, but with times and decimals as typed values. */
bool json_put_item(struct buffer *out, const struct cell *cell, int64_t index);

/* Appends the bytes as base64, with no quotes. */
void json_put_base64(struct buffer *out, const uint8_t *bytes, size_t size);

/* Appends the text without its whitespace, and returns whether it is exactly one JSON value. If it
 * is not, part of it may have been appended. NaN and the infinities are accepted as Python writes
 * them. */
bool json_put_checked(struct buffer *out, const uint8_t *text, size_t size);

#endif
