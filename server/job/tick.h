/* All that the aggregator does because time has passed. */
#ifndef SERVER_JOB_TICK_H
#define SERVER_JOB_TICK_H

#include "server/job/aggregator.h"

/* Ends the leases and join deadlines that are due, and evicts and removes what is no longer to be
 * kept. Returns when to call again, unless `ticker` is woken sooner. */
int64_t aggregator_tick(struct aggregator *aggregator, int64_t now);

/* When the lease ends of a worker that was last heard at `heard_at`. Time that this process spent
 * suspended is not held against the worker. Needs no lock. */
int64_t aggregator_lease_end(const struct aggregator *aggregator, int64_t heard_at, int64_t now);

#endif
