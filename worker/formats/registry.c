#include "worker/formats/registry.h"

#include <strings.h>

const struct file_format file_formats[] = {
    {"parquet", NULL, false, NULL},
    {"arrow", "feather", false, NULL},
    {"jsonl", "ndjson", true, &format_json_lines},
    {"csv", NULL, true, &format_csv},
    {"safetensors", NULL, false, &format_safetensors},
    {NULL},
};

const struct file_format *file_format_find(const char *name)
{
    for (const struct file_format *format = file_formats; format->name; format++)
        if (strcasecmp(name, format->name) == 0 ||
            (format->other_suffix && strcasecmp(name, format->other_suffix) == 0))
            return format;
    return NULL;
}

const struct format *file_format_writer(const struct file_format *format, bool guards_formulas)
{
    return format->native == &format_csv && !guards_formulas ? &format_unguarded_csv
                                                             : format->native;
}
