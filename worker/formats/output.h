/* One file that is being written, or a pipe. */
#ifndef WORKER_FORMATS_OUTPUT_H
#define WORKER_FORMATS_OUTPUT_H

#include "common/base/error.h"

struct output {
    int descriptor;
    const char *name; /* for errors */
    bool can_seek;    /* it is a file that began empty */
    bool is_terminal; /* so control characters are shown and not sent */

    /* Called before each write, and when a signal cuts one short. A failure ends the work. */
    int (*check_in)(const struct output *output, struct muster_error *error);
    void *context;

    int64_t rows; /* so far */
    uint64_t bytes;
};

/* A terminal must be given whole characters. */
int output_write(struct output *output, const void *bytes, size_t size, struct muster_error *error);

/* Unless it can seek, `offset` must be where the last write ended. */
int output_write_at(struct output *output, uint64_t offset, const void *bytes, size_t size,
                    struct muster_error *error);

#endif
