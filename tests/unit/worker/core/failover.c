/* How a client finds a pair of ports, fails over, and comes back. Times are the script's. */
#include "tests/unit/worker/core/scripted_cluster.h"

#include "tests/support/c/expect.h"

static const char *const any[] = {"verbs", "ucx", "tcp", NULL};
static const char *const verbs_or_tcp[] = {"verbs", "tcp", NULL};
static const char *const only_verbs[] = {"verbs", NULL};

static struct uplink *const uplink = &cluster.client.uplink;

/* Connects a client with those transports on that many rails, all of which work. */
static void connect_on_rails(const char *const *names, int rail_count)
{
    cluster_make(names, rail_count);
    cluster_settle();
    SAME_TEXT(cluster_link(), "rail0>rail0");
}

/* Changes a rail in mid-pass, and returns how long the rows then take to be stored. */
static int64_t push_after_change(int rail, enum rail_health health)
{
    cluster.rails[rail] = health;
    cluster_push(1000);
    return cluster_settle();
}

static void expect_end(const char *words)
{
    EQUAL(cluster.client.state, CLIENT_ENDED);
    CONTAINS(cluster.client.error.message, words);
}

Test(failover, an_unreachable_rail_costs_under_a_second_and_is_no_failover)
{
    cluster_make(verbs_or_tcp, 2);
    cluster.rails[0] = RAIL_SILENT;
    TRUE(cluster_settle() < 700);
    SAME_TEXT(cluster_link(), "rail1>rail1");
    EQUAL(uplink->choice.failovers, 0);
    EQUAL(client_reconnects(&cluster.client), 0);
}

Test(failover, a_first_proof_that_is_slow_keeps_a_rank_on_its_own_rail)
{
    cluster_make(verbs_or_tcp, 2);
    cluster.proof_ms = 500;
    cluster_settle();
    SAME_TEXT(cluster_link(), "rail0>rail0");
    EQUAL(cluster.link_requests, 1);
}

Test(failover, a_gpu_moves_the_link_to_its_nic_however_that_is_cabled)
{
    cluster_make(verbs_or_tcp, 8);
    cluster.crossing = 1;
    cluster_settle();
    uplink_set_gpu(uplink, "6", cluster.now);
    TRUE(!client_is_ready(&cluster.client));
    TRUE(cluster_settle() < 1000);
    SAME_TEXT(cluster_link(), "rail6>rail7");
    EQUAL(uplink->choice.failovers, 0);
    EQUAL(client_reconnects(&cluster.client), 0);
}

Test(failover, a_link_that_is_nearest_the_gpu_stays)
{
    connect_on_rails(verbs_or_tcp, 8);
    uplink_set_gpu(uplink, "0", cluster.now);
    TRUE(client_is_ready(&cluster.client));
}

Test(failover, a_gpu_whose_rail_is_unreachable_gets_another)
{
    connect_on_rails(verbs_or_tcp, 2);
    cluster.rails[1] = RAIL_SILENT;
    uplink_set_gpu(uplink, "1", cluster.now);
    TRUE(cluster_settle() < 800);
    SAME_TEXT(cluster_link(), "rail0>rail0");
    EQUAL(uplink->choice.failovers, 0);
}

Test(failover, a_gpus_dead_rail_costs_under_a_second_with_eight_partners_to_try)
{
    connect_on_rails(verbs_or_tcp, 8);
    cluster.rails[5] = RAIL_SILENT;
    uplink_set_gpu(uplink, "5", cluster.now);
    TRUE(cluster_settle() < 1000);
    SAME_TEXT(cluster_link(), "rail0>rail0");
    EQUAL(cluster.link_requests, 1 + 8 + 1 + 1);
}

Test(failover, a_gpu_gets_its_nic_even_if_that_is_slow_to_prove)
{
    connect_on_rails(verbs_or_tcp, 2);
    cluster.proof_ms = 400;
    uplink_set_gpu(uplink, "1", cluster.now);
    cluster_settle();
    SAME_TEXT(cluster_link(), "rail1>rail1");
}

Test(failover, a_gpu_gets_its_nic_even_if_that_was_silent_at_first)
{
    cluster_make(verbs_or_tcp, 2);
    cluster.rails[0] = RAIL_SILENT;
    cluster_settle();
    cluster.rails[0] = RAIL_WORKS;
    uplink_set_gpu(uplink, "0", cluster.now);
    cluster_settle();
    SAME_TEXT(cluster_link(), "rail0>rail0");
}

Test(failover, a_busy_machine_has_longer_for_its_proof)
{
    cluster_make(verbs_or_tcp, 2);
    cluster.rails[0] = RAIL_SILENT; /* since the first proof has long anyway */
    cluster.turn_ms = 100;
    cluster.proof_ms = 600;
    cluster_settle();
    SAME_TEXT(cluster_link(), "rail1>rail1");
    EQUAL(cluster.link_requests, 2);
}

Test(failover, a_proof_that_is_slow_passes_in_the_patient_round)
{
    cluster_make(verbs_or_tcp, 2);
    cluster.proof_ms = 700;
    cluster_settle();
    SAME_TEXT(cluster_link(), "rail0>rail0");
    TRUE(cluster.link_requests > 4);
}

Test(failover, a_busy_aggregator_is_not_taken_for_an_unreachable_rail)
{
    cluster_make(verbs_or_tcp, 2);
    cluster.turn_ms = 2000;
    cluster_settle();
    SAME_TEXT(cluster_link(), "rail0>rail0");
    EQUAL(cluster.link_requests, 1);
}

Test(failover, a_slow_aggregator_is_not_taken_for_a_dead_rail)
{
    connect_on_rails(verbs_or_tcp, 2);
    cluster.turn_ms = 8000;
    cluster.turn_bytes = 100;
    TRUE(push_after_change(0, RAIL_WORKS) > 2 * (int64_t)CLUSTER_LEASE_MS);
    EQUAL(uplink->stored, 1000);
    EQUAL(cluster.link_requests, 1);
}

Test(failover, rails_that_die_loudly_are_left_at_once_and_tcp_is_last)
{
    connect_on_rails(verbs_or_tcp, 2);
    TRUE(push_after_change(0, RAIL_DOWN) < 50);
    TRUE(push_after_change(1, RAIL_DOWN) < 50);
    EQUAL(uplink->stored, 2000);
    SAME_TEXT(buffer_text(&cluster.failovers),
              "from verbs (rail0:1 to rail0:1) to verbs (rail1:1 to rail1:1): the port is down\n"
              "from verbs (rail1:1 to rail1:1) to tcp: the port is down\n");
    EQUAL(uplink->choice.failovers, 2);
    EQUAL(cluster.reported_errors, 2);
    SAME_TEXT(choice_notes(&uplink->choice), "verbs: every port is down");
}

Test(failover, rails_that_die_silently_are_left_well_within_the_lease)
{
    connect_on_rails(verbs_or_tcp, 2);
    TRUE(push_after_change(0, RAIL_SILENT) < 4000);
    SAME_TEXT(cluster_link(), "rail1>rail1");
    TRUE(push_after_change(1, RAIL_SILENT) < 6000);
    SAME_TEXT(cluster_link(), "tcp");
    EQUAL(uplink->choice.failovers, 2);
    CONTAINS(choice_notes(&uplink->choice), "verbs: no pair of RDMA ports works (rail");
}

Test(failover, a_whole_fabric_that_dies_is_left_for_tcp_and_ucx_is_not_started)
{
    connect_on_rails(any, 8);
    for (int rail = 0; rail < 8; rail++)
        cluster.rails[rail] = RAIL_SILENT;
    TRUE(push_after_change(0, RAIL_SILENT) < CLUSTER_LEASE_MS / 3);
    SAME_TEXT(cluster_link(), "tcp");
    EQUAL(uplink->choice.failovers, 1);
}

Test(failover, rails_that_pass_the_proof_but_lose_rows_are_left)
{
    connect_on_rails(verbs_or_tcp, 4);
    for (int rail = 0; rail < 4; rail++)
        cluster.rails[rail] = RAIL_LOSES_ROWS;
    push_after_change(0, RAIL_LOSES_ROWS);
    SAME_TEXT(cluster_link(), "tcp");
    EQUAL(uplink->stored, 1000);
}

Test(failover, a_link_that_breaks_once_is_made_again_and_that_is_no_failover)
{
    connect_on_rails(verbs_or_tcp, 2);
    cluster.rails[0] = RAIL_SILENT;
    cluster_push(1000);
    cluster_run(1000);
    push_after_change(0, RAIL_WORKS);
    SAME_TEXT(cluster_link(), "rail0>rail0");
    EQUAL(uplink->choice.failovers, 0);
    EQUAL(client_reconnects(&cluster.client), 1);
}

Test(failover, a_pair_that_has_failed_is_tried_after_the_others)
{
    connect_on_rails(verbs_or_tcp, 3);
    push_after_change(0, RAIL_SILENT);
    cluster.rails[0] = RAIL_WORKS;
    push_after_change(1, RAIL_DOWN);
    SAME_TEXT(cluster_link(), "rail2>rail2");
    push_after_change(2, RAIL_DOWN);
    SAME_TEXT(cluster_link(), "rail0>rail0");
}

Test(failover, a_control_connection_that_dies_with_the_rail_moves_to_the_next_address)
{
    connect_on_rails(verbs_or_tcp, 2);
    cluster.dead_routes = 1;
    cluster.retries = 1; /* since the aggregator still has the old connection */
    TRUE(push_after_change(0, RAIL_SILENT) < CLUSTER_LEASE_MS / 2);
    SAME_TEXT(cluster_link(), "rail1>rail1");
    EQUAL(uplink->stored, 1000);
    EQUAL(uplink->choice.failovers, 1);
}

Test(failover, a_worker_that_allows_only_verbs_waits_for_a_rail_to_come_back)
{
    connect_on_rails(only_verbs, 1);
    cluster.rails[0] = RAIL_DOWN;
    cluster_run(CLUSTER_LEASE_MS - 1000);
    push_after_change(0, RAIL_WORKS);
    EQUAL(uplink->stored, 1000);
}

Test(failover, tcp_is_not_taken_if_the_user_has_ruled_it_out)
{
    connect_on_rails(only_verbs, 1);
    TRUE(push_after_change(0, RAIL_DOWN) < CLUSTER_LEASE_MS + 1000);
    expect_end("Add tcp to MUSTER_TRANSPORT");
    expect_end("verbs: every port is down");
}

Test(failover, tcp_is_not_taken_if_the_admin_has_ruled_it_out)
{
    cluster.withheld = transport_bit("tcp");
    connect_on_rails(verbs_or_tcp, 1);
    push_after_change(0, RAIL_SILENT);
    expect_end("Add tcp to the aggregator's --transports");
    expect_end("rail0:1 does not reach the aggregator's rail0:1");
}

Test(failover, tcp_is_not_taken_if_gpudirect_is_required)
{
    connect_on_rails(verbs_or_tcp, 1);
    uplink->choice.needs_gpu_reads = true;
    push_after_change(0, RAIL_DOWN);
    expect_end("MUSTER_GPUDIRECT=require rules out");
}

Test(failover, rejected_links_lead_to_the_next_nic_and_after_a_lease_to_their_cause)
{
    const struct muster_error cause = {MUSTER_E_UNSUPPORTED, "it cannot read the GPU"};
    connect_on_rails(verbs_or_tcp, 2);
    uplink->choice.needs_gpu_reads = uplink->is_held = true;
    uplink_reject_link(uplink, &cause, cluster.now);
    cluster_settle();
    SAME_TEXT(cluster_link(), "rail1>rail1");
    while (cluster.client.state != CLIENT_ENDED && cluster.now < 2 * (int64_t)CLUSTER_LEASE_MS) {
        uplink_reject_link(uplink, &cause, cluster.now);
        cluster_settle();
    }
    expect_end("it cannot read the GPU");
}

Test(failover, the_next_open_goes_back_to_the_best_link)
{
    connect_on_rails(verbs_or_tcp, 2);
    push_after_change(0, RAIL_DOWN);
    push_after_change(1, RAIL_DOWN);
    push_after_change(1, RAIL_WORKS);
    SAME_TEXT(cluster_link(), "tcp");
    cluster_open();
    SAME_TEXT(cluster_link(), "rail1>rail1");
    SAME_TEXT(choice_notes(&uplink->choice), "");
    cluster.rails[0] = RAIL_WORKS;
    cluster_open();
    SAME_TEXT(cluster_link(), "rail0>rail0");
    EQUAL(uplink->choice.failovers, 2);
    EQUAL(client_reconnects(&cluster.client), 2);
}

Test(failover, an_open_goes_back_from_verbs_to_local)
{
    static const char *const names[] = {"local", "verbs", NULL};
    cluster.withheld = transport_bit("local");
    connect_on_rails(names, 2);
    cluster.withheld = 0;
    client_reconnect(&cluster.client, cluster.now);
    cluster_run(5000);
    cluster_open();
    SAME_TEXT(cluster_link(), "local");
}

Test(failover, few_passes_wait_for_a_rail_that_passes_the_proof_but_loses_rows)
{
    connect_on_rails(verbs_or_tcp, 1);
    cluster.rails[0] = RAIL_LOSES_ROWS;
    int slow_passes = 0;
    for (int i = 0; i < 100; i++) {
        cluster_open();
        cluster_push(10);
        slow_passes += cluster_settle() > 1000;
    }
    EQUAL(slow_passes, 7);
    cluster.rails[0] = RAIL_WORKS;
    for (int i = 0; i < 64; i++)
        cluster_open();
    SAME_TEXT(cluster_link(), "rail0>rail0");
}

Test(failover, opens_leave_the_best_link_alone)
{
    connect_on_rails(verbs_or_tcp, 8);
    cluster_run(5000);
    for (int i = 0; i < 10; i++)
        cluster_open();
    EQUAL(cluster.link_requests, 1);
}

Test(failover, few_opens_wait_for_a_better_link_that_never_works)
{
    cluster_make(verbs_or_tcp, 8);
    for (int rail = 0; rail < 8; rail++)
        cluster.rails[rail] = RAIL_SILENT;
    cluster_settle();
    TRUE(cluster_open() < 10); /* it has only just failed */
    cluster_run(5000);
    int slow_opens = 0;
    for (int i = 0; i < 100; i++) {
        int64_t duration_ms = cluster_open();
        TRUE(duration_ms < 1300);
        slow_opens += duration_ms >= 10;
    }
    EQUAL(slow_opens, 6);
    SAME_TEXT(cluster_link(), "tcp");
    EQUAL(uplink->choice.failovers, 0);
}

Test(failover, rdma_cm_has_a_second_try_and_more_at_a_later_open)
{
    cluster_make(verbs_or_tcp, 2);
    cluster.uses_rdma_cm = true;
    cluster.refusals = 2;
    cluster_settle();
    SAME_TEXT(cluster_link(), "tcp");
    EQUAL(cluster.link_requests, 3);
    cluster_run(5000);
    cluster_open();
    SAME_TEXT(cluster_link(), "verbs");
}

Test(failover, a_given_pair_is_the_only_one_tried)
{
    cluster_make(only_verbs, 8);
    uplink->choice.rails.only = (struct pair_name){{"rail2", 1}, {"rail3", 1}};
    TRUE(cluster_settle() < 1000);
    expect_end("(verbs: rail2:1 does not reach the aggregator's rail3:1)");
    EQUAL(cluster.link_requests, 2);
}
