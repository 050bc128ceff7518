/* Which devices UCX is given, on machines that a directory stands in for. */
#include <stdlib.h>

#include "common/transport/ucx/setup.h"
#include "tests/support/c/expect.h"
#include "tests/unit/common/transport/mock_node.h"

static const char *sysfs;

/* Adds an RDMA device with one port to the mock sysfs. */
static void add_nic(const char *nic, const char *state, const char *layer, const char *interface)
{
    mock_add_nic(nic, NULL, layer);
    mock_port_write(nic, "state", state);
    mock_port_write(nic, "gids/0", "fe80:0000:0000:0000:0000:0000:0000:0001");
    mock_port_write(nic, "gid_attrs/ndevs/0", interface);
}

/* Checks that UCX is given exactly those RDMA ports, for a connection on that interface, that value
 * of UCX_NET_DEVICES, and the settings in the environment. */
static struct ucx_devices expect_ports(const char *interface, const char *wanted, const char *names)
{
    struct rdma_settings settings;
    struct ucx_devices devices;
    EQUAL(rdma_settings_load(&settings, NULL), 0);
    ucx_devices_for(sysfs, &settings, interface, wanted, &devices);
    SAME_TEXT(devices.names, names);
    EQUAL(devices.fabric, names[0] != '\0');
    return devices;
}

static void set(const char *variable, const char *value)
{
    EQUAL(setenv(variable, value, 1), 0);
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

Test(devices, say_whether_one_is_efa_and_name_a_lone_port)
{
    sysfs = mock_sysfs_create();
    add_nic("mlx5_0", "4: ACTIVE", "InfiniBand", "");
    struct ucx_devices devices = expect_ports("eth0", "", "mlx5_0:1");
    TRUE(!devices.efa && devices.only_port.number == 1);
    SAME_TEXT(devices.only_port.nic, "mlx5_0");

    add_nic("rdmap16s27", "4: ACTIVE", "Unknown", "");
    devices = expect_ports("eth0", "", "mlx5_0:1,rdmap16s27:1");
    TRUE(devices.efa);
    SAME_TEXT(devices.only_port.nic, "");

    add_nic("a<b>", "4: ACTIVE", "InfiniBand", "");
    SAME_TEXT(expect_ports("eth0", "a<b>", "a<b>:1").only_port.nic, "");
    mock_withhold_device("mlx5_0");
    CONTAINS(expect_ports("eth0", "mlx5_0", "").first_obstacle, "mlx5_0:1 has no file in /dev");
    mock_sysfs_remove();
}

Test(devices, never_include_one_that_muster_nics_leaves_out)
{
    sysfs = mock_node_create(MOCK_INFINIBAND, 1);
    set("MUSTER_NICS", "=mlx5_2,mlx5_3");
    expect_ports("eno1", "", "mlx5_2:1,mlx5_3:1");
    expect_ports("bond0", "", "mlx5_2:1,mlx5_3:1");
    expect_ports("eno1", "all", "mlx5_2:1,mlx5_3:1");
    expect_ports("eno1", "^mlx5_2", "mlx5_3:1");
    expect_ports("eno1", "mlx5_0:1,mlx5_2:1", "mlx5_2:1");
    SAME_TEXT(expect_ports("eno1", "mlx5_0:1", "").first_obstacle,
              "mlx5_0:1 is left out by MUSTER_NICS");
    mock_sysfs_remove();
}

Test(devices, obey_nccls_filter_but_for_those_that_ucx_net_devices_names)
{
    sysfs = mock_node_create(MOCK_INFINIBAND, 1);
    set("NCCL_IB_HCA", "=mlx5_2,mlx5_3");
    expect_ports("bond0", "", "mlx5_2:1,mlx5_3:1");
    expect_ports("eno1", "all", "mlx5_2:1,mlx5_3:1");
    expect_ports("eno1", "^mlx5_0,mlx5_2", "mlx5_3:1");
    expect_ports("eno1", "mlx5_0:1", "mlx5_0:1");
    mock_sysfs_remove();
}

Test(devices, are_in_one_partition_whose_key_ucx_is_given)
{
    sysfs = mock_node_create(MOCK_INFINIBAND, 1);
    set("MUSTER_NICS", "=mlx5_0,mlx5_1,mlx5_2");
    TRUE(!expect_ports("eno1", "", "mlx5_0:1,mlx5_1:1,mlx5_2:1").partition_key.source);
    mock_port_write("mlx5_1", "pkeys/1", "0x8002");
    set("NCCL_IB_PKEY", "1");
    EQUAL(expect_ports("eno1", "", "mlx5_0:1,mlx5_2:1").partition_key.value, 1);
    set("MUSTER_IB_PKEY", "0x8002");
    EQUAL(expect_ports("eno1", "", "mlx5_1:1").partition_key.value, 2);
    set("UCX_IB_PKEY", "0x7fff");
    TRUE(!expect_ports("eno1", "", "mlx5_0:1,mlx5_1:1,mlx5_2:1").partition_key.source);
    mock_sysfs_remove();
}

Test(devices, have_the_quality_of_service_for_which_ucx_has_no_variable_set)
{
    sysfs = mock_node_create(MOCK_INFINIBAND, 1);
    set("MUSTER_IB_TC", "41");
    set("NCCL_IB_SL", "5");
    set("NCCL_IB_TIMEOUT", "22");
    set("NCCL_IB_GID_INDEX", "3");
    set("UCX_UD_TIMEOUT", "5s");
    set("UCX_IB_REVERSE_SL", "1");
    struct ucx_devices devices = expect_ports("bond0", "", "mlx5_bond_0:1");
    EQUAL(devices.traffic_class.value, 41);
    EQUAL(devices.service_level.value, 5);
    EQUAL(devices.timeout.value, 22);
    EQUAL(devices.gid_index.value, 3);
    TRUE(!expect_ports("eno1", "mlx5_0", "mlx5_0:1").gid_index.source); /* it is for RoCE */

    set("UCX_IB_TRAFFIC_CLASS", "8");
    set("UCX_RC_MLX5_SL", "2");
    set("UCX_RC_TIMEOUT", "1s");
    set("UCX_IB_GID_INDEX", "2");
    devices = expect_ports("bond0", "", "mlx5_bond_0:1");
    TRUE(!devices.traffic_class.source && !devices.service_level.source &&
         !devices.timeout.source && !devices.gid_index.source);
    mock_sysfs_remove();
}
