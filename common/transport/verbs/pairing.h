/* Connects an endpoint over a given pair of InfiniBand or RoCE ports, by addresses that cross the
 * control connection. It needs no IP address on InfiniBand, and no word from the subnet manager. */
#ifndef COMMON_TRANSPORT_VERBS_PAIRING_H
#define COMMON_TRANSPORT_VERBS_PAIRING_H

#include "common/transport/verbs/endpoint.h"

/* Makes the endpoint's queue pair on the port, and its address in `own`. */
int pairing_open(struct endpoint *endpoint, const struct rdma_port *port,
                 const struct rdma_settings *settings, struct muster_error *error);

/* Starts to connect to the peer's address, which it checks. The role's `on_connected` follows. It
 * may change the partition in the endpoint's own address. */
int pairing_connect(struct endpoint *endpoint, const void *address, size_t size,
                    struct muster_error *error);

#endif
