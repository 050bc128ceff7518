#include <string.h>

#include "worker/formats/writer.h"

const struct format *format_find(const char *name)
{
    const struct format *const formats[] = {&format_json_lines, &format_csv, &format_safetensors};
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (strcmp(formats[i]->name, name) == 0)
            return formats[i];
    return NULL;
}
