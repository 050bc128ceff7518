/* The two ways in which a verbs link connects, on the device of MUSTER_TEST_HOST. */
#include <stdlib.h>
#include <unistd.h>

#include "tests/transports/verbs/links/ends.h"
#include "tests/transports/verbs/links/spies.h"

static struct ends ends;

static void expect_names_at_both_ends(void)
{
    const struct link *worker = ends.worker.link, *aggregator = ends.aggregator.link;
    const struct link_port *named[] = {&worker->own_port, &worker->peer_port, &aggregator->own_port,
                                       &aggregator->peer_port};
    const struct rdma_port *port = ends.worker.params.port;
    for (size_t i = 0; i < COUNT_OF(named); i++) {
        SAME_TEXT(named[i]->nic, port->nic);
        EQUAL(named[i]->number, port->number);
        CONTAINS(named[i]->gid, port->kind == PORT_ROCE ? getenv("MUSTER_TEST_HOST") : "::");
    }
}

Test(connecting, rdma_cm_is_used_only_if_an_end_calls_for_it)
{
    for (int forced = 0; forced < 4; forced++) {
        ends = (struct ends){.worker.settings.force_rdma_cm = forced & 1,
                             .aggregator.settings.force_rdma_cm = forced & 2};
        OK(ends_connect(&ends));
        EQUAL(spies.cm_connects, forced);
        TRUE(!ends.worker.link->path_unproved);
        expect_names_at_both_ends();
        ends_carry_bytes(&ends);
        ends_close(&ends);
    }
}

Test(connecting, a_link_has_the_descriptors_that_it_declares)
{
    for (int forced = 0; forced < 2; forced++) {
        ends = (struct ends){.worker.settings.force_rdma_cm = forced};
        OK(ends_connect(&ends)); /* opens the device */
        ends_close(&ends);
        size_t before = count_descriptors(getpid());
        OK(ends_connect(&ends));
        EQUAL(ends.aggregator.link->extra_descriptors, 2);
        /* At each end, also the link's own and the control connection. */
        EQUAL(count_descriptors(getpid()), before + 8);
        ends_close(&ends);
        EQUAL(count_descriptors(getpid()), before);
    }
}

Test(connecting, the_traffic_class_and_the_timeout_reach_the_queue_pair)
{
    for (int forced = 0; forced < 2; forced++) {
        struct rdma_settings job = {.traffic_class = {"MUSTER_IB_TC", 104},
                                    .timeout = {"MUSTER_IB_TIMEOUT", 20},
                                    .force_rdma_cm = forced};
        ends = (struct ends){.worker.settings = job, .aggregator.settings.timeout = job.timeout};
        OK(ends_connect(&ends));
        struct ibv_qp_attr found;
        struct ibv_qp_init_attr unused;
        /* The aggregator's, which has the class from the worker. */
        EQUAL(ibv_query_qp(spies.newest_queue_pair, &found, IBV_QP_AV | IBV_QP_TIMEOUT, &unused),
              0);
        EQUAL(found.ah_attr.grh.traffic_class, 104);
        EQUAL(found.timeout, 20);
        ends_close(&ends);
    }
}

Test(connecting, ring_and_window_are_pinned_after_the_proof_and_with_relaxed_ordering)
{
    OK(ends_request(&ends));
    OK(ends_offer(&ends, ends.worker.link->request));
    OK(ends_await_offer(&ends));
    TRUE(ends.worker.link->path_unproved);
    EQUAL(spies.relaxed_bytes, 0);
    OK(ends_establish(&ends));
    EQUAL(spies.relaxed_bytes, RING_BYTES + WINDOW_BYTES + GPU_PROBE_BYTES);
}

Test(connecting, a_queue_pair_with_another_ticket_gets_no_window)
{
    OK(ends_request(&ends));
    OK(ends_offer(&ends, ends.worker.link->request));
    OK(ends_await_offer(&ends));
    ends.worker.params.ticket.bytes[15] ^= 1;
    FAILS(ends_establish(&ends), MUSTER_E_DISCONNECTED, "does not have the link's ticket");
    EQUAL(spies.relaxed_bytes, 0);
}

Test(connecting, a_malformed_request_is_refused)
{
    OK(ends_request(&ends));
    static const uint8_t zeros[256];
    FAILS(ends_offer(&ends, zeros), MUSTER_E_PROTOCOL, "malformed address");
}

Test(connecting, a_route_that_times_out_is_asked_for_four_times)
{
    ends.worker.settings.force_rdma_cm = true;
    spies.route_timeouts = 3;
    OK(ends_connect(&ends));
    EQUAL(spies.route_timeouts, 0);
    ends_close(&ends);
    spies.route_timeouts = 5;
    FAILS(ends_connect(&ends), MUSTER_E_DISCONNECTED, "ROUTE_ERROR");
    EQUAL(spies.route_timeouts, 1);
}

Test(connecting, rdma_cm_takes_no_port_that_is_excluded)
{
    struct rdma_settings other = {.nics_source = "MUSTER_NICS", .force_rdma_cm = true};
    OK(nic_filter_parse((char[]){"=other"}, "MUSTER_NICS", &other.nics, &error));
    ends = (struct ends){.worker.settings = other};
    FAILS(ends_connect(&ends), MUSTER_E_UNSUPPORTED, "MUSTER_NICS excludes this port");
    ends_close(&ends);
    ends = (struct ends){.aggregator.settings = other};
    FAILS(ends_connect(&ends), MUSTER_E_UNSUPPORTED, "MUSTER_NICS excludes this port");
}

Test(connecting, on_an_old_kernel_libibverbs_is_prepared_for_forks_first)
{
    spies.is_old_kernel = true;
    OK(ends_connect(&ends));
    EQUAL(spies.fork_inits, 1);
    pid_t child = fork();
    if (child == 0) {
        ends.worker.link->transport->forget(ends.worker.link);
        ends.worker.link->transport->forget(ends.aggregator.link);
        static struct ends own;
        _exit(ends_connect(&own) != 0);
    }
    ends_carry_bytes(&ends);
    EQUAL(exit_status_of(child), 0);
}
