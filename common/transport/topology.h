/* This machine's RDMA ports, and how far each is from a GPU, as sysfs tells it. */
#ifndef COMMON_TRANSPORT_TOPOLOGY_H
#define COMMON_TRANSPORT_TOPOLOGY_H

#include <net/if.h>
#include <stdbool.h>

#include "common/net/sockets.h"

enum { MAX_RDMA_PORTS = 64 };

struct rdma_port {
    char nic[64];
    int number;
    char state[32];              /* "ACTIVE", "DOWN"... */
    char link_layer[32];         /* "InfiniBand" or "Ethernet" */
    char interface[IF_NAMESIZE]; /* that carries its IP addresses, or "" */
};

/* Nearest first. */
enum distance {
    DISTANCE_SWITCH,
    DISTANCE_HOST_BRIDGE,
    DISTANCE_NUMA_NODE,
    DISTANCE_SYSTEM,
    DISTANCE_UNKNOWN,
};

struct route {
    enum distance distance;
    int hops; /* tells apart the NICs under one tree of switches */
};

/* In each function `sysfs` is where that is mounted, and `gpu` a PCI address in either case. */

/* Returns how many it found, in order of name. */
size_t topology_ports(const char *sysfs, struct rdma_port ports[static MAX_RDMA_PORTS]);

bool port_is_active(const struct rdma_port *port);

/* An address of that family, or of either for AF_UNSPEC, that is not link-local. */
bool port_address(const struct rdma_port *port, int family, struct address *out);

struct route topology_route(const char *sysfs, const char *gpu, const char *nic);
bool route_is_shorter(struct route a, struct route b);

/* "under one PCIe switch", and so on. */
const char *distance_text(enum distance distance);

/* Finds the nearest to the GPU of the active ports that have an address of that family. */
bool topology_nearest(const char *sysfs, const char *gpu, int family, struct rdma_port *out);

#endif
