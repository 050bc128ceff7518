/* A connection's link: offered when the worker asks, confirmed once it is up, and dropped if it
 * fails. */
#ifndef SERVER_CONNECTION_DOWNLINK_H
#define SERVER_CONNECTION_DOWNLINK_H

#include "server/connection/connection.h"

/* Handles a worker's request for a data link to send rows on. Closes any link that it had, and
 * replies with how to connect to a new one, or with why there is none. Fails only if the request is
 * malformed, or comes from a client that has no rank. */
int downlink_on_request(struct connection *connection, struct message *message,
                        struct muster_error *error);

/* Replies with the RDMA ports to which a worker may ask for a link, or with why there are none.
 * Fails only if the request is malformed. */
int downlink_on_ports_request(struct connection *connection, struct message *message,
                              struct muster_error *error);

/* Logs and counts the failover that a worker reports, at most one for each link that has come up.
 * Fails only if the message is malformed. */
int downlink_on_failover(struct connection *connection, struct message *message,
                         struct muster_error *error);

/* Lets the data link make progress, and stores the frames of rows that come on it. Sets `more` if
 * it stopped with bytes still to take. A link that has failed is closed, and the worker is told. It
 * fails only if the worker has broken the protocol. */
int downlink_step(struct connection *connection, int64_t now, bool *more,
                  struct muster_error *error);

/* Closes the data link on which the connection's rows arrive. Does nothing if there is none. */
void downlink_close(struct connection *connection);

#endif
