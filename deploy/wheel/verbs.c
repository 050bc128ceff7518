/* What a wheel's verbs module takes from the host's rdma-core. */
#include <errno.h>
#include <stdint.h>

#include "deploy/wheel/host_library.h"

#define RELAXED_ORDERING (1U << 20) /* IBV_ACCESS_RELAXED_ORDERING */

#define VERBS_FUNCTIONS(X)                                                                         \
    X(ibv_ack_async_event)                                                                         \
    X(ibv_ack_cq_events)                                                                           \
    X(ibv_alloc_pd)                                                                                \
    X(ibv_create_comp_channel)                                                                     \
    X(ibv_create_cq)                                                                               \
    X(ibv_create_qp)                                                                               \
    X(ibv_dealloc_pd)                                                                              \
    X(ibv_dereg_mr)                                                                                \
    X(ibv_destroy_comp_channel)                                                                    \
    X(ibv_destroy_cq)                                                                              \
    X(ibv_destroy_qp)                                                                              \
    X(ibv_fork_init)                                                                               \
    X(ibv_free_device_list)                                                                        \
    X(ibv_get_async_event)                                                                         \
    X(ibv_get_cq_event)                                                                            \
    X(ibv_get_device_list)                                                                         \
    X(ibv_get_device_name)                                                                         \
    X(ibv_is_fork_initialized)                                                                     \
    X(ibv_modify_qp)                                                                               \
    X(ibv_open_device)                                                                             \
    X(ibv_query_gid)                                                                               \
    X(ibv_query_pkey)                                                                              \
    X(ibv_query_port)                                                                              \
    X(ibv_reg_dmabuf_mr)                                                                           \
    X(ibv_reg_mr)                                                                                  \
    X(ibv_reg_mr_iova2)                                                                            \
    X(ibv_wc_status_str)

#define CM_FUNCTIONS(X)                                                                            \
    X(rdma_accept)                                                                                 \
    X(rdma_ack_cm_event)                                                                           \
    X(rdma_bind_addr)                                                                              \
    X(rdma_connect)                                                                                \
    X(rdma_create_event_channel)                                                                   \
    X(rdma_create_id)                                                                              \
    X(rdma_create_qp)                                                                              \
    X(rdma_destroy_event_channel)                                                                  \
    X(rdma_destroy_id)                                                                             \
    X(rdma_destroy_qp)                                                                             \
    X(rdma_disconnect)                                                                             \
    X(rdma_event_str)                                                                              \
    X(rdma_get_cm_event)                                                                           \
    X(rdma_get_src_port)                                                                           \
    X(rdma_listen)                                                                                 \
    X(rdma_reject)                                                                                 \
    X(rdma_resolve_addr)                                                                           \
    X(rdma_resolve_route)                                                                          \
    X(rdma_set_option)

VERBS_FUNCTIONS(DEFINE_IMPORT)
CM_FUNCTIONS(DEFINE_IMPORT)

/* For ibv_reg_dmabuf_mr, which came with rdma-core 34, and for rdma_cm's first call. */
static void *refuse(void)
{
    errno = EOPNOTSUPP;
    return NULL;
}

/* For ibv_is_fork_initialized, which came with rdma-core 35. */
static int say_that_forks_are_unprepared(void)
{
    return 0; /* IBV_FORK_DISABLED */
}

/* For ibv_reg_mr_iova2, which came with rdma-core 28 and relaxed ordering. */
static void *register_in_strict_order(void *domain, void *memory, size_t size, uint64_t address,
                                      unsigned access)
{
    (void)address; /* it is that of the memory */
    void *(*reg_mr)(void *, void *, size_t, int);
    *(void **)&reg_mr = address_of_ibv_reg_mr;
    return reg_mr(domain, memory, size, (int)(access & ~RELAXED_ORDERING));
}

__attribute__((constructor)) static void open_rdma_core(void)
{
    static const struct import verbs[] = {VERBS_FUNCTIONS(LIST_IMPORT)};
    static const struct import cm[] = {CM_FUNCTIONS(LIST_IMPORT)};
    address_of_ibv_reg_dmabuf_mr = refuse;
    address_of_ibv_is_fork_initialized = say_that_forks_are_unprepared;
    address_of_ibv_reg_mr_iova2 = register_in_strict_order;
    host_library_open("libibverbs.so.1", verbs, sizeof verbs / sizeof *verbs);
    if (*muster_load_failure)
        return;
    /* Only iWARP and MUSTER_RDMA_CM need this one. */
    host_library_open("librdmacm.so.1", cm, sizeof cm / sizeof *cm);
    if (*muster_load_failure)
        address_of_rdma_create_event_channel = refuse;
    *muster_load_failure = '\0';
}
