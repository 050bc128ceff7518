/* Which devices UCX is given, on machines that a directory stands in for. */
#include <stdio.h>

#include "common/transport/ucx/setup.h"
#include "tests/support/c/expect.h"
#include "tests/unit/common/transport/mock_sysfs.h"

static const char *sysfs;

/* Adds an RDMA device with one port to the mock sysfs. */
static void add_nic(const char *nic, const char *state, const char *layer, const char *interface)
{
    char port[128];
    snprintf(port, sizeof port, "class/infiniband/%s/ports/1", nic);
    mock_sysfs_write(port, "state", state);
    mock_sysfs_write(port, "link_layer", layer);
    mock_sysfs_write(port, "gids/0", "fe80:0000:0000:0000:0000:0000:0000:0001");
    mock_sysfs_write(port, "gid_attrs/ndevs/0", interface);
}

/* Checks that UCX is given exactly those RDMA ports, for a connection on that interface and that
 * value of UCX_NET_DEVICES. */
static void expect_ports(const char *interface, const char *wanted, const char *names)
{
    struct ucx_devices devices;
    ucx_devices_for(sysfs, interface, wanted, &devices);
    SAME_TEXT(devices.names, names);
    EQUAL(devices.fabric, names[0] != '\0');
}

Test(devices, are_the_interfaces_own_or_else_those_that_need_no_address)
{
    sysfs = mock_sysfs_create();
    expect_ports("eth0", "", "");

    add_nic("mlx5_0", "4: ACTIVE", "Ethernet", "eth1");
    add_nic("mlx5_1", "1: DOWN", "InfiniBand", "");
    add_nic("rxe0", "4: ACTIVE", "Ethernet", "eth0");
    expect_ports("eth0", "", "");
    expect_ports("eth1", "", "mlx5_0:1");

    add_nic("mlx5_2", "4: ACTIVE", "InfiniBand", "");
    add_nic("rdmap16s27", "4: ACTIVE", "Unspecified", "");
    expect_ports("eth0", "", "mlx5_2:1,rdmap16s27:1");
    expect_ports("eth1", "", "mlx5_0:1");
    mock_sysfs_remove();
}

Test(devices, of_those_in_the_variable_are_only_the_active_rdma_ports)
{
    sysfs = mock_sysfs_create();
    expect_ports("eth0", "all", "");
    add_nic("mlx5_0", "4: ACTIVE", "Ethernet", "eth1");
    add_nic("mlx5_1", "1: DOWN", "InfiniBand", "");
    add_nic("mlx5_10", "4: ACTIVE", "InfiniBand", "");
    add_nic("rxe0", "4: ACTIVE", "Ethernet", "eth0");
    expect_ports("eth0", "all", "mlx5_0:1,mlx5_10:1");
    expect_ports("eth0", "eth0,all", "mlx5_0:1,mlx5_10:1");
    expect_ports("eth0", "^lo,mlx5_0:1", "mlx5_10:1");
    expect_ports("eth0", "eth0,mlx5_0:1, ib0", "mlx5_0:1");
    expect_ports("eth0", "mlx5_10,rxe0:1", "mlx5_10:1,rxe0:1");
    expect_ports("eth1", "eth1,mlx5_1,mlx5_0:2,mlx5_7:1", "");
    mock_sysfs_remove();
}
