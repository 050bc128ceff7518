/* A UCX worker, and the links that share it.
 *
 * On a NIC a UCX worker costs megabytes of pinned receive buffers, so each of the aggregator's
 * ingest threads has one for all of its links. The first link in the list drives it: that link's
 * descriptor is the UCX worker's, and its `progress` runs the callbacks of all the links. Each
 * other link has an eventfd, which those callbacks write to. */
#ifndef COMMON_TRANSPORT_UCX_SHARED_WORKER_H
#define COMMON_TRANSPORT_UCX_SHARED_WORKER_H

#include "common/transport/ucx/link.h"
#include "common/transport/ucx/setup.h"

/* Allocates `size` zeroed bytes that begin with a link, and puts the link on a UCX worker. On the
 * aggregator that is this thread's worker for the control connection's address, which is started if
 * there is none. A Muster worker's link gets one of its own. shared_worker_close_link undoes it
 * all. */
int shared_worker_new_link(size_t size, const struct ucx_link_role *role,
                           const struct link_params *params, const struct ucx_devices *devices,
                           struct ucx_link **out, struct muster_error *error);

/* On the aggregator: the port on which this link's UCX worker listens. */
uint16_t shared_worker_port(const struct ucx_link *ucx);

/* The transport's `probe`: fails in a child that was forked while its parent had a UCX link. */
int shared_worker_probe(struct muster_error *error);

/* The transport's `progress`: runs the UCX worker if this link drives it, and then handles the
 * link's own pieces. Fails if the link has recorded a failure. */
int shared_worker_progress_link(struct link *link, struct muster_error *error);

/* The transport's `forget`: closes a link's descriptors in a forked child, in which
 * shared_worker_probe then fails. */
void shared_worker_forget_link(struct link *link);

/* The transport's `close`: disconnects the link, which is freed once UCX has completed its
 * operations. The UCX worker and its ports go with its last link. */
void shared_worker_close_link(struct link *link);

#endif
