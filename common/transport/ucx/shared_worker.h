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

/* Allocates a zeroed struct of `size` bytes whose first member is a ucx_link with the callbacks in
 * `role`, and puts that link on a UCX worker. The aggregator's links share one for each thread and
 * local address. A sending link gets one of its own. shared_worker_close_link undoes it all. */
int shared_worker_new_link(size_t size, const struct ucx_link_role *role,
                           const struct link_params *params, const struct ucx_devices *devices,
                           struct ucx_link **out, struct muster_error *error);

/* On the aggregator: the port on which this link's UCX worker listens, or 0 over RDMA. */
uint16_t shared_worker_port(const struct ucx_link *ucx);

/* Copies the UCX address of this link's UCX worker to `out`, and sets `*size`. Fails if it is
 * longer than `capacity`. */
int shared_worker_address(const struct ucx_link *ucx, void *out, size_t capacity, size_t *size,
                          struct muster_error *error);

/* Fails if this process cannot use UCX because it was forked while its parent had a UCX
 * connection. */
int shared_worker_probe(struct muster_error *error);

/* Advances a link's transfers without blocking. The first of the links that share a UCX worker also
 * progresses that worker for all of them. Fails if the link has recorded an error. */
int shared_worker_progress_link(struct link *link, struct muster_error *error);

/* In a forked child: closes the descriptors of an inherited link, and marks UCX as unusable in this
 * process. */
void shared_worker_forget_link(struct link *link);

/* Disconnects a link, which is freed once UCX has completed its operations. If it was the last link
 * on its UCX worker, that worker and its listener are destroyed too. */
void shared_worker_close_link(struct link *link);

#endif
