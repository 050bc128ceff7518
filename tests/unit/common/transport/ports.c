#include "common/transport/ports.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/buffer.h"
#include "tests/support/c/expect.h"
#include "tests/unit/common/transport/mock_node.h"

#define RAILS "mlx5_0 mlx5_1 mlx5_2 mlx5_3 mlx5_4 mlx5_5 mlx5_6 mlx5_7 "

static const char *sysfs;
static struct rdma_settings settings;
static struct rdma_port ports[MAX_RDMA_PORTS];
static size_t count;

/* Loads the settings from an environment that has only that variable, and checks them. */
static int set(const char *name, const char *value)
{
    clearenv();
    setenv(name, value, 1);
    OK(rdma_settings_load(&settings, &error));
    return ports_check(sysfs, &settings, &error);
}

static int find_usable(void)
{
    return ports_usable(sysfs, &settings, NULL, ports, &count, &error);
}

static void expect_usable(const char *expected)
{
    OK(find_usable());
    struct buffer names = {0};
    for (size_t i = 0; i < count; i++)
        buffer_printf(&names, "%s ", ports[i].nic);
    SAME_TEXT(buffer_text(&names), expected);
    buffer_free(&names);
}

static void expect_gid(const struct rdma_port *port, int index, const char *gid)
{
    char text[INET6_ADDRSTRLEN];
    SAME_TEXT(inet_ntop(AF_INET6, port->gid, text, sizeof text), gid);
    EQUAL(port->gid_index, index);
}

static void expect_addresses(int family, size_t capacity, const char *expected)
{
    struct address addresses[16];
    struct buffer list = {0};
    for (size_t i = 0, n = ports_addresses(sysfs, &settings, family, addresses, capacity); i < n;
         i++) {
        char text[ADDRESS_TEXT_BYTES];
        address_format(&addresses[i], text);
        buffer_printf(&list, "%.*s ", (int)strlen(text) - 2, text);
    }
    SAME_TEXT(buffer_text(&list), expected);
    buffer_free(&list);
}

Test(ports, infiniband_needs_no_ip_address)
{
    sysfs = mock_node_create(MOCK_INFINIBAND, 1);
    expect_usable(RAILS "mlx5_bond_0 ");
    const struct rdma_port *port = &ports[3];
    EQUAL(port->kind, PORT_INFINIBAND);
    EQUAL(port->lid, 19);
    EQUAL(port->rate_gbps, 400);
    EQUAL(port->pkey, 0xFFFF);
    expect_gid(port, 0, "fe80::a088:c203:1:3");
    SAME_TEXT(port->interface, "ib3");
    TRUE(port->address.size == 0 && !port->uses_rdma_cm);
    expect_addresses(AF_UNSPEC, 16, "172.16.0.1 ");

    OK(set("NCCL_IB_GID_INDEX", "5")); /* which is for RoCE only */
    expect_usable(RAILS);
    OK(set("MUSTER_RDMA_CM", "yes"));
    expect_usable("mlx5_bond_0 ");
    TRUE(ports[0].uses_rdma_cm);
    mock_sysfs_remove();
}

Test(ports, roce_takes_the_v2_gid_of_an_address_on_a_vlan_or_a_bond)
{
    sysfs = mock_node_create(MOCK_ROCE, 1);
    expect_usable(RAILS "mlx5_bond_0 ");
    expect_gid(&ports[7], 5, "::ffff:10.7.0.1");
    SAME_TEXT(ports[7].interface, "eth7.100");
    TRUE(ports[7].kind == PORT_ROCE && ports[7].roce_v2 && ports[7].prefix_bits == 24);
    expect_gid(&ports[8], 3, "::ffff:172.16.0.1");
    SAME_TEXT(ports[8].interface, "bond0");
    EQUAL(ports[8].prefix_bits, 16);
    expect_addresses(AF_INET, 3, "10.0.0.1 10.1.0.1 10.2.0.1 ");
    expect_addresses(AF_INET6, 3, "");
    mock_sysfs_remove();
}

Test(ports, roce_prefers_ipv4_to_ipv6_and_that_to_link_local)
{
    sysfs = mock_sysfs_create();
    mock_add_nic("mlx5_0", NULL, "Ethernet");
    FAILS(find_usable(), MUSTER_E_UNSUPPORTED, "mlx5_0:1 has no GID; give its interface");
    static const char *const better_and_better[] = {"fe80::1", "2001:db8::1", "::ffff:10.0.0.1"};
    for (int i = 0; i < 3; i++) {
        mock_add_gids("mlx5_0", 2 * i, better_and_better[i], "eth0");
        mock_add_address("eth0", i < 2 ? better_and_better[i] : "10.0.0.1", 24);
        expect_usable("mlx5_0 ");
        expect_gid(ports, 2 * i + 1, better_and_better[i]);
        EQUAL(ports->address.size != 0, i > 0);
    }
    expect_addresses(AF_UNSPEC, 16, "10.0.0.1 ");
    expect_addresses(AF_INET6, 16, "[2001:db8::1] ");
    OK(set("NCCL_IB_ADDR_FAMILY", "AF_INET6"));
    expect_usable("mlx5_0 ");
    expect_gid(ports, 3, "2001:db8::1");
    mock_sysfs_remove();
}

Test(ports, of_two_vlans_roce_takes_that_of_the_control_connection)
{
    sysfs = mock_node_create(MOCK_ROCE, 1);
    mock_add_gids("mlx5_0", 8, "10.200.0.1", "eth0.200");
    mock_add_address("eth0.200", "10.200.0.1", 24);
    OK(set("MUSTER_NICS", "=mlx5_0,mlx5_1"));
    expect_addresses(AF_UNSPEC, 16, "10.0.0.1 10.1.0.1 10.200.0.1 ");
    struct sockets control;
    OK(sockets_init_numeric(&control, "10.200.0.1:5", "", &error));
    OK(ports_usable(sysfs, &settings, control.addresses, ports, &count, &error));
    expect_gid(&ports[0], 9, "::ffff:10.200.0.1");
    expect_gid(&ports[1], 5, "::ffff:10.1.0.1");
    mock_sysfs_remove();
}

Test(ports, a_container_finds_its_own_gid_among_those_of_other_namespaces)
{
    sysfs = mock_sysfs_create();
    mock_add_nic("mlx5_0", NULL, "Ethernet");
    mock_add_gids("mlx5_0", 44, "10.0.0.7", "net1");
    mock_add_address("net1", "10.0.0.7", 24);
    expect_usable("mlx5_0 ");
    expect_gid(ports, 45, "::ffff:10.0.0.7");

    for (int i = 0; i < 44; i += 2) /* some kernels show them */
        mock_add_gids("mlx5_0", i, "10.0.0.6", "net1");
    expect_usable("mlx5_0 ");
    expect_gid(ports, 45, "::ffff:10.0.0.7");
    expect_addresses(AF_UNSPEC, 16, "10.0.0.7 ");
    mock_sysfs_remove();
}

Test(ports, a_container_uses_only_the_nics_that_it_was_given)
{
    sysfs = mock_sysfs_create();
    FAILS(find_usable(), MUSTER_E_UNSUPPORTED, "this host has no RDMA device");
    for (int i = 0; i <= MAX_RDMA_PORTS + 1; i++) {
        char nic[32];
        snprintf(nic, sizeof nic, "mlx5_%d", i);
        mock_add_nic(nic, NULL, "InfiniBand");
        if (i != MAX_RDMA_PORTS)
            mock_withhold_device(nic);
    }
    expect_usable("mlx5_64 ");
    OK(set("MUSTER_NICS", "mlx5_65"));
    mock_withhold_device("mlx5_64");
    mock_port_write("mlx5_0", "state", "1: DOWN");
    OK(set("MUSTER_NICS", ""));
    FAILS(find_usable(), MUSTER_E_UNSUPPORTED, "mlx5_0:1 has no file in /dev/infiniband");
    mock_sysfs_remove();
}

Test(ports, iwarp_needs_an_address_and_efa_is_not_for_verbs)
{
    sysfs = mock_sysfs_create();
    mock_add_address("eno1", "192.0.2.1", 24);
    mock_add_nic("rdmap16s27", NULL, "Unknown");
    mock_sysfs_write("class/infiniband/rdmap16s27", "node_type", "7: unspecified");
    FAILS(find_usable(), MUSTER_E_UNSUPPORTED, "use the ucx transport");
    mock_add_nic("irdma0", NULL, "Ethernet");
    mock_sysfs_write("class/infiniband/irdma0", "node_type", "4: RNIC");
    mock_sysfs_write("class/infiniband/irdma0/device/net/eth0", "dev_port", "0");
    mock_sysfs_write("class/infiniband/irdma0/device/net/eth0/upper_eth0.5", "dev_port", "0");
    FAILS(find_usable(), MUSTER_E_UNSUPPORTED, "irdma0:1 has no IP address, which rdma_cm needs");
    mock_add_address("eth0.5", "10.0.0.1", 24);
    expect_usable("irdma0 ");
    TRUE(ports->kind == PORT_IWARP && ports->uses_rdma_cm);
    expect_addresses(AF_UNSPEC, 16, "10.0.0.1 ");
    mock_sysfs_remove();
}

Test(ports, a_partition_is_named_by_its_key_or_its_index)
{
    sysfs = mock_node_create(MOCK_INFINIBAND, 1);
    mock_port_write("mlx5_1", "pkeys/1", "0x0001");
    mock_port_write("mlx5_1", "pkeys/3", "0x8001");
    mock_port_write("mlx5_2", "pkeys/1", "0x0001");
    mock_add_address("ib0", "10.0.0.1", 24);
    mock_add_ipoib("mlx5_0", "ib0.8001", "0x8001");
    mock_add_address("ib0.8001", "10.1.0.1", 24);
    expect_addresses(AF_UNSPEC, 16, "10.0.0.1 172.16.0.1 10.1.0.1 ");
    static const char *const keys[] = {"0x8001", "0x1", "32769"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        OK(set("MUSTER_IB_PKEY", keys[i]));
        expect_usable(RAILS);
        TRUE(ports[0].pkey_index == 1 && ports[0].pkey == 0x8001);
        TRUE(ports[1].pkey_index == 3 && ports[1].pkey == 0x8001);
        TRUE(ports[2].pkey_index == 1 && ports[2].pkey == 0x0001);
        SAME_TEXT(ports[0].interface, "ib0.8001");
    }
    OK(set("NCCL_IB_PKEY", "0x3"));
    expect_usable("mlx5_1 ");
    OK(set("MUSTER_IB_PKEY", "3"));
    expect_usable("mlx5_1 ");
    EQUAL(ports->pkey_index, 3);
    mock_sysfs_remove();
}

Test(ports, the_filter_keeps_jobs_off_the_storage_network)
{
    sysfs = mock_node_create(MOCK_INFINIBAND, 1);
    OK(set("MUSTER_NICS", "^mlx5_bond"));
    expect_usable(RAILS);
    expect_addresses(AF_UNSPEC, 16, "");
    OK(set("MUSTER_NICS", "mlx5_10")); /* its cable may yet be plugged in */
    FAILS(find_usable(), MUSTER_E_UNSUPPORTED, "mlx5_10:1 is DOWN; check its cable");
    mock_sysfs_remove();
}

Test(ports, what_this_host_lacks_is_refused_with_what_it_has)
{
    sysfs = mock_node_create(MOCK_INFINIBAND, 1);
    FAILS(set("MUSTER_NICS", "mlx5_0,mlx5_l"), MUSTER_E_INVALID,
          "names \"mlx5_l\", but this host's RDMA ports are mlx5_0:1, mlx5_1:1, mlx5_2:1, ");
    CONTAINS(error.message, "mlx5_7:1, mlx5_10:1, mlx5_bond_0:1");
    FAILS(set("MUSTER_NICS", "^mlx5_0:2"), MUSTER_E_INVALID, "names \"mlx5_0:2\"");
    FAILS(set("MUSTER_NICS", "=mlx5"), MUSTER_E_INVALID, "names \"mlx5\"");
    FAILS(set("MUSTER_IB_PKEY", "0x8002"), MUSTER_E_INVALID, "names no partition");
    SAME_TEXT(strstr(error.message, "keys are"), "keys are 0xffff (index 0), 0x8001 (index 1)");
    FAILS(set("MUSTER_IB_PKEY", "2"), MUSTER_E_INVALID, "MUSTER_IB_PKEY=2 names no partition");
    FAILS(set("MUSTER_IB_PKEY", "0x8000"), MUSTER_E_INVALID, "names no partition");

    OK(set("NCCL_IB_HCA", "mlx4"));
    FAILS(find_usable(), MUSTER_E_UNSUPPORTED, "is left out by NCCL_IB_HCA");
    OK(set("NCCL_IB_PKEY", "2"));
    FAILS(find_usable(), MUSTER_E_UNSUPPORTED, "has no partition for NCCL_IB_PKEY=2");
    mock_sysfs_remove();
}

Test(ports, a_gid_index_is_taken_as_given_or_refused)
{
    sysfs = mock_node_create(MOCK_ROCE, 1);
    OK(set("MUSTER_IB_GID_INDEX", "4"));
    expect_usable(RAILS);
    expect_gid(ports, 4, "::ffff:10.0.0.1");
    TRUE(!ports->roce_v2);
    FAILS(set("MUSTER_IB_GID_INDEX", "7"), MUSTER_E_INVALID,
          "4 (v1 ::ffff:10.0.0.1), 5 (v2 ::ffff:10.0.0.1)");
    OK(set("NCCL_IB_GID_INDEX", "7"));
    FAILS(find_usable(), MUSTER_E_UNSUPPORTED, "has no GID for NCCL_IB_GID_INDEX=7");
    expect_addresses(AF_UNSPEC, 1, "10.0.0.1 ");
    mock_sysfs_remove();
}

Test(ports, a_host_with_no_rdma_refuses_only_a_nic_that_it_is_told_to_use)
{
    sysfs = mock_sysfs_create();
    FAILS(set("MUSTER_NICS", "mlx5_0"), MUSTER_E_INVALID, "this host has no RDMA device");
    OK(set("MUSTER_NICS", "^mlx5_0"));
    OK(set("NCCL_IB_HCA", "mlx5_0"));
    OK(set("MUSTER_IB_PKEY", "0x8001"));
    OK(set("MUSTER_IB_GID_INDEX", "3"));
    mock_sysfs_remove();
}
