#include "common/base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/limits.h"

#define ENCODED_NUL "\xC0\x80"

enum { LISTED_RANGES = 12, ESCAPE_BYTES = 12 };

/* The size of the well-formed UTF-8 character at `text`, or 0 (Unicode 15, table 3-7). */
static size_t character_size(const uint8_t *text, size_t left)
{
    uint8_t lead = text[0];
    if (lead < 0x80)
        return 1;
    if (lead < 0xC2 || lead > 0xF4)
        return 0;
    size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    if (size > left || text[1] < low || text[1] > high)
        return 0;
    for (size_t i = 2; i < size; i++)
        if ((text[i] & 0xC0) != 0x80)
            return 0;
    return size;
}

size_t text_decode(const void *text, size_t left, uint32_t *character)
{
    const uint8_t *bytes = text;
    size_t size = character_size(bytes, left);
    if (size <= 1) {
        *character = size ? bytes[0] : REPLACEMENT_CHARACTER;
        return 1;
    }
    *character = bytes[0] & (0x7FU >> size);
    for (size_t i = 1; i < size; i++)
        *character = *character << 6 | (bytes[i] & 0x3FU);
    return size;
}

bool text_is_utf8(const void *text, size_t size)
{
    const uint8_t *bytes = text;
    for (size_t at = 0; at < size;) {
        uint64_t word = UINT64_MAX;
        if (size - at >= sizeof word)
            memcpy(&word, bytes + at, sizeof word);
        bool ascii = (word & 0x8080808080808080U) == 0;
        size_t step = ascii ? sizeof word : character_size(bytes + at, size - at);
        if (step == 0)
            return false;
        at += step;
    }
    return true;
}

/* Writes to `out` how the character at `text` is shown, with no NUL, and returns that size. Sets
 * `*step` to the bytes of the text that it stands for. */
static size_t escape_character(const uint8_t *text, size_t left, size_t *step,
                               char out[static ESCAPE_BYTES])
{
    uint32_t character;
    *step = text_decode(text, left, &character);
    if (character_is_malformed(character, *step) || character_is_control(character)) {
        *step = 1;
        return (size_t)snprintf(out, ESCAPE_BYTES, "\\x%02X", *text);
    }
    if (character_changes_layout(character))
        return (size_t)snprintf(out, ESCAPE_BYTES, "\\u%04X", character);
    memcpy(out, text, *step);
    return *step;
}

void text_escape(struct buffer *out, const void *text, size_t size, size_t limit)
{
    size_t at = 0;
    for (size_t step; at < MIN(size, limit); at += step) {
        char shown[ESCAPE_BYTES];
        buffer_append(out, shown,
                      escape_character((const uint8_t *)text + at, size - at, &step, shown));
    }
    if (at < size)
        buffer_printf(out, "...");
}

void text_escape_to_fit(char *out, size_t capacity, const char *text)
{
    size_t used = 0;
    size_t cut = 0; /* the most that leaves room for "..." */
    for (size_t left = strlen(text), step; left; text += step, left -= step) {
        char shown[ESCAPE_BYTES];
        size_t size = escape_character((const uint8_t *)text, left, &step, shown);
        if (used + size >= capacity) {
            memcpy(out + cut, "...", sizeof "...");
            return;
        }
        memcpy(out + used, shown, size);
        used += size;
        cut = used + sizeof "..." <= capacity ? used : cut;
    }
    out[used] = '\0';
}

void text_print_line(FILE *stream, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text;
    if (vasprintf(&text, format, arguments) < 0)
        text = NULL;
    va_end(arguments);
    struct buffer line = {.failed = !text};
    text_escape(&line, text, text ? strlen(text) : 0, SIZE_MAX);
    fprintf(stream, "%s\n", buffer_text(&line));
    buffer_free(&line);
    free(text);
}

void text_escape_reversibly(struct buffer *out, const void *text, size_t size)
{
    const char *at = text;
    for (const char *backslash; size && (backslash = memchr(at, '\\', size)); at = backslash + 1) {
        text_escape(out, at, (size_t)(backslash - at), SIZE_MAX);
        buffer_printf(out, "\\\\");
        size -= (size_t)(backslash - at) + 1;
    }
    text_escape(out, at, size, SIZE_MAX);
}

void text_encode_nuls(struct buffer *out, const void *text, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        const char *byte = (const char *)text + i;
        buffer_append(out, *byte ? byte : ENCODED_NUL, *byte ? 1 : strlen(ENCODED_NUL));
    }
}

void text_decode_nuls(struct buffer *out, const char *encoded)
{
    for (const char *nul; (nul = strstr(encoded, ENCODED_NUL));
         encoded = nul + strlen(ENCODED_NUL)) {
        buffer_append(out, encoded, (size_t)(nul - encoded));
        buffer_append_zeros(out, 1);
    }
    buffer_append(out, encoded, strlen(encoded));
}

void text_list_numbers(struct buffer *out, const int64_t *numbers, size_t count, size_t total)
{
    size_t at = 0;
    for (int ranges = 0; at < count && ranges < LISTED_RANGES; ranges++) {
        size_t last = at;
        while (last + 1 < count && numbers[last + 1] - 1 == numbers[last])
            last++;
        buffer_printf(out, "%s%" PRId64, at ? ", " : "", numbers[at]);
        if (last >= at + 2) {
            buffer_printf(out, "-%" PRId64, numbers[last]);
            at = last;
        }
        at++;
    }
    if (at < total)
        buffer_printf(out, " and %zu more", total - at);
}

const char *describe_size(double bytes, char out[static 16])
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1024;
    snprintf(out, 16, "%.*f %s", unit > 0, bytes, units[unit]);
    return out;
}

/* Levenshtein's distance, ignoring case. Both words are at most MAX_NAME_BYTES long. */
static size_t edit_distance(const char *a, size_t a_size, const char *b, size_t b_size)
{
    size_t row[MAX_NAME_BYTES + 1];
    for (size_t j = 0; j <= b_size; j++)
        row[j] = j;
    for (size_t i = 1; i <= a_size; i++) {
        size_t diagonal = row[0];
        row[0] = i;
        for (size_t j = 1; j <= b_size; j++) {
            size_t swap = diagonal + (tolower((uint8_t)a[i - 1]) != tolower((uint8_t)b[j - 1]));
            diagonal = row[j];
            row[j] = MIN(swap, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[b_size];
}

void suggestion_offer(struct suggestion *suggestion, const char *candidate)
{
    size_t typed_size = strnlen(suggestion->typed, MAX_NAME_BYTES);
    size_t size = strnlen(candidate, MAX_NAME_BYTES);
    size_t distance = edit_distance(suggestion->typed, typed_size, candidate, size);
    bool close = distance <= (MAX(typed_size, size) + 1) / 3 ||
                 (typed_size >= 3 && strcasestr(candidate, suggestion->typed));
    if (close && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = candidate;
        suggestion->distance = distance;
    }
}
