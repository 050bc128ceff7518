/* What `muster export` was asked for. */
#ifndef WORKER_CLI_EXPORT_REQUEST_H
#define WORKER_CLI_EXPORT_REQUEST_H

#include "worker/cli/dataset_flags.h"
#include "worker/cli/login.h"
#include "worker/formats/registry.h"

struct export_request {
    struct login login;
    const char *dataset;
    struct dataset_choice choice;
    const char *columns; /* NULL for all */

    const char *path;
    const struct file_format *format;
    bool in_parts;
    struct file_limits limits;
    bool guards_formulas;
    bool json;
};

/* Reads the command line of `muster export`. It prints the help and exits if that is asked for. */
int export_request_parse(char **argv, struct export_request *out, struct muster_error *error);

/* Lists in `out`, for the caller to free, the columns to export: those that --columns names, in
 * that order, or else all of the result's. Fails for a name that the result does not have. */
int export_request_layout(const struct export_request *request,
                          const struct muster_summary *summary, struct layout *out,
                          struct muster_error *error);

#endif
