/* Decides when a wait for a dataset's result is over, and with what. */
#ifndef SERVER_CONNECTION_WAITS_H
#define SERVER_CONNECTION_WAITS_H

#include "server/connection/pending.h"

/* Ends a client's wait for a dataset's result if it can be answered or has timed out, or else
 * starts any assembly that it needs. Returns the time at which to check again, or NEVER; a change
 * in the dataset also wakes the connection. The caller holds the job's lock, and `pending` must be
 * a request for a result that is still waiting. */
int64_t wait_advance(struct pending_request *pending, int64_t now);

#endif
