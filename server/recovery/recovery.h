/* Rebuilds the aggregator from its journal. */
#ifndef SERVER_RECOVERY_RECOVERY_H
#define SERVER_RECOVERY_RECOVERY_H

#include "server/job/aggregator.h"

/* Rebuilds the jobs, datasets and sessions from the journal. Call before any connection is stepped,
 * and then aggregator_begin_leases. Only the rows of open datasets are read; the rest wait until
 * they are asked for. */
int aggregator_recover(struct aggregator *aggregator, int64_t now, struct muster_error *error);

#endif
