/* Choosing UCX's devices, and loading the ucx module. None of this needs UCX itself. */
#ifndef COMMON_TRANSPORT_UCX_SETUP_H
#define COMMON_TRANSPORT_UCX_SETUP_H

#include "common/transport/ports.h"
#include "common/transport/transport.h"

enum { UCX_DEVICE_LIST_BYTES = 1024 };

/* The network devices that UCX is to use, and how. Its TCP transport listens on each interface
 * among them, and copies a "put" from anyone to whatever address that gives. No setting makes it
 * refuse one. */
struct ucx_devices {
    char names[UCX_DEVICE_LIST_BYTES]; /* as UCX_NET_DEVICES has them */
    bool fabric;         /* they are all RDMA ports, which leaves UCX's TCP transport no device */
    bool efa;            /* one of them is on AWS EFA */
    bool large_segments; /* raise the size of UCX's TCP segments */
    struct link_port only_port; /* if there is just one RDMA port; among several, UCX chooses */
    char first_obstacle[224];   /* why a port that would have been chosen was not, or "" */

    /* As in rdma_settings. Each is unset if the user has set UCX's own variable for it. */
    struct rdma_number traffic_class, service_level, timeout, gid_index;
    struct rdma_number partition_key; /* without the bit for full membership */
};

/* Chooses among the active RDMA ports that the settings allow, perhaps none: those that `wanted`, a
 * value of UCX_NET_DEVICES, selects. If that is "", they are the ones on the network interface, or
 * else the InfiniBand and EFA ports: those need no address, and UCX itself finds out which of them
 * reach the peer. */
void ucx_devices_for(const char *sysfs, const struct rdma_settings *settings, const char *interface,
                     const char *wanted, struct ucx_devices *out);

/* Does ucx_devices_for with UCX_NET_DEVICES and the interface that the connected socket `control`
 * uses. Fails if there is no port. */
int ucx_devices_choose_rdma(int control, const struct rdma_settings *settings,
                            struct ucx_devices *out, struct muster_error *error);

/* Chooses the devices for UCX over TCP: those in UCX_NET_DEVICES if it is set, and else the
 * interface that the connected socket `control` uses. */
int ucx_devices_choose_tcp(int control, struct ucx_devices *out, struct muster_error *error);

/* Whether this machine has an RDMA port that UCX could be given. One that is down counts, since a
 * service may start before its fabric does. So does one that the NIC filter leaves out, since that
 * must not turn UCX over TCP on. */
bool ucx_host_has_fabric(void);

/* Opens the ucx module at `path`, once for the process, and gives its dlopen handle. UCX is kept
 * from installing signal handlers, patching libc and printing, except as the environment asks it
 * to. */
int ucx_load(const char *path, void **out, struct muster_error *error);

#endif
