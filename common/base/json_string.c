#include "common/base/json_string.h"

#include "common/base/buffer_inline.h"
#include "common/base/text.h"

/* Whether JSON forbids this byte in a string unless it is escaped. */
static bool needs_escape(uint8_t byte)
{
    return byte < ' ' || byte == '"' || byte == '\\';
}

/* Whether any of eight bytes must be escaped in a JSON string. It tests them all at once:
 * subtracting n from a byte that is below n borrows into its top bit. */
static bool any_needs_escape(const uint8_t *bytes)
{
    const uint64_t each = UINT64_MAX / 0xFF;
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    uint64_t borrows =
        (word - each * ' ') | ((word ^ each * '"') - each) | ((word ^ each * '\\') - each);
    return borrows & ~word & each * 0x80;
}

/* Appends the JSON escape of a quote, backslash or control byte: its short form if it has one. */
static void put_required_escape(struct buffer *out, uint8_t byte)
{
    static const char short_forms[] = {['"'] = '"',  ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f',
                                       ['\n'] = 'n', ['\r'] = 'r',  ['\t'] = 't'};
    if (short_forms[byte])
        buffer_put(out, (char[]){'\\', short_forms[byte]}, 2);
    else
        buffer_printf(out, "\\u%04x", byte);
}

/* Appends the text with only the escapes that JSON requires, copying the runs between them
 * whole. */
static void put_with_required_escapes(struct buffer *out, const uint8_t *text, size_t size)
{
    for (size_t at = 0; at < size;) {
        size_t start = at;
        while (at + 8 <= size && !any_needs_escape(text + at))
            at += 8;
        while (at < size && !needs_escape(text[at]))
            at++;
        buffer_put(out, text + start, at - start);
        if (at < size)
            put_required_escape(out, text[at++]);
    }
}

/* Appends the text with each unprintable character as \uXXXX, and with the escapes that JSON
 * requires in the rest. */
static void put_with_unprintable_escapes(struct buffer *out, const uint8_t *text, size_t size)
{
    size_t start = 0;
    for (size_t at = 0, step; at < size; at += step) {
        uint32_t character;
        step = text_decode(text + at, size - at, &character);
        if (character_is_malformed(character, step) || character_is_control(character) ||
            character_changes_layout(character)) {
            put_with_required_escapes(out, text + start, at - start);
            buffer_printf(out, "\\u%04x", character);
            start = at + step;
        }
    }
    if (start < size)
        put_with_required_escapes(out, text + start, size - start);
}

void json_put_string(struct buffer *out, const void *text, size_t size, enum json_escaping escaping)
{
    buffer_put_text(out, "\"");
    if (escaping == JSON_ESCAPE_REQUIRED)
        put_with_required_escapes(out, text, size);
    else
        put_with_unprintable_escapes(out, text, size);
    buffer_put_text(out, "\"");
}
