/* All that the aggregator does because time has passed. */
#ifndef SERVER_JOB_TICK_H
#define SERVER_JOB_TICK_H

#include "server/job/aggregator.h"

/* Does the timed work that is due for every job: gives up on silent workers and late ranks, and
 * evicts and removes what is no longer to be kept. Returns the time at which to call again; call
 * sooner if the aggregator's `ticker` is woken. */
int64_t aggregator_tick(struct aggregator *aggregator, int64_t now);

/* When the lease ends of a worker that was last heard at `heard_at`. Time that this process spent
 * suspended is not held against the worker. Needs no lock. */
int64_t aggregator_lease_end(const struct aggregator *aggregator, int64_t heard_at, int64_t now);

#endif
