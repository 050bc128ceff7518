/* Starting UCX with Muster's settings. The environment overrides most of them. */
#ifndef COMMON_TRANSPORT_UCX_CONTEXT_H
#define COMMON_TRANSPORT_UCX_CONTEXT_H

#include <ucp/api/ucp.h>

#include "common/transport/ucx/setup.h"

/* Whether Muster may raise the size of UCX's TCP segments: the environment sets neither size. */
bool context_may_enlarge_segments(void);

/* Makes a UCX context for active messages on those devices. Free it with ucp_cleanup. */
int context_open(const struct ucx_devices *devices, ucp_context_h *out, struct muster_error *error);

#define FAIL_UCX(error, status, what)                                                              \
    FAIL(error, MUSTER_E_UNSUPPORTED, "%s: %s; UCX_LOG_LEVEL=diag may say more", what,             \
         ucs_status_string(status))

#endif
