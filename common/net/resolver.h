/* A worker's network: TCP sockets whose host names are looked up in the background, and again for
 * as long as the aggregator cannot be reached. A name server that is slow, or does not know the
 * name yet, then costs no more than the connect timeout allows. */
#ifndef COMMON_NET_RESOLVER_H
#define COMMON_NET_RESOLVER_H

#include "common/net/sockets.h"

struct lookup;

/* A zeroed one may be passed to resolver_free. */
struct resolver {
    struct network network;
    struct sockets sockets; /* the addresses that are known */
    const char *text;
    const char *source;
    bool has_names;
    struct lookup *lookup; /* that is running, or has not been collected */
    int64_t next_lookup_at;
    struct muster_error failure; /* why no address is known */
    uint32_t first_route;        /* the value of `route` that picks the first address */
};

/* Initialises a resolver for `address`, a comma-separated list of HOST:PORT. `source` names the
 * setting, for messages. Both strings must outlive the resolver. It looks nothing up yet, and fails
 * only if the list is malformed. */
int resolver_init(struct resolver *resolver, const char *address, const char *source,
                  struct muster_error *error);

/* Frees the resolver, without waiting for a lookup that is still running. */
void resolver_free(struct resolver *resolver);

#endif
