/* Decides when a wait for a dataset's result is over, and with what. */
#ifndef SERVER_CONNECTION_WAITS_H
#define SERVER_CONNECTION_WAITS_H

#include "server/connection/pending.h"

/* Ends a client's wait for a dataset's result if it can be answered or has timed out, or starts the
 * build that it needs. Returns when to look again, unless the dataset wakes it sooner. It needs the
 * job's lock, and a PENDING_WAIT that is still waiting. */
int64_t wait_advance(struct pending_request *pending, int64_t now);

#endif
