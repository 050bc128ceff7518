/* Connects an endpoint by rdma_cm, which is iWARP's only way. It follows the IP addresses of the
 * control connection, so the routing table chooses the ports. */
#ifndef COMMON_TRANSPORT_VERBS_CM_H
#define COMMON_TRANSPORT_VERBS_CM_H

#include "common/transport/verbs/endpoint.h"

/* The size of the aggregator's offer, which is the port that it listens on. */
enum { CM_OFFER_BYTES = sizeof(uint16_t) };

/* Whether the parameters of this side call for rdma_cm. */
bool cm_is_wanted(const struct link_params *params);

/* Gives the endpoint its `cm`. */
int cm_open(struct endpoint *endpoint, const struct rdma_settings *settings,
            struct muster_error *error);

/* On the aggregator: listens for the worker that has the endpoint's ticket, and sets the offer. The
 * role's `on_connected` is not called, since the worker speaks first. */
int cm_listen(struct endpoint *endpoint, int control, struct muster_error *error);

/* On the worker: starts to connect to the offer. The role's `on_connected` follows. */
int cm_connect(struct endpoint *endpoint, const struct link_params *params,
               struct muster_error *error);

/* Handles the pending events. Fails if the connection has broken. */
int cm_progress(struct endpoint *endpoint, struct muster_error *error);

/* In a forked child: closes the descriptor. */
void cm_forget(const struct cm *cm);

/* Disconnects, releases the endpoint's queues, and frees its `cm`. */
void cm_close(struct endpoint *endpoint);

#endif
