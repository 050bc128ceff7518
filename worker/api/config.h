/* A worker's settings: its options, then the environment, then the defaults. */
#ifndef WORKER_API_CONFIG_H
#define WORKER_API_CONFIG_H

#include <muster/worker.h>

#include "common/base/limits.h"
#include "common/net/sockets.h"
#include "worker/cuda/staging.h"

enum { MAX_TRANSPORTS = 7 };

struct config {
    struct muster_options options; /* every member filled in; the strings point below */
    char address[ADDRESS_TEXT_BYTES];
    char token[MAX_TOKEN_BYTES + 1];
    char launch[MAX_NAME_BYTES + 1];
    char host[MAX_NAME_BYTES + 1];
    const char *transports[MAX_TRANSPORTS + 1]; /* to try, ending in NULL */
    enum gpudirect gpudirect;
};

int config_load(struct config *config, const struct muster_options *given,
                struct muster_error *error);

/* Copies a struct that begins with its size, from a caller built against any version.
 * `out` is zeroed first, and `given` may be NULL. */
int copy_sized_struct(void *out, size_t size, const void *given, const char *name,
                      struct muster_error *error);

#endif
