/* Text as a quoted JSON string. */
#ifndef COMMON_BASE_JSON_STRING_H
#define COMMON_BASE_JSON_STRING_H

#include "common/base/buffer.h"

enum json_escaping {
    /* Escapes only what JSON requires, with short forms such as \n. The text must be UTF-8. */
    JSON_ESCAPE_REQUIRED,
    /* Also escapes DEL, C1 controls, line separators and overrides of direction, so that the string
     * is safe in a terminal and in JavaScript. Controls are always \uXXXX, and a byte that is not
     * UTF-8 is \ufffd. */
    JSON_ESCAPE_UNPRINTABLE,
};

/* Appends the text to `out` as a quoted JSON string. `escaping` says whether to escape only what
 * JSON requires, or every unprintable character too. */
void json_put_string(struct buffer *out, const void *text, size_t size,
                     enum json_escaping escaping);

#endif
