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

/* What PCIe traffic between a GPU and a NIC has to cross, nearest first. */
enum distance {
    DISTANCE_SWITCH,
    DISTANCE_HOST_BRIDGE,
    DISTANCE_NUMA_NODE,
    DISTANCE_SYSTEM,
    DISTANCE_UNKNOWN,
};

/* The way through PCIe from a GPU to a NIC. */
struct route {
    enum distance distance;
    int hops; /* tells apart the NICs under one tree of switches */
};

/* In each function `sysfs` is where that is mounted, and `gpu` a PCI address, in upper or lower
 * case. */

/* Lists this machine's RDMA ports in order of name, and returns how many there are. `sysfs` is
 * normally "/sys". */
size_t topology_ports(const char *sysfs, struct rdma_port ports[static MAX_RDMA_PORTS]);

/* Whether the RDMA port's link is up, and can carry traffic. */
bool port_is_active(const struct rdma_port *port);

/* Finds an IP address of the RDMA port's interface that is not link-local and is of that family, or
 * of either for AF_UNSPEC. Returns whether there is one. */
bool port_address(const struct rdma_port *port, int family, struct address *out);

/* How far apart in the PCIe tree the GPU at PCI address `gpu` and the RDMA device named `nic` are.
 * `sysfs` is normally "/sys". */
struct route topology_route(const char *sysfs, const char *gpu, const char *nic);

/* Whether PCIe route `a`, from a GPU to a NIC, is strictly shorter than `b`. */
bool route_is_shorter(struct route a, struct route b);

/* The distance as a phrase for messages, such as "under the same PCIe switch". */
const char *distance_text(enum distance distance);

/* Finds the RDMA port nearest in the PCIe tree to the GPU at PCI address `gpu`, among the active
 * ones that have an IP address of that family. Returns whether there is one. `sysfs` is normally
 * "/sys". */
bool topology_nearest(const char *sysfs, const char *gpu, int family, struct rdma_port *out);

#endif
