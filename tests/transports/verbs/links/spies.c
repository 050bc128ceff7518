#include "tests/transports/verbs/links/spies.h"

#include <dlfcn.h>
#include <errno.h>
#include <rdma/rdma_cma.h>

#define EXPORTED __attribute__((visibility("default")))
#define REAL(name) ((__typeof__(name) *)find_real(#name))

typedef void any_function(void);

/* Looks in librdmacm, and so in libibverbs too. */
static any_function *find_real(const char *name)
{
    any_function *function;
    *(void **)&function = dlsym(dlopen("librdmacm.so.1", RTLD_NOW), name);
    return function;
}

struct spies spies;

EXPORTED struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    return spies.newest_queue_pair = REAL(ibv_create_qp)(pd, qp_init_attr);
}

EXPORTED struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
                                         uint64_t iova, unsigned access)
{
    if (access & IBV_ACCESS_RELAXED_ORDERING)
        spies.relaxed_bytes += length;
    return REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
}

#ifdef HAVE_IBV_IS_FORK_INITIALIZED
EXPORTED enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return spies.is_old_kernel ? IBV_FORK_DISABLED : REAL(ibv_is_fork_initialized)();
}
#endif

EXPORTED int ibv_fork_init(void)
{
    spies.fork_inits += !spies.newest_queue_pair;
    return REAL(ibv_fork_init)();
}

EXPORTED int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
    spies.cm_connects++;
    return REAL(rdma_connect)(id, conn_param);
}

/* A route that has been resolved is shown as timed out, until the timeouts are used up. The kernel
 * resolves a route only once, so from then on its answers are made here. */
static struct rdma_cm_event made_event;
static bool is_resolved, is_asked_again;

EXPORTED int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
    is_asked_again = is_resolved;
    return is_resolved ? 0 : REAL(rdma_resolve_route)(id, timeout_ms);
}

EXPORTED int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
    if (!is_asked_again) {
        int status = REAL(rdma_get_cm_event)(channel, event);
        if (status != 0 || (*event)->event != RDMA_CM_EVENT_ROUTE_RESOLVED || !spies.route_timeouts)
            return status;
        REAL(rdma_ack_cm_event)(*event);
    }
    is_asked_again = false;
    is_resolved = spies.route_timeouts > 0;
    made_event = (struct rdma_cm_event){.event = RDMA_CM_EVENT_ROUTE_RESOLVED};
    if (spies.route_timeouts > 0) {
        spies.route_timeouts--;
        made_event =
            (struct rdma_cm_event){.event = RDMA_CM_EVENT_ROUTE_ERROR, .status = -ETIMEDOUT};
    }
    *event = &made_event;
    return 0;
}

EXPORTED int rdma_ack_cm_event(struct rdma_cm_event *event)
{
    return event == &made_event ? 0 : REAL(rdma_ack_cm_event)(event);
}
