/* Turns a link's bytes into chunks. They are copied to the store first and checked there, so
 * nothing that a worker can still write is ever trusted. A push that is stored takes no job's lock.
 */
#ifndef SERVER_CONNECTION_INGEST_H
#define SERVER_CONNECTION_INGEST_H

#include "server/connection/connection.h"

/* Takes a bounded number of bytes of frames from the data link, and stores and counts their pushes.
 * Sets `more` if the link may have more bytes. Sets `broken` if it fails because the link has; any
 * other failure is the worker's breach of protocol. */
int ingest_frames(struct connection *connection, int64_t now, bool *more, bool *broken,
                  struct muster_error *error);

#endif
