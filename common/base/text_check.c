/* It is apart from text.c, since errors are escaped by that. */
#include <string.h>

#include "common/base/limits.h"
#include "common/base/text.h"

int text_check_name(const char *name, const char *what, struct muster_error *error)
{
    if (!name || !*name)
        return FAIL(error, MUSTER_E_INVALID, "%s is empty", what);
    size_t size = strnlen(name, MAX_NAME_BYTES + 1);
    if (size > MAX_NAME_BYTES)
        return FAIL(error, MUSTER_E_LIMIT, "%s is longer than %d bytes; shorten it", what,
                    MAX_NAME_BYTES);
    for (size_t at = 0, step; at < size; at += step) {
        uint32_t character;
        step = text_decode(name + at, size - at, &character);
        if (character_is_malformed(character, step) || character_is_control(character))
            return FAIL(error, MUSTER_E_INVALID,
                        "%s must be UTF-8 with no control characters, but has byte 0x%02X after "
                        "\"%.*s\"",
                        what, (uint8_t)name[at], (int)at, name);
    }
    return 0;
}
