/* What a wheel's verbs module takes from the host's rdma-core. */
#include <errno.h>

#include "deploy/wheel/host_library.h"

#define FUNCTIONS(X)                                                                               \
    X(ibv_ack_cq_events)                                                                           \
    X(ibv_alloc_pd)                                                                                \
    X(ibv_create_comp_channel)                                                                     \
    X(ibv_create_cq)                                                                               \
    X(ibv_dealloc_pd)                                                                              \
    X(ibv_dereg_mr)                                                                                \
    X(ibv_destroy_comp_channel)                                                                    \
    X(ibv_destroy_cq)                                                                              \
    X(ibv_free_device_list)                                                                        \
    X(ibv_get_cq_event)                                                                            \
    X(ibv_get_device_list)                                                                         \
    X(ibv_get_device_name)                                                                         \
    X(ibv_reg_dmabuf_mr)                                                                           \
    X(ibv_reg_mr)                                                                                  \
    X(ibv_wc_status_str)                                                                           \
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

FUNCTIONS(DEFINE_IMPORT)

/* For ibv_reg_dmabuf_mr, which came with rdma-core 34. */
static void *refuse_dma_buf(void)
{
    errno = EOPNOTSUPP;
    return NULL;
}

__attribute__((constructor)) static void open_rdma_core(void)
{
    static const struct import imports[] = {FUNCTIONS(LIST_IMPORT)};
    address_of_ibv_reg_dmabuf_mr = refuse_dma_buf;
    host_library_open("librdmacm.so.1", imports, sizeof imports / sizeof *imports);
}
