#include "worker/cli/print_json.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"

bool print_json(const json_t *document, size_t flags)
{
    char *text = json_dumps(document, flags);
    if (!text)
        return false;
    for (size_t at = 0, size = strlen(text), step; at < size; at += step) {
        uint32_t character;
        step = text_decode(text + at, size - at, &character);
        if (character_is_control(character) || character_changes_layout(character))
            printf("\\u%04X", character);
        else
            fwrite(text + at, 1, step, stdout);
    }
    free(text);
    return putchar('\n') != EOF && fflush(stdout) == 0 && !ferror(stdout);
}
