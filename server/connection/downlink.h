/* A connection's link: offered when the worker asks, confirmed once it is up, and dropped if it
 * fails. */
#ifndef SERVER_CONNECTION_DOWNLINK_H
#define SERVER_CONNECTION_DOWNLINK_H

#include "server/connection/connection.h"

/* Answers a MESSAGE_LINK, with an offer or with why there is none. */
int downlink_on_request(struct connection *connection, struct message *message,
                        struct muster_error *error);

/* Moves the link on, and takes frames from it. Sets `more` if it stopped with bytes still to take.
 * It fails only if the worker has broken the protocol. */
int downlink_step(struct connection *connection, int64_t now, bool *more,
                  struct muster_error *error);

/* Does nothing if there is no link. */
void downlink_close(struct connection *connection);

#endif
