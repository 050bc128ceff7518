/* The attributes of a queue pair, from two ports' addresses. Soft-RoCE has no LIDs and no
 * partitions, so this is where InfiniBand's are tested. */
#include <arpa/inet.h>

#include "common/transport/verbs/address.h"
#include "tests/support/c/expect.h"

static const struct rdma_settings defaults;

static struct local_end end_on(struct rdma_port port, const char *gid,
                               const struct rdma_settings *settings)
{
    EQUAL(inet_pton(AF_INET6, gid, port.gid), 1);
    struct local_end end = local_end_of(&port, settings);
    end.address.mtu = IBV_MTU_4096;
    end.address.queue_pair = 100U + port.lid;
    end.address.first_sequence_number = 5000U + port.lid;
    return end;
}

static struct local_end infiniband(uint16_t lid, const char *gid,
                                   const struct rdma_settings *settings)
{
    return end_on(
        (struct rdma_port){"mlx5_0", 1, .kind = PORT_INFINIBAND, .lid = lid, .pkey = 0xFFFF}, gid,
        settings);
}

static struct local_end roce(const char *gid, bool is_v2)
{
    return end_on(
        (struct rdma_port){"mlx5_1", 2, .kind = PORT_ROCE, .gid_index = 3, .roce_v2 = is_v2}, gid,
        &defaults);
}

static struct ibv_qp_attr attributes;

/* Gives `own` the peer's address as it would come over the control connection. */
static int pair(struct local_end own, struct local_end peer)
{
    struct queue_pair_address parsed;
    TRY(address_parse(&peer.address, sizeof peer.address, &parsed, &error));
    return address_attributes(&own, &parsed, &attributes, &error);
}

static void expect_destination_gid(const char *expected)
{
    char text[INET6_ADDRSTRLEN];
    TRUE(attributes.ah_attr.is_global);
    SAME_TEXT(inet_ntop(AF_INET6, attributes.ah_attr.grh.dgid.raw, text, sizeof text), expected);
}

Test(addresses, infiniband_goes_to_the_peers_lid_with_the_smaller_mtu)
{
    struct local_end own = infiniband(7, "fe80::1", &defaults);
    struct local_end peer = infiniband(9, "fe80::2", &defaults);
    peer.address.mtu = IBV_MTU_2048;
    OK(pair(own, peer));
    EQUAL(attributes.ah_attr.dlid, 9);
    EQUAL(attributes.dest_qp_num, 109);
    EQUAL(attributes.sq_psn, 5007);
    EQUAL(attributes.rq_psn, 5009);
    EQUAL(attributes.path_mtu, IBV_MTU_2048);
    EQUAL(attributes.ah_attr.sl, 0);
    EQUAL(attributes.timeout, 18);
    OK(pair(peer, own));
    EQUAL(attributes.path_mtu, IBV_MTU_2048);
}

Test(addresses, ports_with_one_lid_on_separate_rails_are_told_apart_by_their_gids)
{
    struct local_end own = infiniband(7, "fe80::1", &defaults);
    OK(pair(own, infiniband(9, "fe80::a088:c203:0:2", &defaults)));
    expect_destination_gid("fe80::a088:c203:0:2");
    OK(pair(own, infiniband(9, "fe80::a088:c203:0:3", &defaults)));
    expect_destination_gid("fe80::a088:c203:0:3");
}

Test(addresses, another_subnet_is_reached_by_the_lid_in_its_gid)
{
    struct local_end own = infiniband(7, "fec0:0:1001:1::1", &defaults);
    OK(pair(own, infiniband(9, "fec0:0:1002:1::2", &defaults)));
    EQUAL(attributes.ah_attr.dlid, 9);
    OK(pair(own, infiniband(9, "fec0:0:1002:2::2", &defaults)));
    EQUAL(attributes.ah_attr.dlid, 0x1002);
    OK(pair(own, infiniband(9, "fec0:0:0:2::2", &defaults)));
    EQUAL(attributes.ah_attr.dlid, 9);
}

Test(addresses, an_end_with_no_quality_of_service_of_its_own_takes_the_peers)
{
    const struct rdma_settings job = {.traffic_class = {"NCCL_IB_TC", 160},
                                      .service_level = {"NCCL_IB_SL", 3},
                                      .timeout = {"NCCL_IB_TIMEOUT", 22}};
    const struct rdma_settings zero = {.service_level = {"MUSTER_IB_SL", 0}};
    struct local_end worker = infiniband(7, "fe80::1", &job);
    OK(pair(worker, infiniband(9, "fe80::2", &zero)));
    EQUAL(attributes.ah_attr.sl, 3);
    EQUAL(attributes.ah_attr.grh.traffic_class, 160);
    EQUAL(attributes.timeout, 22);
    OK(pair(infiniband(9, "fe80::2", &defaults), worker));
    EQUAL(attributes.ah_attr.sl, 3);
    OK(pair(infiniband(9, "fe80::2", &zero), worker));
    EQUAL(attributes.ah_attr.sl, 0);
    EQUAL(attributes.ah_attr.grh.traffic_class, 160);
}

static struct local_end in_partition(uint16_t pkey, int index)
{
    return end_on((struct rdma_port){"mlx5_0", 1, .lid = 7, .pkey = pkey, .pkey_index = index},
                  "fe80::1", &defaults);
}

Test(addresses, a_partition_needs_both_ends_and_one_full_member)
{
    OK(pair(in_partition(0x0012, 2), in_partition(0x8012, 5)));
    EQUAL(attributes.pkey_index, 2);
    FAILS(pair(in_partition(0x0012, 2), in_partition(0x0012, 5)), MUSTER_E_DISCONNECTED,
          "a full member");
    struct local_end own = in_partition(0x8012, 2);
    FAILS(pair(own, in_partition(0xFFFF, 0)), MUSTER_E_DISCONNECTED,
          "partition keys 0x8012 and 0xffff cannot talk; set MUSTER_IB_PKEY");
    own.peer_may_follow = true;
    OK(pair(own, in_partition(0xFFFF, 0)));
}

Test(addresses, roce_goes_from_the_chosen_gid_to_the_peers_and_may_be_routed)
{
    OK(pair(roce("::ffff:10.0.0.1", true), roce("::ffff:10.0.1.2", true)));
    expect_destination_gid("::ffff:10.0.1.2");
    EQUAL(attributes.ah_attr.grh.sgid_index, 3);
    EQUAL(attributes.ah_attr.grh.hop_limit, 255);
    EQUAL(attributes.ah_attr.dlid, 0);
    EQUAL(attributes.ah_attr.port_num, 2);
    EQUAL(attributes.port_num, 2);
}

Test(addresses, ports_of_different_kinds_fail_as_a_pair)
{
    struct local_end own = roce("::ffff:10.0.0.1", true);
    FAILS(pair(own, infiniband(9, "fe80::2", &defaults)), MUSTER_E_DISCONNECTED,
          "this port uses RoCE v2 over IPv4, and the peer's InfiniBand");
    FAILS(pair(own, roce("::ffff:10.0.0.2", false)), MUSTER_E_DISCONNECTED, "RoCE v1");
    FAILS(pair(own, roce("fd00::2", true)), MUSTER_E_DISCONNECTED, "over IPv6");
}

#define REFUSED(field, value)                                                                      \
    do {                                                                                           \
        struct local_end peer = good;                                                              \
        peer.address.field = value;                                                                \
        FAILS(pair(good, peer), MUSTER_E_PROTOCOL, "malformed address");                           \
    } while (0)

Test(addresses, a_peers_address_is_checked)
{
    struct local_end good = infiniband(9, "fe80::2", &defaults);
    REFUSED(queue_pair, 1);
    REFUSED(queue_pair, MAX_24_BITS);
    REFUSED(first_sequence_number, MAX_24_BITS + 1);
    REFUSED(lid, 0);
    REFUSED(lid, 0xC000);
    REFUSED(fabric, 0);
    REFUSED(fabric, 4);
    REFUSED(mtu, 0);
    REFUSED(mtu, IBV_MTU_4096 + 1);
    REFUSED(traffic_class, 256);
    REFUSED(traffic_class, -2);
    REFUSED(service_level, 16);
    REFUSED(service_level, -2);
    static const char *const groups[] = {"::", "ff02::1", "::ffff:224.0.0.1"};
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        FAILS(pair(good, roce(groups[i], true)), MUSTER_E_PROTOCOL, "malformed address");
    struct queue_pair_address parsed;
    FAILS(address_parse(&good.address, sizeof good.address - 1, &parsed, &error), MUSTER_E_PROTOCOL,
          "malformed address");
}

Test(addresses, a_peers_name_is_bounded_and_plain)
{
    struct port_identity identity = {"a\"\033[2J\n<b>\xC3\xA9", {0xFE, 0x80, [15] = 1}, 2};
    struct link_port text = port_identity_text(&identity);
    SAME_TEXT(text.nic, "a??[2J??b???");
    SAME_TEXT(text.gid, "fe80::1");
    memset(identity.nic, 'x', sizeof identity.nic);
    text = port_identity_text(&identity);
    EQUAL(strlen(text.nic), 63);
}

static bool read_pkey(void *context, uint16_t index, uint16_t *pkey)
{
    static const uint16_t table[] = {0xFFFF, 0x0001, 0, 0x8001, 0x0001, 0x0002};
    (void)context;
    if (index >= COUNT_OF(table))
        return false;
    *pkey = table[index];
    return true;
}

Test(addresses, an_end_with_no_partition_set_takes_the_peers_as_a_full_member_if_it_can)
{
    const struct {
        bool is_set;
        uint16_t wanted, pkey, index;
    } cases[] = {
        {false, 0x0001, 0x8001, 3}, {false, 0x8002, 0x0002, 5}, {false, 0x8003, 0xFFFF, 0},
        {false, 0x8000, 0xFFFF, 0}, {true, 0x8001, 0xFFFF, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct local_end own = infiniband(7, "fe80::1", &defaults);
        own.partition_is_set = cases[i].is_set;
        follow_partition(&own, cases[i].wanted, read_pkey, NULL);
        EQUAL(own.address.pkey, cases[i].pkey);
        EQUAL(own.pkey_index, cases[i].index);
    }
}
