/* The file formats that `muster export` and the Python package write. */
#ifndef WORKER_FORMATS_REGISTRY_H
#define WORKER_FORMATS_REGISTRY_H

#include "worker/formats/writer.h"

struct file_format {
    const char *name;         /* also its suffix */
    const char *other_suffix; /* or NULL */
    bool is_text;
    const struct format *native; /* NULL if the Python package writes it, with pyarrow */
};

/* Ends with an entry whose name is NULL. */
extern const struct file_format file_formats[];

/* Finds a file format by its name or a file suffix without the dot, such as "jsonl" or "ndjson",
 * ignoring case. Returns NULL if there is none. */
const struct file_format *file_format_find(const char *name);

/* The writer of a format, or NULL if pyarrow writes it. Without `guards_formulas`, that of CSV
 * leaves text as it is, as the others always do. */
const struct format *file_format_writer(const struct file_format *format, bool guards_formulas);

#endif
