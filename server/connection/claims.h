/* Decides which rank is to write the rows of a failed dataset to a file, and when. However many
 * ranks ask, one writes at a time, and one file serves all that asked before it was begun. */
#ifndef SERVER_CONNECTION_CLAIMS_H
#define SERVER_CONNECTION_CLAIMS_H

#include "server/connection/pending.h"

/* Goes on with a waiting REQUEST_WAIT that has a `claim`: starts assembling the rows if this rank
 * is to write them, or ends it with MUSTER_E_NOT_FOUND if there is nothing for it to write or wait
 * for. Returns the time at which to check again, or NEVER. The caller holds the job's lock. */
int64_t claim_advance(struct pending_request *pending, int64_t now);

#endif
