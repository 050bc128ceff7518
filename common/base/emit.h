/* Writes JSON as it goes, on one line. The result is valid, is read alike by every parser, and is
 * safe in a terminal, whatever it is given. `key` is NULL at the top and in a list. */
#ifndef COMMON_BASE_EMIT_H
#define COMMON_BASE_EMIT_H

#include "common/base/buffer.h"

/* Start from all zeros. The owner checks `text.failed`, and frees it. */
struct emitter {
    struct buffer text;
    bool after_value;
};

void emit_object(struct emitter *out, const char *key);
void emit_object_end(struct emitter *out);
void emit_list(struct emitter *out, const char *key);
void emit_list_end(struct emitter *out);

void emit_null(struct emitter *out, const char *key);
void emit_bool(struct emitter *out, const char *key, bool value);

/* Past 2^53, which JavaScript would round, these give a string of the digits. */
void emit_integer(struct emitter *out, const char *key, int64_t value);
void emit_unsigned(struct emitter *out, const char *key, uint64_t value);

/* Digits that read back as the same number. NaN is null, and infinities are "inf" and "-inf". */
void emit_double(struct emitter *out, const char *key, double value);
void emit_float(struct emitter *out, const char *key, float value);

/* A byte that is not UTF-8 becomes U+FFFD. A NULL `text` is null. */
void emit_text(struct emitter *out, const char *key, const char *text);
void emit_sized_text(struct emitter *out, const char *key, const void *text, size_t size);

#endif
