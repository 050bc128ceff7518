/* What has to be settled before UCX is loaded. None of this needs UCX itself. */
#ifndef COMMON_TRANSPORT_UCX_SETUP_H
#define COMMON_TRANSPORT_UCX_SETUP_H

#include "common/transport/topology.h"

struct ucx_devices {
    char names[1024];    /* as UCX_NET_DEVICES has them */
    bool fabric;         /* one of them offers more than TCP */
    bool large_segments; /* for TCP; see context.c */
};

/* The interface, and the RDMA ports on it. If it has none, the ports that IP says nothing about:
 * InfiniBand and EFA need no address, and UCX itself finds out which of them reach the peer. */
void ucx_devices_for(const char *sysfs, const char *interface, struct ucx_devices *out);

/* UCX_NET_DEVICES if it is set, and else the devices for the connection's own interface. */
int ucx_devices_choose(int control, struct ucx_devices *out, struct muster_error *error);

/* Fails, with the reason, where UCX would only be TCP in disguise. */
int ucx_devices_check_fabric(const struct ucx_devices *devices, struct muster_error *error);

/* Opens the module, once for the process. UCX is kept from installing signal handlers, patching
 * libc and printing, except as the environment asks it to. */
int ucx_load(const char *path, void **out, struct muster_error *error);

#endif
