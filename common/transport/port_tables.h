/* An RDMA port's tables in sysfs: its GIDs, its partition keys and its network interfaces. In each
 * function `directory` is the port's. */
#ifndef COMMON_TRANSPORT_PORT_TABLES_H
#define COMMON_TRANSPORT_PORT_TABLES_H

#include <ifaddrs.h>
#include <limits.h>

#include "common/transport/ports.h"

enum { MAX_PORT_ENTRIES = 64 };

/* One way to address a port: a GID, or an IPoIB interface's IP address. */
struct port_entry {
    int gid_index;
    uint8_t gid[GID_BYTES];
    bool roce_v2;
    char interface[IF_NAMESIZE];
    bool is_local;          /* this network namespace has the address */
    struct address address; /* as in struct rdma_port */
    int prefix_bits;
};

struct port_entries {
    size_t count;
    struct port_entry entries[MAX_PORT_ENTRIES];
};

/* Writes the path of the port's directory. `sysfs` is normally "/sys". */
void port_directory(const char *sysfs, const struct rdma_port *port, char out[static PATH_MAX]);

/* This network namespace's addresses, for freeifaddrs. NULL if they cannot be listed. */
struct ifaddrs *port_interfaces(void);

/* Lists the ways to address `port` that the settings allow. Its kind, number and partition key must
 * be filled in. `interfaces` is from port_interfaces. */
void port_read_entries(const char *directory, const struct rdma_port *port,
                       const struct rdma_settings *settings, const struct ifaddrs *interfaces,
                       struct port_entries *out);

/* The key at that index of the port's table, which is 0 in an empty place, or -1 past the end. */
int port_read_pkey(const char *directory, int index);

/* Sets the port's partition key and its index as the settings ask. Returns whether it has one. */
bool port_find_partition(const char *directory, const struct rdma_settings *settings,
                         struct rdma_port *port);

#endif
