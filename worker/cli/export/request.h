/* What `muster export` was asked for. */
#ifndef WORKER_CLI_EXPORT_REQUEST_H
#define WORKER_CLI_EXPORT_REQUEST_H

#include "worker/cli/dataset_flags.h"
#include "worker/cli/login.h"
#include "worker/formats/writer.h"

struct export_format {
    const char *name; /* also its suffix */
    const char *other_suffix;
    bool is_text;
    const struct format *native; /* NULL if the Python package writes it */
};

/* Finds a format by its name or either suffix, in any case. Returns NULL if there is none. */
const struct export_format *export_format_find(const char *name);

struct export_request {
    struct login login;
    const char *dataset;
    struct dataset_choice choice;
    const char *columns; /* NULL for all */

    const char *path;
    const struct export_format *format;
    bool in_parts;
    struct file_limits limits;
    bool json;
};

/* Reads the command line of `muster export`. It prints the help and exits if that is asked for. */
int export_request_parse(char **argv, struct export_request *out, struct muster_error *error);

/* Lays out the columns that --columns names. */
int export_request_layout(const struct export_request *request,
                          const struct muster_summary *summary, struct layout *out,
                          struct muster_error *error);

#endif
