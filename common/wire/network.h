/* Byte streams, behind a table so that the protocol code does no I/O of its own. */
#ifndef COMMON_WIRE_NETWORK_H
#define COMMON_WIRE_NETWORK_H

#include "common/base/error.h"

/* Nothing blocks: a read or write that cannot proceed succeeds with a count of 0.
 * The end of a stream is an error. */
struct network {
    /* Starts a connection to the aggregator. `route` picks among its addresses, modulo their
     * number. A failure may not show until the first read or write. */
    int (*connect)(struct network *network, uint32_t route, int *socket,
                   struct muster_error *error);
    int (*read)(struct network *network, int socket, void *bytes, size_t size, size_t *count,
                struct muster_error *error);
    int (*write)(struct network *network, int socket, const void *bytes, size_t size, size_t *count,
                 struct muster_error *error);
    void (*close)(struct network *network, int socket);
};

#endif
