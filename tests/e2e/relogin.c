/* A worker that misses a lease loses the pass that it was in, and no more. */
#include <signal.h>

#include "tests/support/c/harness.h"

/* Pushes one row to a new pass of "val", which must get that step, and returns the dataset. */
static muster_dataset *push_pass(muster_worker *worker, int64_t step, int64_t id)
{
    muster_dataset *dataset = open_on(worker, "val", NULL);
    EQUAL(muster_dataset_info(dataset)->step, step);
    PUSH(dataset, 1, I64("id", id), I64("value", step));
    finish_ranks(&dataset, 1);
    return dataset;
}

SERVED(relogin, a_rank_that_was_frozen_in_one_pass_takes_part_in_the_next, "2")
{
    muster_worker *worker = connect_rank(0, 2);
    struct scripted_rank frozen = scripted_rank_start(1, 2, NULL);
    OK(scripted_rank_try(&frozen, "connect; open; push 1 0; flush"));
    muster_dataset *lost = push_pass(worker, 0, 0);
    pause_process(frozen.pid);
    FAILS(try_wait(lost, DEADLINE_MS), MUSTER_E_INCOMPLETE, "was silent for a lease");
    kill(frozen.pid, SIGCONT);

    OK(scripted_rank_try(&frozen, "open; push 1 1; finish; flush"));
    SAME_TEXT(render(await_result(push_pass(worker, 1, 0)), "value"), "1 1");
    FAILS(try_wait(lost, 0), MUSTER_E_INCOMPLETE, "was silent for a lease");
    FAILS(scripted_rank_try(&frozen, "close"), MUSTER_E_DISCONNECTED, "raise --lease");
    scripted_rank_kill(&frozen);
}

SERVED(relogin, a_rank_that_was_frozen_between_passes_completes_the_one_that_it_missed, "2")
{
    muster_worker *worker = connect_rank(0, 2);
    struct scripted_rank frozen = scripted_rank_start(1, 2, NULL);
    OK(scripted_rank_try(&frozen, "connect"));
    muster_dataset *missed = push_pass(worker, 0, 0);
    pause_process(frozen.pid);
    FAILS(try_wait(missed, DEADLINE_MS), MUSTER_E_INCOMPLETE,
          "rank 1 was silent for a lease before opening it");
    kill(frozen.pid, SIGCONT);

    OK(scripted_rank_try(&frozen, "open; push 1 0; finish; close"));
    SAME_TEXT(render(await_result(missed), "id"), "0 1");
    scripted_rank_kill(&frozen);
}

SERVED(relogin, ranks_and_readers_outlast_an_aggregator_that_was_frozen, "2")
{
    muster_worker *reader = connect_with(MUSTER_OPTIONS(.reader = true));
    muster_worker *worker = connect_rank(0, 1);
    muster_dataset *first = push_pass(worker, 0, 7);
    await_result(first);
    muster_dataset *attached;
    OK(muster_attach(reader, "val", 0, 0, &attached, &error));
    pause_process(server.pid);
    FAILS(try_wait(first, DEADLINE_MS), MUSTER_E_DISCONNECTED, "lost the aggregator");
    FAILS(try_wait(attached, DEADLINE_MS), MUSTER_E_DISCONNECTED, "lost the aggregator");
    kill(server.pid, SIGCONT);

    await_result(push_pass(worker, 1, 8));
    OK(muster_attach(reader, "val", 1, 0, &attached, &error));
    SAME_TEXT(render(await_result(attached), "id"), "8");
    EQUAL(stats_of(worker).rows, 2);
    TRUE(stats_of(worker).reconnects >= 1);
}

SERVED(relogin, the_next_pass_is_whole_after_a_restart_with_no_journal, LONG_LEASE)
{
    muster_worker *workers[2];
    for (int rank = 0; rank < 2; rank++)
        workers[rank] =
            connect_with(MUSTER_OPTIONS(.rank = rank, .world_size = 2, .launch_id = "run"));
    for (int64_t step = 0; step < 3; step++) {
        if (step) {
            server_kill(SIGKILL);
            server_restart();
        }
        muster_dataset *datasets[] = {push_pass(workers[0], step, 0),
                                      push_pass(workers[1], step, 1)};
        for (int rank = 0; rank < 2; rank++)
            SAME_TEXT(render(await_result(datasets[rank]), "id"), "0 1");
    }
}
