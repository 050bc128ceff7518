#include "common/transport/topology.h"

#include <ctype.h>
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/setting.h"

/* Reads the sysfs file `name` in `directory`. Leaves "" if the file cannot be read. */
static void read_attribute(const char *directory, const char *name, char *out, size_t capacity)
{
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/%s", directory, name);
    if (setting_read_file(path, name, out, capacity, NULL) != 0)
        out[0] = '\0';
}

/* Sets port->interface to the network interface of the RDMA port whose sysfs directory this is.
 * RoCE names it with the port's first GID. IPoIB's belongs to the same PCI device. */
static void find_interface(const char *directory, struct rdma_port *port)
{
    read_attribute(directory, "gid_attrs/ndevs/0", port->interface, sizeof port->interface);
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/../../device/net/*", directory);
    glob_t found;
    if (port->interface[0] || glob(pattern, 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc && !port->interface[0]; i++) {
        char index[16];
        read_attribute(found.gl_pathv[i], "dev_port", index, sizeof index);
        if (strtol(index, NULL, 10) == port->number - 1)
            snprintf(port->interface, sizeof port->interface, "%s",
                     strrchr(found.gl_pathv[i], '/') + 1);
    }
    globfree(&found);
}

/* Fills in `port` with an RDMA port's device name, number, state, link layer and interface, from
 * its sysfs `directory`. `relative` is the end of that path: "NIC/ports/NUMBER". */
static void read_port(const char *directory, const char *relative, struct rdma_port *port)
{
    *port = (struct rdma_port){.number = (int)strtol(strrchr(relative, '/') + 1, NULL, 10)};
    snprintf(port->nic, sizeof port->nic, "%.*s", (int)strcspn(relative, "/"), relative);
    char state[sizeof port->state]; /* "4: ACTIVE" */
    read_attribute(directory, "state", state, sizeof state);
    snprintf(port->state, sizeof port->state, "%s", state + strspn(state, "0123456789: "));
    read_attribute(directory, "link_layer", port->link_layer, sizeof port->link_layer);
    find_interface(directory, port);
}

size_t topology_ports(const char *sysfs, struct rdma_port ports[static MAX_RDMA_PORTS])
{
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/class/infiniband/*/ports/*", sysfs);
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0)
        return 0;
    size_t count = MIN(found.gl_pathc, MAX_RDMA_PORTS);
    for (size_t i = 0; i < count; i++)
        read_port(found.gl_pathv[i], found.gl_pathv[i] + strcspn(pattern, "*"), &ports[i]);
    globfree(&found);
    return count;
}

bool port_is_active(const struct rdma_port *port)
{
    return strcmp(port->state, "ACTIVE") == 0;
}

bool port_address(const struct rdma_port *port, int family, struct address *out)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return false;
    bool found = false;
    for (const struct ifaddrs *at = all; at && !found; at = at->ifa_next)
        found = strcmp(at->ifa_name, port->interface) == 0 && address_from(at->ifa_addr, out) &&
                (family == AF_UNSPEC || out->storage.ss_family == family) &&
                !address_is_link_local(out);
    freeifaddrs(all);
    return found;
}

/* The depth of a sysfs path: how many slashes it has. */
static int count_slashes(const char *path)
{
    int levels = 0;
    for (; *path; path++)
        levels += *path == '/';
    return levels;
}

/* Whether the devices with these two sysfs directories are on the same NUMA node. */
static bool on_one_numa_node(const char *a, const char *b)
{
    char nodes[2][16];
    read_attribute(a, "numa_node", nodes[0], sizeof nodes[0]);
    read_attribute(b, "numa_node", nodes[1], sizeof nodes[1]);
    return strcmp(nodes[0], nodes[1]) == 0;
}

/* The PCIe route between two devices, from their real sysfs paths. A path goes from the host bridge
 * ("/pci0000:17") through a root port, and then through each switch's ports. */
static struct route route_between(const char *a, const char *b)
{
    const char *from = strstr(a, "/pci");
    const char *to = strstr(b, "/pci");
    if (!from || !to)
        return (struct route){DISTANCE_UNKNOWN};
    int shared = 0;
    for (size_t i = 1; from[i] && from[i] == to[i]; i++)
        shared += from[i] == '/';
    if (shared >= 2)
        return (struct route){DISTANCE_SWITCH,
                              count_slashes(from) + count_slashes(to) - 2 * shared};
    if (shared == 1)
        return (struct route){DISTANCE_HOST_BRIDGE};
    return (struct route){on_one_numa_node(a, b) ? DISTANCE_NUMA_NODE : DISTANCE_SYSTEM};
}

struct route topology_route(const char *sysfs, const char *gpu, const char *nic)
{
    char links[2][PATH_MAX];
    snprintf(links[0], PATH_MAX, "%s/bus/pci/devices/%s", sysfs, gpu);
    for (char *at = strrchr(links[0], '/'); *at; at++)
        *at = (char)tolower((unsigned char)*at);
    snprintf(links[1], PATH_MAX, "%s/class/infiniband/%s/device", sysfs, nic);
    char paths[2][PATH_MAX];
    if (!realpath(links[0], paths[0]) || !realpath(links[1], paths[1]))
        return (struct route){DISTANCE_UNKNOWN};
    return route_between(paths[0], paths[1]);
}

bool route_is_shorter(struct route a, struct route b)
{
    return a.distance != b.distance ? a.distance < b.distance : a.hops < b.hops;
}

const char *distance_text(enum distance distance)
{
    static const char *const texts[] = {
        [DISTANCE_SWITCH] = "under the same PCIe switch",
        [DISTANCE_HOST_BRIDGE] = "across the CPU's host bridge",
        [DISTANCE_NUMA_NODE] = "across two host bridges",
        [DISTANCE_SYSTEM] = "on another NUMA node",
        [DISTANCE_UNKNOWN] = "at a distance that sysfs does not tell",
    };
    return texts[distance];
}

bool topology_nearest(const char *sysfs, const char *gpu, int family, struct rdma_port *out)
{
    struct rdma_port ports[MAX_RDMA_PORTS];
    size_t count = topology_ports(sysfs, ports);
    bool found = false;
    struct route best = {DISTANCE_UNKNOWN};
    for (const struct rdma_port *port = ports; port < ports + count; port++) {
        struct address address;
        if (!port_is_active(port) || !port_address(port, family, &address))
            continue;
        struct route route = topology_route(sysfs, gpu, port->nic);
        if (!found || route_is_shorter(route, best)) {
            *out = *port;
            best = route;
            found = true;
        }
    }
    return found;
}
