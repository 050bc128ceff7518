/* Turns a link's bytes into chunks. They are copied to the store first and checked there, so
 * nothing that a worker can still write is ever trusted. A push that is stored takes no job's lock.
 */
#ifndef SERVER_CONNECTION_INGEST_H
#define SERVER_CONNECTION_INGEST_H

#include "server/connection/connection.h"

/* Reads a bounded number of bytes from the data link, stores the rows that they carry, and updates
 * the traffic statistics. Sets `more` if the link may have more bytes. Fails if the worker has
 * broken the protocol or the link is broken, and sets `broken` in the second case. */
int ingest_frames(struct connection *connection, int64_t now, bool *more, bool *broken,
                  struct muster_error *error);

#endif
