#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "common/transport/topology.h"
#include "tests/support/c/expect.h"
#include "tests/unit/common/transport/mock_sysfs.h"

#define GPU "0000:1B:00.0"

/* Creates a PCI device on that NUMA node in the mock sysfs, and a symbolic link to it in
 * `directory`. */
static void link_pci_device(const char *directory, const char *link, const char *device,
                            const char *node)
{
    char target[PATH_MAX];
    mock_sysfs_write(device, "numa_node", node);
    snprintf(target, sizeof target, "%s", mock_sysfs_path(device, "."));
    EQUAL(symlink(target, mock_sysfs_path(directory, link)), 0);
}

/* Adds an RDMA device with one port to the mock sysfs. Its interface is "lo", found as IPoIB's
 * is. */
static void add_nic(const char *nic, const char *device, const char *node, const char *state)
{
    char directory[128];
    snprintf(directory, sizeof directory, "class/infiniband/%s", nic);
    link_pci_device(directory, "device", device, node);
    mock_sysfs_write(directory, "ports/1/state", state);
    mock_sysfs_write(device, "net/lo/dev_port", "0");
}

Test(topology, the_nearest_nic_is_the_active_one_that_shares_the_most_with_the_gpu)
{
    static const struct {
        const char *nic, *device, *node;
        enum distance distance;
    } nearer_and_nearer[] = {
        {"a", "devices/pci0000:97/root/nic", "1", DISTANCE_SYSTEM},
        {"b", "devices/pci0000:3a/root/nic", "0", DISTANCE_NUMA_NODE},
        {"c", "devices/pci0000:17/root2/nic", "0", DISTANCE_HOST_BRIDGE},
        {"d", "devices/pci0000:17/root/up/other/nic", "0", DISTANCE_SWITCH},
        {"e", "devices/pci0000:17/root/up/down/up/other/nic", "0", DISTANCE_SWITCH},
    };
    struct rdma_port nearest;
    const char *sysfs = mock_sysfs_create();
    link_pci_device("bus/pci/devices", "0000:1b:00.0",
                    "devices/pci0000:17/root/up/down/up/down/gpu", "0");
    add_nic("down", "devices/pci0000:17/root/up/down/up/down/nic", "0", "1: DOWN");
    TRUE(!topology_nearest(sysfs, GPU, AF_INET, &nearest));
    for (size_t i = 0; i < COUNT_OF(nearer_and_nearer); i++) {
        const char *nic = nearer_and_nearer[i].nic;
        add_nic(nic, nearer_and_nearer[i].device, nearer_and_nearer[i].node, "4: ACTIVE");
        EQUAL(topology_route(sysfs, GPU, nic).distance, nearer_and_nearer[i].distance);
        TRUE(topology_nearest(sysfs, GPU, AF_INET, &nearest));
        SAME_TEXT(nearest.nic, nic);
        SAME_TEXT(nearest.interface, "lo");
    }
    EQUAL(topology_route(sysfs, GPU, "absent").distance, DISTANCE_UNKNOWN);
    mock_sysfs_remove();
}
