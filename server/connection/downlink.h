/* A connection's link: offered when the worker asks, confirmed once it is up, and dropped if it
 * fails. */
#ifndef SERVER_CONNECTION_DOWNLINK_H
#define SERVER_CONNECTION_DOWNLINK_H

#include "server/connection/connection.h"

/* Answers a worker's request for a data link, with an offer or with why there is none. */
int downlink_on_request(struct connection *connection, struct message *message,
                        struct muster_error *error);

/* Lets the data link make progress, and takes frames of rows from it. Sets `more` if it stopped
 * with bytes still to take. It fails only if the worker has broken the protocol. */
int downlink_step(struct connection *connection, int64_t now, bool *more,
                  struct muster_error *error);

/* Closes the data link on which the connection's rows arrive. Does nothing if there is none. */
void downlink_close(struct connection *connection);

#endif
