/* What the two ends of a link have in common: an endpoint, registered memory and operations. */
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/transport/ucx/shared_worker.h"

int spoke_new(size_t size, const struct spoke_role *role, const struct link_terms *terms,
              const struct ucx_devices *devices, struct spoke **out, struct muster_error *error)
{
    struct spoke *spoke = calloc(1, size);
    if (!spoke)
        return FAIL_MEMORY(error);
    int doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    *spoke = (struct spoke){
        .link = {&muster_transport, .fd = doorbell, .events = POLLIN, .finished = terms->position},
        .role = role,
        .doorbell = doorbell,
        .ticket = terms->ticket,
    };
    int status = doorbell < 0 ? FAIL_ERRNO(error, "cannot create an eventfd")
                              : hub_join(spoke, terms->control, devices, error);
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
        if (ucp_mem_map(hub_context(spoke->hub), &parameters, &registration) == UCS_OK) {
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
    hub_wake(spoke);
}

static void on_peer_failure(void *spoke, ucp_ep_h endpoint, ucs_status_t status)
{
    (void)endpoint;
    spoke_fail(spoke, MUSTER_E_DISCONNECTED,
               status == UCS_ERR_UNREACHABLE
                   ? "the peer is unreachable; UCX_NET_DEVICES has to include the interface to it"
                   : ucs_status_string(status));
}

void spoke_connect(struct spoke *spoke, ucp_ep_params_t whom)
{
    whom.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    whom.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    whom.err_handler = (ucp_err_handler_t){on_peer_failure, spoke};
    ucp_ep_h endpoint;
    ucs_status_t status = ucp_ep_create(hub_worker(spoke->hub), &whom, &endpoint);
    if (status == UCS_OK)
        spoke->endpoint = endpoint;
    else
        spoke_fail(spoke, MUSTER_E_DISCONNECTED, ucs_status_string(status));
    hub_stir(spoke->hub);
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
    hub_stir(operation->spoke->hub);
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
        hub_wake(spoke);
    else
        spoke_fail(spoke, MUSTER_E_DISCONNECTED, ucs_status_string(status));
}

int spoke_progress(struct link *link, struct muster_error *error)
{
    struct spoke *spoke = spoke_of(link);
    eventfd_t rings;
    if (spoke->rung)
        eventfd_read(spoke->doorbell, &rings);
    spoke->rung = false;
    hub_drive(spoke);
    spoke->role->advance(spoke);
    return error_copy(error, &spoke->failure);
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

/* A worker's hub is its own and goes with the link, so the ring is left alone from here on. A
 * window may outlast its link by a few rounds, but nothing reads it. */
void spoke_close(struct link *link)
{
    struct spoke *spoke = spoke_of(link);
    spoke->closed = true;
    if (spoke->role->let_go)
        spoke->role->let_go(spoke);
    if (spoke->endpoint)
        close_endpoint(spoke);
    hub_leave(spoke);
}

void spoke_free(struct spoke *spoke)
{
    if (spoke->registration)
        ucp_mem_unmap(hub_context(spoke->hub), spoke->registration);
    if (spoke->window)
        munmap(spoke->window, spoke->window_size);
    if (spoke->doorbell >= 0)
        close(spoke->doorbell);
    free(spoke);
}
