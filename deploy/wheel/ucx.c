/* What a wheel's ucx module takes from the host's UCX. */
#include <stdio.h>
#include <ucp/api/ucp.h>

#include "deploy/wheel/host_library.h"

#define FUNCTIONS(X)                                                                               \
    X(ucp_am_data_release)                                                                         \
    X(ucp_am_recv_data_nbx)                                                                        \
    X(ucp_am_send_nbx)                                                                             \
    X(ucp_cleanup)                                                                                 \
    X(ucp_config_modify)                                                                           \
    X(ucp_config_read)                                                                             \
    X(ucp_config_release)                                                                          \
    X(ucp_conn_request_query)                                                                      \
    X(ucp_ep_close_nbx)                                                                            \
    X(ucp_ep_create)                                                                               \
    X(ucp_get_version)                                                                             \
    X(ucp_init_version)                                                                            \
    X(ucp_listener_create)                                                                         \
    X(ucp_listener_destroy)                                                                        \
    X(ucp_listener_query)                                                                          \
    X(ucp_listener_reject)                                                                         \
    X(ucp_mem_map)                                                                                 \
    X(ucp_mem_unmap)                                                                               \
    X(ucp_request_free)                                                                            \
    X(ucp_worker_arm)                                                                              \
    X(ucp_worker_create)                                                                           \
    X(ucp_worker_destroy)                                                                          \
    X(ucp_worker_get_efd)                                                                          \
    X(ucp_worker_progress)                                                                         \
    X(ucp_worker_query)                                                                            \
    X(ucp_worker_release_address)                                                                  \
    X(ucp_worker_set_am_recv_handler)                                                              \
    X(ucp_worker_signal)                                                                           \
    X(ucs_async_remove_handler)                                                                    \
    X(ucs_async_set_event_handler)                                                                 \
    X(ucs_status_string)

FUNCTIONS(DEFINE_IMPORT)

__attribute__((constructor)) static void open_ucx(void)
{
    static const struct import imports[] = {FUNCTIONS(LIST_IMPORT)};
    host_library_open("libucp.so.0", imports, sizeof imports / sizeof *imports);
    if (muster_load_failure[0])
        return;
    /* A UCX older than the headers has all those functions, and would only log a warning. */
    unsigned major, minor, release;
    ucp_get_version(&major, &minor, &release);
    if (UCP_VERSION(major, minor) < UCP_API_VERSION)
        snprintf(muster_load_failure, sizeof muster_load_failure, "libucp.so.0 is of UCX %u.%u.%u",
                 major, minor, release);
}
