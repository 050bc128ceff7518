#include "common/transport/topology.h"

#include <stdio.h>

#include "tests/support/c/expect.h"
#include "tests/unit/common/transport/mock_node.h"

Test(topology, gives_a_training_node_the_distances_that_nccl_does)
{
    static const char *const expected[MOCK_GPUS] = {
        "PIX PXB PHB PHB SYS SYS SYS SYS ", "PXB PIX PHB PHB SYS SYS SYS SYS ",
        "PHB PHB PIX PXB SYS SYS SYS SYS ", "PHB PHB PXB PIX SYS SYS SYS SYS ",
        "SYS SYS SYS SYS PIX PXB PHB PHB ", "SYS SYS SYS SYS PXB PIX PHB PHB ",
        "SYS SYS SYS SYS PHB PHB PIX PXB ", "SYS SYS SYS SYS PHB PHB PXB PIX ",
    };
    const char *sysfs = mock_node_create(MOCK_INFINIBAND, 1);
    for (int gpu = 0; gpu < MOCK_GPUS; gpu++) {
        char row[128], nic[32];
        for (int i = 0, used = 0; i < MOCK_GPUS; i++) {
            snprintf(nic, sizeof nic, "mlx5_%d", i);
            used += snprintf(row + used, sizeof row - (size_t)used, "%s ",
                             distance_name(topology_route(sysfs, mock_gpus[gpu], nic).distance));
        }
        SAME_TEXT(row, expected[gpu]);
    }
    mock_sysfs_remove();
}

Test(topology, ranks_nics_by_what_they_share_with_the_gpu)
{
    static const struct {
        const char *place;
        int node;
        enum distance distance;
    } nearer_and_nearer[] = {
        {"pci0000:97/root/a", 1, DISTANCE_SYS},
        {"pci0000:17/root2/b", 0, DISTANCE_PHB},
        {"pci0000:17/root/up/other/up/down/c", 0, DISTANCE_PXB},
        {"pci0000:17/root/up/other/d", 0, DISTANCE_PXB},
        {"pci0000:17/root/up/down/up/other/e", 0, DISTANCE_PIX},
    };
    const char *sysfs = mock_sysfs_create();
    mock_add_pci_device("pci0000:17/root/up/down/up/down/0000:1b:00.0", 0);
    struct pcie_route last = topology_route(sysfs, "0000:1B:00.0", "absent");
    EQUAL(last.distance, DISTANCE_UNKNOWN);
    for (size_t i = 0; i < COUNT_OF(nearer_and_nearer); i++) {
        const char *place = nearer_and_nearer[i].place, *nic = strrchr(place, '/') + 1;
        mock_add_pci_device(place, nearer_and_nearer[i].node);
        mock_add_nic(nic, place, "InfiniBand");
        struct pcie_route route = topology_route(sysfs, "0000:1B:00.0", nic);
        EQUAL(route.distance, nearer_and_nearer[i].distance);
        TRUE(route_is_shorter(route, last) && !route_is_shorter(last, route));
        last = route;
    }
    mock_sysfs_remove();
}

Test(topology, does_not_trust_the_tree_that_a_hypervisor_made)
{
    const char *sysfs = mock_sysfs_create();
    mock_add_pci_device("pci0000:00/0000:00:02.0/0000:01:00.0", 0);
    mock_add_pci_device("pci0000:00/0000:00:05.0", 0);
    mock_add_nic("flat", "pci0000:00/0000:00:05.0", "InfiniBand");
    mock_add_pci_device("pci0000:00/0000:00:03.0/0000:02:00.0", 0);
    mock_add_nic("behind_a_port", "pci0000:00/0000:00:03.0/0000:02:00.0", "InfiniBand");
    mock_add_nic("rxe0", NULL, "Ethernet");
    EQUAL(topology_route(sysfs, "0000:01:00.0", "flat").distance, DISTANCE_UNKNOWN);
    EQUAL(topology_route(sysfs, "0000:01:00.0", "rxe0").distance, DISTANCE_UNKNOWN);
    mock_sysfs_write("devices/pci0000:00/0000:00:03.0", "vendor", "0x8086");
    EQUAL(topology_route(sysfs, "0000:01:00.0", "behind_a_port").distance, DISTANCE_PHB);
    mock_sysfs_write("devices/pci0000:00/0000:00:03.0", "vendor", "0x1b36");
    EQUAL(topology_route(sysfs, "0000:01:00.0", "behind_a_port").distance, DISTANCE_UNKNOWN);
    mock_sysfs_remove();
}
