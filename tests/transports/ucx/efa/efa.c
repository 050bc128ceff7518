/* The ucx transport on a mock of AWS EFA. These run under on_mock.sh. */
#include <stdlib.h>
#include <unistd.h>

#include "common/base/limits.h"
#include "common/transport/ucx/polling.h"
#include "tests/support/c/stream.h"

static size_t alternating_size(int64_t serial)
{
    return serial % 2 ? 100 : 300 * KIB;
}

static struct muster_stats stats_after_connecting(const char *transports)
{
    return stats_of(connect_with(MUSTER_OPTIONS(.world_size = 1, .transport = transports)));
}

SERVED(efa, ucx_is_taken_and_names_its_nic, LONG_LEASE)
{
    struct muster_stats stats = stats_after_connecting("verbs,ucx,tcp");
    SAME_TEXT(stats.transport, "ucx");
    SAME_TEXT(stats.nic, "rdmap16s27:1");
}

/* Checks that the NIC filter of one end keeps a worker from ucx. */
static void expect_left_out(const char *note)
{
    struct muster_stats stats = stats_after_connecting("ucx,tcp");
    SAME_TEXT(stats.transport, "tcp");
    CONTAINS(stats.transport_notes, note);
    CONTAINS(stats.transport_notes, "rdmap16s27:1 is left out by NCCL_IB_HCA");
}

SERVED(efa, a_worker_obeys_its_nic_filter, LONG_LEASE)
{
    TRUE(!setenv("NCCL_IB_HCA", "^rdmap", 1));
    expect_left_out("ucx: there is no active RDMA port");
}

Test(efa, an_aggregator_obeys_its_nic_filter_and_does_not_turn_to_ucx_over_tcp)
{
    TRUE(!setenv("NCCL_IB_HCA", "^rdmap", 1));
    server_prepare();
    server_launch(0, VALUES(char *const, "--transports", "ucx,tcp", NULL));
    TRUE(!unsetenv("NCCL_IB_HCA"));
    expect_left_out("on the aggregator, there is no active RDMA port");
    workers_close_all();
    server_stop();
}

/* There are more ranks than ingest threads, so some links are driven by another. */
SERVED(efa, lone_pushes_arrive_on_links_that_share_a_thread, LONG_LEASE)
{
    enum { RANKS = 9, ROUNDS = 20 };
    muster_worker *workers[RANKS];
    muster_dataset *datasets[RANKS];
    for (int rank = 0; rank < RANKS; rank++) {
        workers[rank] = connect_rank(rank, RANKS);
        datasets[rank] = open_on(workers[rank], "val", MUSTER_OPEN_OPTIONS(.no_key = true));
    }
    const int64_t rows = (int64_t)RANKS * ROUNDS;
    /* Without polls each flush would wait for a heartbeat, so they share one deadline. */
    const int64_t give_up_at = clock_ms() + DEADLINE_MS;
    for (int64_t serial = 0; serial < rows; serial++) {
        TRUE(clock_ms() < give_up_at);
        stream_push(datasets[serial / ROUNDS], serial, alternating_size(serial));
        flush(datasets[serial / ROUNDS]);
    }
    finish_ranks(datasets, RANKS);
    stream_verify(await_result(datasets[0]), rows, alternating_size);
    for (int rank = 0; rank < RANKS; rank++)
        EQUAL(stats_of(workers[rank]).reconnects, 0);
}

static uint64_t polls_in(int file)
{
    uint64_t polls;
    EQUAL(pread(file, &polls, sizeof polls, 0), sizeof polls);
    return polls;
}

/* A busy machine can only make the polls rarer. */
Test(efa, both_ends_of_an_idle_link_sleep_between_polls)
{
    enum { SETTLING_POLLS = 150, COUNTED_POLLS = 50 };
    char path[] = "/tmp/muster-polls-XXXXXX";
    int file = mkstemp(path);
    TRUE(file >= 0 && ftruncate(file, sizeof(uint64_t)) == 0 && !setenv("MOCK_POLLS", path, 1));
    server_start(LONG_LEASE, 0);
    muster_dataset *dataset =
        open_on(connect_rank(0, 1), "val", MUSTER_OPEN_OPTIONS(.no_key = true));
    stream_push(dataset, 0, alternating_size(0));
    flush(dataset);

    uint64_t flushed = polls_in(file);
    AWAIT(polls_in(file) > flushed + SETTLING_POLLS);
    int64_t began = clock_ns();
    uint64_t settled = polls_in(file);
    AWAIT(polls_in(file) > settled + COUNTED_POLLS);
    TRUE((clock_ns() - began) / COUNTED_POLLS > IDLE_POLL_NS / 8);

    stream_push(dataset, 1, alternating_size(1));
    finish_ranks(&dataset, 1);
    stream_verify(await_result(dataset), 2, alternating_size);
    workers_close_all();
    server_stop();
    TRUE(close(file) == 0 && unlink(path) == 0);
}

Test(efa, polls_come_quickly_after_an_event_and_then_ever_more_slowly)
{
    EQUAL(poll_delay_ns(true, 0), 10000);
    EQUAL(poll_delay_ns(true, 8000000), 1000000);
    EQUAL(poll_delay_ns(true, INT64_MAX), 10000000);
    EQUAL(poll_delay_ns(false, 0), 10000000);
}

SERVED(efa, a_worker_passes_over_a_ucx_with_no_srd, LONG_LEASE)
{
    TRUE(!setenv("MOCK_UCX_MINOR", "18", 1));
    struct muster_stats stats = stats_after_connecting("ucx,tcp");
    SAME_TEXT(stats.transport, "tcp");
    CONTAINS(stats.transport_notes, "ucx: EFA needs UCX 1.19 or later, and libucp.so.0 is of 1.18");
}

Test(efa, an_aggregator_passes_over_a_ucx_with_no_srd)
{
    TRUE(!setenv("MOCK_UCX_MINOR", "18", 1));
    server_start(LONG_LEASE, 0);
    TRUE(!unsetenv("MOCK_UCX_MINOR"));
    struct muster_stats stats = stats_after_connecting("ucx,tcp");
    SAME_TEXT(stats.transport, "tcp");
    CONTAINS(stats.transport_notes, "ucx: on the aggregator, EFA needs UCX 1.19 or later");
    workers_close_all();
    server_stop();
}
