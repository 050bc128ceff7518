/* Validating users' text, and printing it so that it cannot control a terminal or forge a
 * message. */
#ifndef COMMON_BASE_TEXT_H
#define COMMON_BASE_TEXT_H

#include <stdio.h>

#include "common/base/buffer.h"
#include "common/base/error.h"

enum { REPLACEMENT_CHARACTER = 0xFFFD };

/* Decodes the UTF-8 character at `text`, of which `left` bytes remain, at least 1. Returns its size
 * in bytes. A byte that begins no valid character has size 1, and reads as REPLACEMENT_CHARACTER.
 */
size_t text_decode(const void *text, size_t left, uint32_t *character);

/* Whether text_decode, which gave this character and size, met a byte that is not UTF-8. */
static inline bool character_is_malformed(uint32_t character, size_t size)
{
    return size == 1 && character == REPLACEMENT_CHARACTER;
}

/* Whether a code point breaks a line, as U+2028 does, or overrides the direction of the rest. */
static inline bool character_changes_layout(uint32_t character)
{
    return (character >= 0x2028 && character <= 0x202E) ||
           (character >= 0x2066 && character <= 0x2069);
}

/* Whether a code point is a C0 or C1 control character, or DEL. */
static inline bool character_is_control(uint32_t character)
{
    return character < 0x20 || (character >= 0x7F && character < 0xA0);
}

bool text_is_utf8(const void *text, size_t size);

/* Fails unless `name` is 1 to MAX_NAME_BYTES of UTF-8 with no control characters. `what` begins the
 * error: "a dataset's name". */
int text_check_name(const char *name, const char *what, struct muster_error *error);

/* Appends the text with control characters and bad UTF-8 as \xNN, and those that change
 * the layout as \uXXXX. After `limit` bytes of it, "..." stands for the rest. Escaping it again
 * changes nothing. */
void text_escape(struct buffer *out, const void *text, size_t size, size_t limit);

/* Writes a C string as text_escape does, with no allocation. If it does not fit `capacity`, which
 * is at least 4, it is cut between characters and ends in "...". */
void text_escape_to_fit(char *out, size_t capacity, const char *text);

/* Prints the formatted text as text_escape does, and then a newline. */
void text_print_line(FILE *stream, const char *format, ...) PRINTF_LIKE(2);

/* Appends the text as text_escape does, but with each backslash doubled, so that texts which differ
 * never look alike. */
void text_escape_reversibly(struct buffer *out, const void *text, size_t size);

/* Appends UTF-8 text with each NUL as the bytes C0 80, which UTF-8 never has, so that a C string
 * can hold it. */
void text_encode_nuls(struct buffer *out, const void *text, size_t size);

/* Appends the text that text_encode_nuls made the C string `encoded` from. */
void text_decode_nuls(struct buffer *out, const char *encoded);

/* Appends `count` ascending numbers as "1, 4-7, 9". They are the first of `total` numbers, and any
 * that are not shown, for that reason or for length, become "and N more". */
void text_list_numbers(struct buffer *out, const int64_t *numbers, size_t count, size_t total);

/* Writes a size for a person, as "512 B" or "1.5 GiB", and returns `out`. */
const char *describe_size(double bytes, char out[static 16]);

/* Finds the likeliest intended word: start from {.typed = ...} and offer each candidate. */
struct suggestion {
    const char *typed;
    const char *best; /* NULL while nothing is close */
    size_t distance;
};

/* Considers one candidate for a "did you mean" hint: records it as the suggestion's best if it
 * resembles the mistyped word, and more closely than the candidates before it. */
void suggestion_offer(struct suggestion *suggestion, const char *candidate);

/* The suffix for a noun that follows this count: "" or "s". */
static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

#endif
