/* Parquet and Arrow, which a child process encodes with pyarrow: muster/_cli/export.py.
 * It reads the rows as a client of its own, and sends back the bytes of each file in turn. */
#ifndef WORKER_CLI_EXPORT_PYTHON_H
#define WORKER_CLI_EXPORT_PYTHON_H

#include <sys/types.h>

#include "worker/cli/export/request.h"

struct python {
    const char *program;
    const char *format;
    pid_t pid; /* 0 if there is none */
    int socket;
};

/* Waits until the child has found the package and pyarrow, or says how to get them. */
int python_start(struct python *python, const char *format, struct muster_error *error);

/* Says what to write. The rows of a partial result may have grown, so it counts them again. */
int python_order(struct python *python, const struct export_request *request,
                 const struct layout *layout, int64_t *out_rows, struct muster_error *error);

/* As writer_write_file, with the request's limits. */
int python_write_file(struct python *python, struct output *output, struct muster_error *error);

void python_stop(struct python *python);

#endif
