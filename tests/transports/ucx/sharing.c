/* An ingest thread's links share a UCX worker, which the oldest of them drives. There are more
 * workers here than there can be threads. These need MUSTER_TRANSPORT=ucx. */
#include <signal.h>

#include "common/base/limits.h"
#include "tests/support/c/process_status.h"
#include "tests/support/c/stream.h"

enum { NEIGHBOURS = 10, ROWS_BETWEEN = 3 };

static size_t alternating_size(int64_t serial)
{
    return serial % 2 ? 100 : 300 * KIB;
}

/* Pushes and flushes the stream's next ROWS_BETWEEN rows. */
static void push_some(muster_dataset *dataset, int64_t *serial)
{
    for (int i = 0; i < ROWS_BETWEEN; i++, ++*serial)
        stream_push(dataset, *serial, alternating_size(*serial));
    flush(dataset);
}

/* Returns once it has written several MiB of its ring. */
static void start_flood(struct scripted_rank *scripted)
{
    TRUE(fputs("flood\n", scripted->commands) >= 0 && fflush(scripted->commands) == 0);
    AWAIT(process_status(scripted->pid, "RssShmem:", 10) > 4 * KIB);
}

SERVED(sharing, a_link_carries_on_as_each_older_one_is_stopped_and_killed, LONG_LEASE)
{
    struct scripted_rank victims[NEIGHBOURS];
    for (int rank = 0; rank < NEIGHBOURS; rank++) {
        victims[rank] = scripted_rank_start(rank, NEIGHBOURS, "victims");
        OK(scripted_rank_try(&victims[rank], "connect; open"));
    }
    muster_worker *worker =
        connect_with(MUSTER_OPTIONS(.world_size = 1, .token = token_for("other")));
    SAME_TEXT(stats_of(worker).transport, "ucx");
    muster_dataset *dataset = open_on(worker, "val", MUSTER_OPEN_OPTIONS(.no_key = true));
    int64_t serial = 0;
    for (struct scripted_rank *victim = victims; victim < victims + NEIGHBOURS; victim++) {
        start_flood(victim);
        push_some(dataset, &serial);
        pause_process(victim->pid);
        push_some(dataset, &serial);
        scripted_rank_kill(victim);
        push_some(dataset, &serial);
    }
    finish_ranks(&dataset, 1);
    stream_verify(await_result(dataset), serial, alternating_size);
    EQUAL(stats_of(worker).reconnects, 0);
}

SERVED(sharing, links_that_die_in_mid_transfer_leave_nothing_in_a_hub_that_lives_on, LONG_LEASE)
{
    for (int rank = 0; rank < NEIGHBOURS; rank++)
        connect_with(
            MUSTER_OPTIONS(.rank = rank, .world_size = NEIGHBOURS, .token = token_for("other")));
    size_t before = count_descriptors(server.pid);
    for (int rank = 0; rank < NEIGHBOURS; rank++) {
        struct scripted_rank victim = scripted_rank_start(rank, NEIGHBOURS, "victims");
        OK(scripted_rank_try(&victim, "connect; open"));
        TRUE(count_descriptors(server.pid) > before);
        start_flood(&victim);
        scripted_rank_kill(&victim);
    }
    AWAIT(count_descriptors(server.pid) <= before);
}

SERVED(sharing, links_that_are_cut_together_lose_nothing, LONG_LEASE)
{
    muster_worker *workers[NEIGHBOURS];
    muster_dataset *datasets[NEIGHBOURS];
    for (int rank = 0; rank < NEIGHBOURS; rank++) {
        workers[rank] = connect_rank(rank, NEIGHBOURS);
        datasets[rank] = open_on(workers[rank], "val", MUSTER_OPEN_OPTIONS(.no_key = true));
    }
    const int64_t rounds = 40;
    for (int64_t round = 0; round < rounds; round++) {
        for (int64_t rank = 0; rank < NEIGHBOURS; rank++)
            stream_push(datasets[rank], rank * rounds + round,
                        alternating_size(rank * rounds + round));
        if (round % 2) /* often enough to catch links that are being set up */
            cut_connections(false);
    }
    finish_ranks(datasets, NEIGHBOURS);
    stream_verify(await_result(datasets[0]), NEIGHBOURS * rounds, alternating_size);
    TRUE(stats_of(workers[0]).reconnects > 0);
}
