/* The transports that need more than libc are modules, so that one build runs everywhere. This
 * loads them, and says what to install when it cannot. */
#ifndef COMMON_TRANSPORT_MODULES_H
#define COMMON_TRANSPORT_MODULES_H

#include "common/transport/transport.h"

/* Loads the module of "verbs" or "ucx", without asking whether there is a device for it. A module
 * is never unloaded, so a second load is only a lookup. A failure says whether the module was not
 * built or lacks a library, and sets `cure` to what the user should install. */
int module_load(const char *name, const struct transport **out, const char **cure,
                struct muster_error *error);

/* Fails, with the cause and the cure, if this process could use an RDMA port but for a module that
 * was not built. Only the transports in the set `allowed` count. A host that lacks a module's
 * library is no fault of the build, and passes. It loads nothing. */
int module_check_for_rdma(uint32_t allowed, struct muster_error *error);

#endif
