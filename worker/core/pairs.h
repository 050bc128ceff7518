/* The order in which a worker tries pairs of RDMA ports: one of its own, and one of the
 * aggregator's. Nothing says which pairs reach each other, so the likeliest come first. */
#ifndef WORKER_CORE_PAIRS_H
#define WORKER_CORE_PAIRS_H

#include "common/transport/ports.h"
#include "common/wire/protocol.h"

_Static_assert((int)MAX_LISTED_PORTS == (int)MAX_RDMA_PORTS, "a list holds all of a host's ports");

/* The ports of both ends, each list in order of name. */
struct pairing {
    const struct rdma_port *own;
    const struct pcie_route *routes; /* from the GPU to each of `own`, or NULL if there is no GPU */
    size_t own_count;
    const struct listed_port *peers;
    size_t peer_count;
    uint32_t spread; /* workers with consecutive numbers take different ports among equals */
};

/* What two ports' addresses suggest, likeliest first. */
enum reach { REACH_SAME_SUBNET, REACH_ROUTED, REACH_UNADDRESSED, REACH_NONE };

/* Pairs are ordered by `is_unlikely`, `distance`, `reach`, `rate_gbps`, `guess` and `hops`. */
struct port_pair {
    uint8_t own, peer; /* indexes into the lists */
    bool is_unlikely;  /* its own port has likelier partners, so other ports' come before it */
    uint8_t guess;     /* its place among its own port's partners of that reach and rate */
    enum distance distance;
    enum reach reach;
    uint32_t rate_gbps; /* of the slower port */
    int hops;
};

/* The `spread` of the worker that logs in with `hello`. A launch's ranks have consecutive numbers,
 * which begin at one of its own, so that small jobs do not all take the first ports. */
uint32_t pairs_spread_of(const struct hello *hello);

/* Stores the pairs that may work, best first, and returns how many there are. `out` has room for
 * own_count times peer_count. Ports that connect by rdma_cm are in no pair. */
size_t pairs_order(const struct pairing *pairing, struct port_pair *out);

#endif
