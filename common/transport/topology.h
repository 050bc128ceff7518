/* How far a GPU is from a NIC in the PCIe tree, as sysfs tells it. */
#ifndef COMMON_TRANSPORT_TOPOLOGY_H
#define COMMON_TRANSPORT_TOPOLOGY_H

#include <stdbool.h>

/* What traffic between the two has to cross, nearest first, with NCCL's names and numbers. */
enum distance {
    DISTANCE_LOC, /* nothing: no NIC is so near */
    DISTANCE_PIX, /* one PCIe switch */
    DISTANCE_PXB, /* several switches */
    DISTANCE_PHB, /* the CPU, within a NUMA node */
    DISTANCE_SYS, /* the link between NUMA nodes */
    DISTANCE_UNKNOWN,
};

/* The way through PCIe from a GPU to a NIC. */
struct pcie_route {
    enum distance distance;
    int hops; /* tells apart the NICs under one tree of switches */
};

/* The route from the GPU at PCI address `gpu`, in upper or lower case, to the RDMA device `nic`.
 * Its distance is unknown for a software NIC, and where a virtual machine hides the real tree.
 * `sysfs` is normally "/sys". */
struct pcie_route topology_route(const char *sysfs, const char *gpu, const char *nic);

/* Whether route `a` is strictly shorter than `b`. */
bool route_is_shorter(struct pcie_route a, struct pcie_route b);

/* NCCL's word for the distance, such as "PIX", or "unknown". */
const char *distance_name(enum distance distance);

/* The distance as a phrase for messages, such as "under the same PCIe switch". */
const char *distance_text(enum distance distance);

#endif
