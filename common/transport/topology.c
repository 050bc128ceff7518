#include "common/transport/topology.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/transport/sysfs.h"

/* A device's real path in sysfs goes from a host bridge ("/pci0000:17") through a root port, and
 * then through an upstream and a downstream port for each switch. */
enum { ROOT_PORT_DEPTH = 2, SWITCH_DEPTH = 3, HOPS_ACROSS_ONE_SWITCH = 4 };

enum { VENDOR_QEMU = 0x1B36, VENDOR_VMWARE = 0x15AD };

static int count_slashes(const char *path)
{
    int levels = 0;
    for (; *path; path++)
        levels += *path == '/';
    return levels;
}

/* Whether a hypervisor chose the device's place: it has no root port, or an emulated one. `bridge`
 * points to the host bridge in the device's `path`. */
static bool has_virtual_place(const char *path, const char *bridge)
{
    if (count_slashes(bridge) <= ROOT_PORT_DEPTH)
        return true;
    const char *end = strchr(strchr(bridge + 1, '/') + 1, '/');
    char root_port[PATH_MAX];
    snprintf(root_port, sizeof root_port, "%.*s", (int)(end - path), path);
    long vendor = sysfs_number(root_port, "vendor");
    return vendor == VENDOR_QEMU || vendor == VENDOR_VMWARE;
}

/* The route between two devices, from their real paths. */
static struct pcie_route route_between(const char *a, const char *b)
{
    const char *from = strstr(a, "/pci");
    const char *to = strstr(b, "/pci");
    if (!from || !to)
        return (struct pcie_route){DISTANCE_UNKNOWN};
    int shared = 0;
    for (size_t i = 1; from[i] && from[i] == to[i]; i++)
        shared += from[i] == '/';
    int hops = count_slashes(from) + count_slashes(to) - 2 * shared;
    if (shared >= SWITCH_DEPTH)
        return (struct pcie_route){hops <= HOPS_ACROSS_ONE_SWITCH ? DISTANCE_PIX : DISTANCE_PXB,
                                   hops};
    if (has_virtual_place(a, from) || has_virtual_place(b, to))
        return (struct pcie_route){DISTANCE_UNKNOWN};
    bool one_node = sysfs_number(a, "numa_node") == sysfs_number(b, "numa_node");
    return (struct pcie_route){one_node ? DISTANCE_PHB : DISTANCE_SYS};
}

struct pcie_route topology_route(const char *sysfs, const char *gpu, const char *nic)
{
    char links[2][PATH_MAX];
    snprintf(links[0], PATH_MAX, "%s/bus/pci/devices/%s", sysfs, gpu);
    for (char *at = strrchr(links[0], '/'); *at; at++)
        *at = (char)tolower((unsigned char)*at);
    snprintf(links[1], PATH_MAX, "%s/class/infiniband/%s/device", sysfs, nic);
    char paths[2][PATH_MAX];
    if (!realpath(links[0], paths[0]) || !realpath(links[1], paths[1]))
        return (struct pcie_route){DISTANCE_UNKNOWN};
    return route_between(paths[0], paths[1]);
}

bool route_is_shorter(struct pcie_route a, struct pcie_route b)
{
    return a.distance != b.distance ? a.distance < b.distance : a.hops < b.hops;
}

static const struct {
    const char *name, *text;
} distances[] = {
    [DISTANCE_LOC] = {"LOC", "on the same device"},
    [DISTANCE_PIX] = {"PIX", "under the same PCIe switch"},
    [DISTANCE_PXB] = {"PXB", "across several PCIe switches"},
    [DISTANCE_PHB] = {"PHB", "across the CPU's host bridge"},
    [DISTANCE_SYS] = {"SYS", "on another NUMA node"},
    [DISTANCE_UNKNOWN] = {"unknown", "at a distance that sysfs does not tell"},
};

const char *distance_name(enum distance distance)
{
    return distances[distance].name;
}

const char *distance_text(enum distance distance)
{
    return distances[distance].text;
}
