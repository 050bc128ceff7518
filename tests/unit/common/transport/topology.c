#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/transport/topology.h"
#include "tests/support/c/expect.h"

#define GPU "0000:1B:00.0"

static char sysfs[] = "/tmp/muster-sysfs-XXXXXX";

/* The path of a file in the mock sysfs, whose directories this creates. The next call overwrites
 * it. */
static const char *path_to(const char *directory, const char *name)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/%s", sysfs, directory, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    return path;
}

/* Writes a file of one line in the mock sysfs. */
static void write_attribute(const char *directory, const char *name, const char *text)
{
    FILE *file = fopen(path_to(directory, name), "we");
    TRUE(file && fprintf(file, "%s\n", text) > 0 && fclose(file) == 0);
}

/* Creates a PCI device on that NUMA node in the mock sysfs, and a symbolic link to it in
 * `directory`. */
static void link_pci_device(const char *directory, const char *link, const char *device,
                            const char *node)
{
    char target[PATH_MAX];
    write_attribute(device, "numa_node", node);
    snprintf(target, sizeof target, "%s/%s", sysfs, device);
    EQUAL(symlink(target, path_to(directory, link)), 0);
}

/* Adds an RDMA device with one port to the mock sysfs. Its interface is "lo", found as IPoIB's
 * is. */
static void add_nic(const char *nic, const char *device, const char *node, const char *state)
{
    char directory[128];
    snprintf(directory, sizeof directory, "class/infiniband/%s", nic);
    link_pci_device(directory, "device", device, node);
    write_attribute(directory, "ports/1/state", state);
    write_attribute(device, "net/lo/dev_port", "0");
}

/* Deletes one file or empty directory, for nftw. */
static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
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
    TRUE(mkdtemp(sysfs));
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
    EQUAL(nftw(sysfs, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
}
