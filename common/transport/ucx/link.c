#include "common/transport/ucx/link.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "common/transport/ucx/polling.h"

/* The timer is not readable until the delay, which is positive and under a second, has passed. */
static void set_timer(int timer, int64_t delay_ns)
{
    timerfd_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = delay_ns}, NULL);
}

void ucx_worker_signal(struct ucx_worker *worker)
{
    worker->active_at = clock_ns();
    if (worker->signalled)
        return;
    worker->signalled = true;
    if (worker->polled)
        set_timer(worker->fd, 1);
    else
        ucp_worker_signal(worker->handle);
}

void ucx_worker_poll_later(struct ucx_worker *worker, bool expects_event)
{
    set_timer(worker->fd, poll_delay_ns(expects_event, clock_ns() - worker->active_at));
}

void ucx_link_wake(struct ucx_link *ucx)
{
    if (ucx->closed)
        return;
    if (ucx->link.fd != ucx->wake_fd)
        ucx_worker_signal(ucx->worker);
    else if (!ucx->woken)
        ucx->woken = eventfd_write(ucx->wake_fd, 1) == 0;
}

int ucx_link_new(size_t size, const struct ucx_link_role *role, const struct link_params *params,
                 struct ucx_link **out, struct muster_error *error)
{
    struct ucx_link *ucx = calloc(1, size);
    if (!ucx)
        return FAIL_MEMORY(error);
    int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    *ucx = (struct ucx_link){
        .link = {.fd = wake_fd, .events = POLLIN, .finished = params->position},
        .role = role,
        .wake_fd = wake_fd,
        .ticket = params->ticket,
    };
    int status = wake_fd < 0 ? FAIL_ERRNO(error, "cannot create an eventfd") : 0;
    if (status == 0)
        *out = ucx;
    else
        ucx_link_free(ucx);
    return status;
}

int ucx_link_register(struct ucx_link *ucx, void *memory, size_t *size, size_t min_size,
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
        if (ucp_mem_map(ucx->worker->context, &parameters, &registration) == UCS_OK) {
            ucx->registration = registration;
            *size = parameters.length;
            return 0;
        }
    }
    return FAIL(error, MUSTER_E_UNSUPPORTED,
                "UCX cannot pin %zu bytes; raise the locked-memory limit (ulimit -l)", min_size);
}

void ucx_link_fail(struct ucx_link *ucx, int code, const char *reason)
{
    if (!ucx->failure.code)
        error_set(&ucx->failure, code, "the UCX link failed: %s", reason);
    ucx_link_wake(ucx);
}

/* UCX's error callback for an endpoint: fails the link. */
static void on_peer_failure(void *ucx, ucp_ep_h endpoint, ucs_status_t status)
{
    (void)endpoint;
    ((struct ucx_link *)ucx)->worker->closes_sockets = true;
    ucx_link_fail(ucx, MUSTER_E_DISCONNECTED,
                  status == UCS_ERR_UNREACHABLE
                      ? "the peer is unreachable; UCX_NET_DEVICES has to include the device to it"
                      : ucs_status_string(status));
}

void ucx_link_connect(struct ucx_link *ucx, ucp_ep_params_t peer)
{
    peer.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    peer.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    peer.err_handler = (ucp_err_handler_t){on_peer_failure, ucx};
    ucp_ep_h endpoint;
    ucs_status_t status = ucp_ep_create(ucx->worker->handle, &peer, &endpoint);
    if (status == UCS_OK)
        ucx->endpoint = endpoint;
    else
        ucx_link_fail(ucx, MUSTER_E_DISCONNECTED, ucs_status_string(status));
    ucx_worker_signal(ucx->worker);
}

ucp_request_param_t operation_begin(struct operation *operation, struct ucx_link *ucx)
{
    *operation = (struct operation){ucx};
    ucx->operations++;
    return (ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FIELD_MEMH,
        .user_data = operation,
        .memory_type = UCS_MEMORY_TYPE_HOST,
        .memh = ucx->registration,
    };
}

/* UCX returns a request, whose callback will come, or else the outcome. */
void operation_started(struct operation *operation, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        operation_completed(NULL, UCS_PTR_STATUS(request), operation);
    ucx_worker_signal(operation->ucx->worker);
}

void operation_completed(void *request, ucs_status_t status, void *context)
{
    struct operation *operation = context;
    struct ucx_link *ucx = operation->ucx;
    if (request)
        ucp_request_free(request);
    ucx->operations--;
    operation->done = status == UCS_OK;
    if (operation->done)
        ucx_link_wake(ucx);
    else
        ucx_link_fail(ucx, MUSTER_E_DISCONNECTED, ucs_status_string(status));
}

/* UCX's callback for an endpoint that has finished closing: frees the request, and lowers the count
 * of pending operations of the link `ucx`. */
static void on_endpoint_closed(void *request, ucs_status_t status, void *ucx)
{
    (void)status;
    ucp_request_free(request);
    ((struct ucx_link *)ucx)->operations--;
}

/* Starts to close the link's UCX endpoint, and counts that as a pending operation until it ends.
 * There is no flush, since the peer may be gone, and whatever is in flight will be sent again. */
static void close_endpoint(struct ucx_link *ucx)
{
    const ucp_request_param_t parameters = {
        .op_attr_mask =
            UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        .flags = UCP_EP_CLOSE_FLAG_FORCE,
        .cb.send = on_endpoint_closed,
        .user_data = ucx,
    };
    ucs_status_ptr_t request = ucp_ep_close_nbx(ucx->endpoint, &parameters);
    ucx->operations += UCS_PTR_IS_PTR(request);
    ucx->worker->closes_sockets = true;
}

void ucx_link_disconnect(struct ucx_link *ucx)
{
    ucx->closed = true;
    if (ucx->role->release_pieces)
        ucx->role->release_pieces(ucx);
    if (ucx->endpoint)
        close_endpoint(ucx);
}

void ucx_link_free(struct ucx_link *ucx)
{
    if (ucx->registration)
        ucp_mem_unmap(ucx->worker->context, ucx->registration);
    if (ucx->window)
        munmap(ucx->window, ucx->window_size);
    if (ucx->wake_fd >= 0)
        close(ucx->wake_fd);
    free(ucx);
}
