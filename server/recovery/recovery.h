/* Rebuilds the aggregator from its journal. */
#ifndef SERVER_RECOVERY_RECOVERY_H
#define SERVER_RECOVERY_RECOVERY_H

#include "server/job/aggregator.h"

/* Rebuilds the jobs, datasets and sessions from the journal. Call it before any connection is
 * served, and then call aggregator_begin_leases. Only the rows of open datasets are read; the rest
 * wait until they are asked for. */
int aggregator_recover(struct aggregator *aggregator, int64_t now, struct muster_error *error);

#endif
