#include "common/transport/ucx/link.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

void ucx_worker_signal(struct ucx_worker *worker)
{
    if (!worker->signalled)
        ucp_worker_signal(worker->handle);
    worker->signalled = true;
}

void spoke_wake(struct spoke *spoke)
{
    if (spoke->closed)
        return;
    if (spoke->link.fd != spoke->wake_fd)
        ucx_worker_signal(spoke->worker);
    else if (!spoke->woken)
        spoke->woken = eventfd_write(spoke->wake_fd, 1) == 0;
}

int spoke_new(size_t size, const struct spoke_role *role, const struct link_terms *terms,
              struct spoke **out, struct muster_error *error)
{
    struct spoke *spoke = calloc(1, size);
    if (!spoke)
        return FAIL_MEMORY(error);
    int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    *spoke = (struct spoke){
        .link = {.fd = wake_fd, .events = POLLIN, .finished = terms->position},
        .role = role,
        .wake_fd = wake_fd,
        .ticket = terms->ticket,
    };
    int status = wake_fd < 0 ? FAIL_ERRNO(error, "cannot create an eventfd") : 0;
    if (status == 0)
        *out = spoke;
    else
        spoke_free(spoke);
    return status;
}

int spoke_register(struct spoke *spoke, void *memory, size_t *size, size_t min_size,
                   unsigned access, struct muster_error *error)
{
    ucp_mem_map_params_t parameters = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_PROT | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .address = memory,
        .length = *size,
        .prot = access,
        .memory_type = UCS_MEMORY_TYPE_HOST,
    };
    for (; parameters.length >= min_size; parameters.length /= 2) {
        ucp_mem_h registration;
        if (ucp_mem_map(spoke->worker->context, &parameters, &registration) == UCS_OK) {
            spoke->registration = registration;
            *size = parameters.length;
            return 0;
        }
    }
    return FAIL(error, MUSTER_E_UNSUPPORTED,
                "UCX cannot pin %zu bytes; raise the locked-memory limit (ulimit -l)", min_size);
}

void spoke_fail(struct spoke *spoke, int code, const char *reason)
{
    if (!spoke->failure.code)
        error_set(&spoke->failure, code, "the UCX link failed: %s", reason);
    spoke_wake(spoke);
}

static void on_peer_failure(void *spoke, ucp_ep_h endpoint, ucs_status_t status)
{
    (void)endpoint;
    spoke_fail(spoke, MUSTER_E_DISCONNECTED,
               status == UCS_ERR_UNREACHABLE
                   ? "the peer is unreachable; UCX_NET_DEVICES has to include the interface to it"
                   : ucs_status_string(status));
}

void spoke_connect(struct spoke *spoke, ucp_ep_params_t peer)
{
    peer.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    peer.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    peer.err_handler = (ucp_err_handler_t){on_peer_failure, spoke};
    ucp_ep_h endpoint;
    ucs_status_t status = ucp_ep_create(spoke->worker->handle, &peer, &endpoint);
    if (status == UCS_OK)
        spoke->endpoint = endpoint;
    else
        spoke_fail(spoke, MUSTER_E_DISCONNECTED, ucs_status_string(status));
    ucx_worker_signal(spoke->worker);
}

ucp_request_param_t operation_begin(struct operation *operation, struct spoke *spoke)
{
    *operation = (struct operation){spoke};
    spoke->operations++;
    return (ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FIELD_MEMH,
        .user_data = operation,
        .memory_type = UCS_MEMORY_TYPE_HOST,
        .memh = spoke->registration,
    };
}

/* UCX returns a request, whose callback will come, or else the outcome. */
void operation_started(struct operation *operation, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        operation_completed(NULL, UCS_PTR_STATUS(request), operation);
    ucx_worker_signal(operation->spoke->worker);
}

void operation_completed(void *request, ucs_status_t status, void *context)
{
    struct operation *operation = context;
    struct spoke *spoke = operation->spoke;
    if (request)
        ucp_request_free(request);
    spoke->operations--;
    operation->done = status == UCS_OK;
    if (operation->done)
        spoke_wake(spoke);
    else
        spoke_fail(spoke, MUSTER_E_DISCONNECTED, ucs_status_string(status));
}

static void on_endpoint_closed(void *request, ucs_status_t status, void *spoke)
{
    (void)status;
    ucp_request_free(request);
    ((struct spoke *)spoke)->operations--;
}

/* By force, since the peer may be gone, and whatever is in flight will be sent again. */
static void close_endpoint(struct spoke *spoke)
{
    const ucp_request_param_t parameters = {
        .op_attr_mask =
            UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        .flags = UCP_EP_CLOSE_FLAG_FORCE,
        .cb.send = on_endpoint_closed,
        .user_data = spoke,
    };
    ucs_status_ptr_t request = ucp_ep_close_nbx(spoke->endpoint, &parameters);
    spoke->operations += UCS_PTR_IS_PTR(request);
}

void spoke_disconnect(struct spoke *spoke)
{
    spoke->closed = true;
    if (spoke->role->release_pieces)
        spoke->role->release_pieces(spoke);
    if (spoke->endpoint)
        close_endpoint(spoke);
}

void spoke_free(struct spoke *spoke)
{
    if (spoke->registration)
        ucp_mem_unmap(spoke->worker->context, spoke->registration);
    if (spoke->window)
        munmap(spoke->window, spoke->window_size);
    if (spoke->wake_fd >= 0)
        close(spoke->wake_fd);
    free(spoke);
}
