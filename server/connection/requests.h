/* Answers requests. A worker sends one again if its answer was lost, so each may be repeated. */
#ifndef SERVER_CONNECTION_REQUESTS_H
#define SERVER_CONNECTION_REQUESTS_H

#include "server/connection/connection.h"

/* Queues the request's answer, or adds it to the connection's pending requests. It takes the job's
 * lock itself, and fails only if the request is malformed. */
int answer_request(struct connection *connection, struct message *message, int64_t now,
                   struct muster_error *error);

#endif
