/* A file or pipe that an export is being written to. */
#ifndef WORKER_FORMATS_OUTPUT_H
#define WORKER_FORMATS_OUTPUT_H

#include "common/base/error.h"

struct output {
    int descriptor;
    const char *name; /* for errors */
    bool can_seek;    /* true for a file that began empty */
    bool is_terminal; /* control characters are then written as \xNN */

    /* Called before each write, and when a signal interrupts one. If it fails, the export stops. */
    int (*on_progress)(const struct output *output, struct muster_error *error);
    void *context;

    int64_t rows; /* written so far */
    uint64_t bytes;
};

/* Appends the bytes to the output, calling its on_progress hook as it goes. For a terminal, control
 * characters are escaped, and the bytes must be whole UTF-8 characters. */
int output_write(struct output *output, const void *bytes, size_t size, struct muster_error *error);

/* Writes all of the bytes at `offset`, adds them to output->bytes, and calls the on_progress hook
 * as it goes. Unless the output can seek, `offset` must be where the last write ended. */
int output_write_at(struct output *output, uint64_t offset, const void *bytes, size_t size,
                    struct muster_error *error);

#endif
