/* Decides when a wait for a dataset's result is over, and with what. */
#ifndef SERVER_CONNECTION_WAITS_H
#define SERVER_CONNECTION_WAITS_H

#include "server/connection/pending.h"

/* Moves on a PENDING_WAIT that is waiting, if it can. Returns when to look again, unless the
 * dataset wakes it sooner. It needs the job's lock. */
int64_t wait_advance(struct pending_request *pending, int64_t now);

#endif
