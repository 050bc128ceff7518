/* A worker's settings: its options, then the environment, then the defaults. */
#ifndef WORKER_API_CONFIG_H
#define WORKER_API_CONFIG_H

#include <muster/worker.h>

#include "common/base/launcher.h"
#include "common/base/limits.h"
#include "common/net/sockets.h"
#include "common/transport/rdma_settings.h"
#include "common/transport/set.h"
#include "common/wire/protocol.h"
#include "worker/cuda/staging.h"

struct config {
    struct muster_options options; /* with the defaults filled in; its strings are NULL */
    char address[ADDRESS_TEXT_BYTES];
    char token[MAX_TOKEN_BYTES + 1];
    char launch[MAX_NAME_BYTES + 1]; /* its name or identity, or "" */
    enum launch_kind launch_kind;
    bool launcher_restarts;
    enum starter starter;
    bool reports_success; /* as in struct hello */
    char host[MAX_NAME_BYTES + 1];
    const char *transports[TRANSPORT_COUNT + 1]; /* to try, ending in NULL */
    enum gpudirect gpudirect;
    struct rdma_settings rdma;
};

/* Fills in `config` from the caller's options, which may be NULL, the environment and the defaults,
 * and checks it. */
int config_load(struct config *config, const struct muster_options *given,
                struct muster_error *error);

/* Copies the options struct `given`, which begins with its struct_size and may come from a caller
 * built against any release, to the `size` bytes at `out`. Members that the caller lacks become
 * zero, as all do if `given` is NULL. Fails for a bad struct_size, or if a member that this release
 * lacks is not zero. `name` is the struct's, for messages. */
int copy_sized_struct(void *out, size_t size, const void *given, const char *name,
                      struct muster_error *error);

#endif
