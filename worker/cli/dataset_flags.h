/* The flags by which several commands choose a dataset, and wait for its result. */
#ifndef WORKER_CLI_DATASET_FLAGS_H
#define WORKER_CLI_DATASET_FLAGS_H

#include "common/base/flags.h"

/* The values as they were typed, or NULL for a flag that was not given. */
struct dataset_flags {
    const char *step;
    const char *generation;
    const char *timeout;
    const char *partial;
};

/* The same, as muster_attach, muster_remove and muster_wait take them. */
struct dataset_choice {
    int64_t step;       /* -1 if none was given */
    int64_t generation; /* 0 if none was given */
    int64_t timeout_ms; /* by default 0 with `partial`, and else MUSTER_DEFAULT_TIMEOUT */
    bool partial;
};

/* Converts the text of --step, --generation, --timeout and --partial to values in `out`, with
 * defaults for those not given. Fails for a value that is malformed or out of range. */
int dataset_flags_parse(const struct dataset_flags *flags, struct dataset_choice *out,
                        struct muster_error *error);

#endif
