/* The RDMA ports between which a control connection's links can be made. */
#ifndef COMMON_TRANSPORT_LINK_PORTS_H
#define COMMON_TRANSPORT_LINK_PORTS_H

#include "common/transport/ports.h"

/* A transport's `list_ports`: this host's usable ports. Of a port's addresses it prefers the one
 * that the socket `control` has. */
static inline int ports_for_link(const struct rdma_settings *settings, int control,
                                 struct rdma_port *ports, size_t *count, struct muster_error *error)
{
    struct address own;
    bool is_known = socket_address(control, false, &own, NULL) == 0;
    return ports_usable("/sys", settings, is_known ? &own : NULL, ports, count, error);
}

#endif
