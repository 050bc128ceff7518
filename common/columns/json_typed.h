/* Typed values: the times and decimals inside a column of JSON, which muster/types.h describes.
 * What is written for people and other programs has plain JSON in their place: a time as a string
 * in ISO 8601, and a decimal as a number. If memory runs out, a buffer's `failed` is set. */
#ifndef COMMON_COLUMNS_JSON_TYPED_H
#define COMMON_COLUMNS_JSON_TYPED_H

#include <string.h>

#include "common/base/buffer.h"
#include "common/columns/column.h"

enum { JSON_TYPED_MARK = 0x1E }; /* no valid JSON has this byte, even in a string */

/* Whether the text of some JSON elements holds a typed value. */
static inline bool json_has_typed(const uint8_t *text, size_t size)
{
    return size && memchr(text, JSON_TYPED_MARK, size);
}

/* Appends element `index` of a column that has a logical type, as a typed value. */
void json_put_typed(struct buffer *out, const struct column *column, int64_t index);

/* Appends element `index` of a column that has a logical type, as plain JSON. */
void json_put_logical(struct buffer *out, const struct column *column, int64_t index);

/* Appends untrusted text, with plain JSON in place of each typed value. All else, a malformed typed
 * value included, is copied unchecked. */
void json_put_plain(struct buffer *out, const uint8_t *text, size_t size);

/* Appends untrusted JSON as text that is only for comparing. That is the same for values that
 * differ only in the type that a batch widened them to: a decimal's scale, a time's unit or zone,
 * or an integer as a float or decimal. A time never reads as a string does. */
void json_put_comparable(struct buffer *out, const uint8_t *text, size_t size);

/* If a column of `count` elements is JSON with typed values, points it at a copy in plain JSON,
 * which overwrites `data` and `offsets`. Returns false if memory runs out. */
bool json_make_column_plain(struct column *column, int64_t count, struct buffer *data,
                            struct buffer *offsets);

#endif
