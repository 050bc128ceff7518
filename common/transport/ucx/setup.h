/* Choosing UCX's devices, and loading the ucx module. None of this needs UCX itself. */
#ifndef COMMON_TRANSPORT_UCX_SETUP_H
#define COMMON_TRANSPORT_UCX_SETUP_H

#include "common/transport/topology.h"

/* The network devices that UCX is to use. */
struct ucx_devices {
    char names[1024];    /* as UCX_NET_DEVICES has them */
    bool fabric;         /* one of them is an RDMA port */
    bool large_segments; /* raise the size of UCX's TCP segments */
};

/* Chooses UCX's devices for a network interface: that interface, and the RDMA ports on it. If it
 * has none, the InfiniBand and EFA ports are added: they need no address, and UCX itself finds out
 * which of them reach the peer. */
void ucx_devices_for(const char *sysfs, const char *interface, struct ucx_devices *out);

/* Chooses the network devices that UCX is to use: those in UCX_NET_DEVICES if it is set, and else
 * the interface that the connected socket `control` uses, with the RDMA ports that go with it. */
int ucx_devices_choose(int control, struct ucx_devices *out, struct muster_error *error);

/* Fails, with the reason, if the devices include no RDMA port, so that UCX would only use TCP. */
int ucx_devices_check_fabric(const struct ucx_devices *devices, struct muster_error *error);

/* Opens the ucx module at `path`, once for the process, and gives its dlopen handle. UCX is kept
 * from installing signal handlers, patching libc and printing, except as the environment asks it
 * to. */
int ucx_load(const char *path, void **out, struct muster_error *error);

#endif
