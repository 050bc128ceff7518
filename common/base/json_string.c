#include "common/base/json_string.h"

#include "common/base/buffer_inline.h"
#include "common/base/text.h"

enum { DEL = 0x7F, LINE_SEPARATOR = 0x2028, PARAGRAPH_SEPARATOR = 0x2029 };

/* Whether JSON forbids this byte in a string unless it is escaped. */
static bool needs_escape(uint8_t byte)
{
    return byte < ' ' || byte == '"' || byte == '\\';
}

/* needs_escape for any of eight bytes at once. Subtracting n from a byte that is below n borrows
 * into its top bit. */
static bool any_needs_escape(const uint8_t *bytes)
{
    const uint64_t each = UINT64_MAX / 0xFF;
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    uint64_t borrows =
        (word - each * ' ') | ((word ^ each * '"') - each) | ((word ^ each * '\\') - each);
    return borrows & ~word & each * 0x80;
}

/* Returns the index of the first byte from `at` on that may need an escape, or `size`. */
static size_t skip_literal_bytes(const uint8_t *bytes, size_t at, size_t size,
                                 enum json_escaping escaping)
{
    bool only_required = escaping == JSON_ESCAPE_REQUIRED;
    while (only_required && at + 8 <= size && !any_needs_escape(bytes + at))
        at += 8;
    while (at < size && !needs_escape(bytes[at]) && (only_required || bytes[at] < DEL))
        at++;
    return at;
}

/* Appends the character at which skip_literal_bytes stopped, escaped if need be. Returns its size.
 */
static size_t put_character(struct buffer *out, const uint8_t *text, size_t left,
                            enum json_escaping escaping)
{
    static const char short_forms[' '] = {
        ['\b'] = 'b', ['\f'] = 'f', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't'};
    if (*text == '"' || *text == '\\') {
        buffer_put(out, (uint8_t[]){'\\', *text}, 2);
        return 1;
    }
    if (escaping == JSON_ESCAPE_REQUIRED && short_forms[*text]) {
        buffer_put(out, (char[]){'\\', short_forms[*text]}, 2);
        return 1;
    }
    uint32_t character;
    size_t size = text_decode(text, left, &character);
    bool malformed = size == 1 && character == REPLACEMENT_CHARACTER;
    if (malformed || character_is_control(character) || character == LINE_SEPARATOR ||
        character == PARAGRAPH_SEPARATOR)
        buffer_printf(out, "\\u%04x", character);
    else
        buffer_put(out, text, size);
    return size;
}

void json_put_string(struct buffer *out, const void *text, size_t size, enum json_escaping escaping)
{
    const uint8_t *bytes = text;
    buffer_put_text(out, "\"");
    for (size_t at = 0; at < size;) {
        size_t start = at;
        at = skip_literal_bytes(bytes, at, size, escaping);
        buffer_put(out, bytes + start, at - start);
        if (at < size)
            at += put_character(out, bytes + at, size - at, escaping);
    }
    buffer_put_text(out, "\"");
}
