/* The sockets that workers connect to, and the addresses to tell them. */
#ifndef SERVER_RUNTIME_LISTENING_H
#define SERVER_RUNTIME_LISTENING_H

#include "common/net/sockets.h"

/* Opens a non-blocking listener for each HOST:PORT of `wanted`, a list with commas, and gives them
 * in `sockets` and `count`. The host @rdma stands for the addresses of the active RDMA ports that
 * MUSTER_NICS allows, which may be none. Writes to `offered` the addresses for workers to connect
 * to, with a wildcard replaced by the host's own, those with RDMA first. `flag` is the command-line
 * flag that gave `wanted`, for errors. */
int listening_open(const char *wanted, const char *flag, int sockets[static MAX_ADDRESSES],
                   size_t *count, char offered[static ADDRESS_TEXT_BYTES],
                   struct muster_error *error);

/* Gives the port of the first entry of `wanted`, which is as for listening_open. */
int listening_first_port(const char *wanted, const char *flag, uint16_t *out,
                         struct muster_error *error);

/* Logs that `what`, such as "a connection", could not be accepted, with the cause in errno. Since
 * that lasts until a descriptor is free, it logs at most one line in ten seconds. */
void log_accept_failure(const char *what);

#endif
