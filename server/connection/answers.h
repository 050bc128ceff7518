/* Sends the answers to a connection's pending requests as they become ready. */
#ifndef SERVER_CONNECTION_ANSWERS_H
#define SERVER_CONNECTION_ANSWERS_H

#include "server/connection/connection.h"

/* Sends the answers to those of the connection's pending requests that are ready. Takes the job's
 * lock itself. Returns the earliest deadline of the requests that are left. */
int64_t answer_pending_requests(struct connection *connection, int64_t now);

#endif
