/* Parquet and Arrow, which a child process encodes with pyarrow: muster/_cli/export.py.
 * It reads the rows as a client of its own, and sends back the bytes of each file in turn. */
#ifndef WORKER_CLI_EXPORT_PYTHON_H
#define WORKER_CLI_EXPORT_PYTHON_H

#include <sys/types.h>

#include "worker/cli/export/request.h"

struct python_child {
    const char *program;
    const char *format;
    pid_t pid; /* 0 if there is none */
    int socket;
};

/* Starts the Python child process that will encode `format`, "parquet" or "arrow", and waits until
 * it has found Muster's package and pyarrow. If it cannot, the error says how to install them. */
int python_start(struct python_child *python, const char *format, struct muster_error *error);

/* Tells the Python child where to log in and what to export, and waits for its answer: the row
 * count, which goes in `*out_rows`. The child counts anew, since a partial result may have
 * grown. */
int python_send_request(struct python_child *python, const struct export_request *request,
                        const struct layout *layout, int64_t *out_rows, struct muster_error *error);

/* Receives the next Parquet or Arrow file from the Python child that encodes it, writes it to the
 * output, and adds its rows to output->rows. */
int python_write_file(struct python_child *python, struct output *output,
                      struct muster_error *error);

/* Disconnects from the Python child and reaps it, killing it if it has not exited within 5 seconds.
 * Does nothing if it was never started. */
void python_stop(struct python_child *python);

#endif
