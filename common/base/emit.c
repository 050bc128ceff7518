#include "common/base/emit.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/base/decimal.h"
#include "common/base/json_string.h"

#define MAX_EXACT_INTEGER ((int64_t)1 << 53)

/* Appends text to the JSON as it is, with no quotes or escapes. */
static void append_raw(struct emitter *out, const char *text)
{
    buffer_append(&out->text, text, strlen(text));
}

/* Writes what precedes a JSON value: a comma if one is due, and `key` with a colon unless it is
 * NULL. */
static void begin_value(struct emitter *out, const char *key)
{
    if (out->after_value)
        append_raw(out, ",");
    out->after_value = true;
    if (key) {
        json_put_string(&out->text, key, strlen(key), JSON_ESCAPE_UNPRINTABLE);
        append_raw(out, ":");
    }
}

/* Writes `word` into the JSON with no quotes, after any comma that is due and `key` unless it is
 * NULL. */
static void emit_token(struct emitter *out, const char *key, const char *word)
{
    begin_value(out, key);
    append_raw(out, word);
}

void emit_object(struct emitter *out, const char *key)
{
    emit_token(out, key, "{");
    out->after_value = false;
}

void emit_object_with_sized_key(struct emitter *out, const void *key, size_t size)
{
    emit_sized_text(out, NULL, key, size);
    append_raw(out, ":{");
    out->after_value = false;
}

void emit_object_end(struct emitter *out)
{
    append_raw(out, "}");
    out->after_value = true;
}

void emit_list(struct emitter *out, const char *key)
{
    emit_token(out, key, "[");
    out->after_value = false;
}

void emit_list_end(struct emitter *out)
{
    append_raw(out, "]");
    out->after_value = true;
}

void emit_null(struct emitter *out, const char *key)
{
    emit_token(out, key, "null");
}

void emit_bool(struct emitter *out, const char *key, bool value)
{
    emit_token(out, key, value ? "true" : "false");
}

void emit_integer(struct emitter *out, const char *key, int64_t value)
{
    bool exact = value >= -MAX_EXACT_INTEGER && value <= MAX_EXACT_INTEGER;
    begin_value(out, key);
    buffer_printf(&out->text, exact ? "%" PRId64 : "\"%" PRId64 "\"", value);
}

void emit_unsigned(struct emitter *out, const char *key, uint64_t value)
{
    begin_value(out, key);
    buffer_printf(&out->text, value <= MAX_EXACT_INTEGER ? "%" PRIu64 : "\"%" PRIu64 "\"", value);
}

/* Writes a number as JSON, so that it reads back exactly, as a float if `single` and else as a
 * double, and never as an integer. NaN is null, and the infinities are "inf" and "-inf". */
static void emit_real(struct emitter *out, const char *key, double value, bool single)
{
    if (!isfinite(value)) {
        emit_text(out, key, isnan(value) ? NULL : value > 0 ? "inf" : "-inf");
        return;
    }
    char digits[DECIMAL_BUFFER_BYTES];
    decimal_general(digits, value, single ? FLT_DIG : DBL_DIG, single);
    emit_token(out, key, digits);
    if (!strpbrk(digits, ".e")) /* or some readers would take -0 for the integer 0 */
        append_raw(out, ".0");
}

void emit_double(struct emitter *out, const char *key, double value)
{
    emit_real(out, key, value, false);
}

void emit_float(struct emitter *out, const char *key, float value)
{
    emit_real(out, key, value, true);
}

void emit_sized_text(struct emitter *out, const char *key, const void *text, size_t size)
{
    begin_value(out, key);
    json_put_string(&out->text, text, size, JSON_ESCAPE_UNPRINTABLE);
}

void emit_text(struct emitter *out, const char *key, const char *text)
{
    if (text)
        emit_sized_text(out, key, text, strlen(text));
    else
        emit_null(out, key);
}
