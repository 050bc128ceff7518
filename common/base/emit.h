/* A streaming writer of JSON on one line. Whatever it is given, the result is valid, is read alike
 * by every parser, and is safe in a terminal. Each function writes a member named `key`, which is
 * NULL at the top level and in a list. */
#ifndef COMMON_BASE_EMIT_H
#define COMMON_BASE_EMIT_H

#include "common/base/buffer.h"

/* Start from all zeros. The owner checks `text.failed`, and frees it. */
struct emitter {
    struct buffer text;
    bool after_value;
};

/* Opens a JSON object, as the member `key`, or unnamed if that is NULL. */
void emit_object(struct emitter *out, const char *key);

/* Opens a JSON object, as the member whose name is the `size` bytes at `key`, which may hold NUL.
 */
void emit_object_with_sized_key(struct emitter *out, const void *key, size_t size);

/* Closes the innermost open JSON object. */
void emit_object_end(struct emitter *out);

/* Opens a JSON array, as the member `key`, or unnamed if that is NULL. */
void emit_list(struct emitter *out, const char *key);

/* Closes the innermost open JSON array. */
void emit_list_end(struct emitter *out);

/* Writes a JSON null, as the member `key`, or unnamed if that is NULL. */
void emit_null(struct emitter *out, const char *key);

/* Writes a JSON true or false, as the member `key`, or unnamed if that is NULL. */
void emit_bool(struct emitter *out, const char *key, bool value);

/* Writes an integer as JSON. Past 2^53, which JavaScript would round, it becomes a string of its
 * digits. */
void emit_integer(struct emitter *out, const char *key, int64_t value);

/* Writes an unsigned integer as JSON. Past 2^53, it becomes a string of its digits. */
void emit_unsigned(struct emitter *out, const char *key, uint64_t value);

/* Writes a double as JSON, with digits that read back as the same value. NaN is null, and the
 * infinities are "inf" and "-inf". */
void emit_double(struct emitter *out, const char *key, double value);

/* Writes a float as JSON, with only as many digits as it needs to read back. NaN is null, and the
 * infinities are "inf" and "-inf". */
void emit_float(struct emitter *out, const char *key, float value);

/* Writes a JSON string, in which a byte that is not UTF-8 becomes U+FFFD. A NULL `text` is null. */
void emit_text(struct emitter *out, const char *key, const char *text);

/* Writes `size` bytes, which need not end in NUL, as a JSON string. A byte that is not UTF-8
 * becomes U+FFFD. */
void emit_sized_text(struct emitter *out, const char *key, const void *text, size_t size);

#endif
