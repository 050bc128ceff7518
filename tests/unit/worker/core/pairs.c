/* The order of pairs of ports, between training nodes of 8 GPUs and 8 NICs. */
#include "worker/core/pairs.h"

#include <stdio.h>

#include "tests/support/c/expect.h"
#include "tests/unit/common/transport/mock_node.h"

enum { STORAGE = MOCK_GPUS /* its index among the usable ports, after mlx5_0 to mlx5_7 */ };

static const char *sysfs;
static struct rdma_port own[MAX_RDMA_PORTS], theirs[MAX_RDMA_PORTS];
static struct listed_port peers[MAX_RDMA_PORTS];
static struct pairing pairing;
static struct port_pair pairs[MAX_RDMA_PORTS * MAX_RDMA_PORTS];
static size_t pair_count;

/* Makes the worker such a node, and the aggregator another, whose IP addresses end in 1. */
static void make_nodes(enum mock_fabric fabric)
{
    sysfs = mock_node_create(fabric, 2);
    pairing = (struct pairing){own, .peers = peers};
    OK(ports_usable(sysfs, &(struct rdma_settings){0}, NULL, own, &pairing.own_count, &error));
    EQUAL(pairing.own_count, MOCK_GPUS + 1);
    SAME_TEXT(own[STORAGE].nic, "mlx5_bond_0");
    memcpy(theirs, own, sizeof own);
    for (size_t i = 0; i < pairing.own_count; i++) {
        peers[i] = (struct listed_port){theirs[i].nic, 1, own[i].kind, own[i].rate_gbps};
        memcpy(peers[i].gid, own[i].gid, GID_BYTES);
        peers[i].gid[GID_BYTES - 1] = 1;
    }
    pairing.peer_count = pairing.own_count;
}

/* Orders the pairs of a worker with that GPU, or with none if it is -1. */
static void order(int gpu, uint32_t spread)
{
    struct pcie_route routes[MAX_RDMA_PORTS];
    for (size_t i = 0; gpu >= 0 && i < pairing.own_count; i++)
        routes[i] = topology_route(sysfs, mock_gpus[gpu], pairing.own[i].nic);
    struct pairing worker = pairing;
    worker.routes = gpu >= 0 ? routes : NULL;
    worker.spread = spread;
    pair_count = pairs_order(&worker, pairs);
}

/* The first `count` pairs, as "3>3 2>2". */
static const char *first_pairs(size_t count)
{
    static char text[256];
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += (size_t)snprintf(text + size, sizeof text - size, " %d>%d", pairs[i].own,
                                 pairs[i].peer);
    return text + 1;
}

/* Checks that 64 ranks, with a GPU each or none, load that many ports of each end equally. */
static void expect_even_load(bool have_gpus, int own_ports, int peer_ports)
{
    int own_load[MAX_RDMA_PORTS] = {0}, peer_load[MAX_RDMA_PORTS] = {0};
    for (uint32_t rank = 0; rank < 64; rank++) {
        order(have_gpus ? (int)(rank % MOCK_GPUS) : -1, 1003 + rank);
        own_load[pairs[0].own]++;
        peer_load[pairs[0].peer]++;
    }
    for (int i = 0; i < own_ports; i++)
        EQUAL(own_load[i], 64 / own_ports);
    for (int i = 0; i < peer_ports; i++)
        EQUAL(peer_load[i], 64 / peer_ports);
}

static void expect_each_gpu_on_its_rail(enum mock_fabric fabric)
{
    make_nodes(fabric);
    for (int gpu = 0; gpu < MOCK_GPUS; gpu++) {
        order(gpu, 5);
        EQUAL(pairs[0].own, gpu);
        EQUAL(pairs[0].peer, gpu);
    }
}

Test(pairs, each_gpu_first_tries_its_own_infiniband_rail)
{
    expect_each_gpu_on_its_rail(MOCK_INFINIBAND);
}

Test(pairs, each_gpu_first_tries_its_own_roce_rail)
{
    expect_each_gpu_on_its_rail(MOCK_ROCE);
}

Test(pairs, on_infiniband_the_nearest_nic_tries_every_partner_before_the_next_nic)
{
    make_nodes(MOCK_INFINIBAND);
    order(3, 0);
    SAME_TEXT(first_pairs(10), "3>3 3>0 3>1 3>2 3>4 3>5 3>6 3>7 2>2 2>0");
    EQUAL(pair_count, 8 * 8 + 1); /* InfiniBand is never paired with the storage's RoCE */
}

Test(pairs, on_roce_every_subnet_comes_before_any_routed_pair)
{
    make_nodes(MOCK_ROCE);
    order(3, 0);
    SAME_TEXT(first_pairs(4), "3>3 2>2 0>0 1>1");
    for (size_t i = 0; i < pair_count; i++)
        EQUAL(pairs[i].own == pairs[i].peer, i <= STORAGE);
}

Test(pairs, on_roce_the_subnet_counts_and_the_name_does_not)
{
    make_nodes(MOCK_ROCE);
    memcpy(peers[3].gid, own[6].gid, GID_BYTES - 1);
    memcpy(peers[6].gid, own[3].gid, GID_BYTES - 1);
    order(3, 0);
    SAME_TEXT(first_pairs(1), "3>6");
}

Test(pairs, a_routed_fabric_near_the_gpu_comes_before_a_shared_storage_subnet)
{
    make_nodes(MOCK_ROCE);
    for (int i = 0; i < MOCK_GPUS; i++)
        peers[i].gid[GID_BYTES - 2] = 77;
    order(3, 3);
    EQUAL(pairs[0].own, 3);
    EQUAL(pairs[0].peer, 3);
}

Test(pairs, infiniband_subnets_tell_the_rails_apart)
{
    make_nodes(MOCK_INFINIBAND);
    for (int i = 0; i < MOCK_GPUS; i++)
        own[i].gid[7] = peers[MOCK_GPUS - 1 - i].gid[7] = (uint8_t)i;
    order(1, 0);
    SAME_TEXT(first_pairs(2), "1>6 0>7");
}

Test(pairs, a_rail_is_found_by_name_when_a_port_is_down)
{
    make_nodes(MOCK_INFINIBAND);
    pairing.peers++; /* the aggregator lacks mlx5_0 */
    pairing.peer_count--;
    for (uint32_t spread = 0; spread < 7; spread++) {
        order(5, spread);
        TRUE(pairs[0].peer == 4 || pairs[1].peer == 4);
    }
}

Test(pairs, ranks_with_no_gpu_spread_over_the_fastest_nics)
{
    make_nodes(MOCK_INFINIBAND);
    own[STORAGE].rate_gbps = own[0].rate_gbps / 2;
    expect_even_load(false, 8, 8);
    order(-1, 6);
    SAME_TEXT(first_pairs(3), "6>6 7>7 0>0");
}

Test(pairs, workers_spread_over_an_aggregator_that_has_fewer_nics)
{
    make_nodes(MOCK_INFINIBAND);
    pairing.peer_count = 2;
    expect_even_load(true, 8, 2);
    expect_even_load(false, 8, 2);
}

Test(pairs, workers_with_fewer_nics_spread_over_all_of_the_aggregators)
{
    make_nodes(MOCK_INFINIBAND);
    pairing.own_count = 1;
    expect_even_load(true, 1, 8);
    pairing.own_count = 4;
    expect_even_load(false, 4, 8);
}

Test(pairs, workers_spread_over_nics_that_are_equally_near)
{
    make_nodes(MOCK_INFINIBAND);
    pairing.own_count = pairing.peer_count = 4; /* all on the first socket */
    for (uint32_t rank = 0; rank < 4; rank++) {
        order(7, rank);
        EQUAL(pairs[0].own, rank);
    }
}

Test(pairs, ports_that_need_rdma_cm_or_another_ip_version_are_in_no_pair)
{
    make_nodes(MOCK_ROCE);
    pairing.own_count = pairing.peer_count = 2;
    own[0].uses_rdma_cm = true;
    peers[0].gid[0] = 0xFD;
    order(-1, 0);
    EQUAL(pair_count, 1);
    SAME_TEXT(first_pairs(1), "1>1");
}

Test(pairs, the_most_ports_give_each_pair_once)
{
    make_nodes(MOCK_INFINIBAND);
    for (size_t i = 0; i < MAX_RDMA_PORTS; i++) {
        own[i] = own[0];
        peers[i] = peers[0];
    }
    pairing.own_count = pairing.peer_count = MAX_RDMA_PORTS;
    order(-1, UINT32_MAX);
    EQUAL(pair_count, COUNT_OF(pairs));
    bool is_listed[MAX_RDMA_PORTS][MAX_RDMA_PORTS] = {0};
    for (size_t i = 0; i < pair_count; i++) {
        TRUE(!is_listed[pairs[i].own][pairs[i].peer]);
        is_listed[pairs[i].own][pairs[i].peer] = true;
    }
}

Test(pairs, small_jobs_begin_at_different_ports_and_their_ranks_follow_on)
{
    struct hello a = {.world_size = 2, .launch = "job 17"},
                 b = {.world_size = 2, .launch = "job 18"};
    TRUE(pairs_spread_of(&a) % 8 != pairs_spread_of(&b) % 8);
    b = a;
    b.rank = b.session.bytes[0] = 1;
    EQUAL(pairs_spread_of(&b), pairs_spread_of(&a) + 1);
    b.rank = 0;
    a.world_size = b.world_size = 1;
    TRUE(pairs_spread_of(&a) % 8 != pairs_spread_of(&b) % 8);
}
