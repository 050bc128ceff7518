/* Rows of old weights never mix in, and no stale answer is given. */
#include "tests/support/c/harness.h"

static void push_row_and_finish(muster_dataset *dataset, int64_t id, int64_t value)
{
    PUSH(dataset, 1, I64("id", id), I64("value", value));
    finish_ranks(&dataset, 1);
}

static muster_dataset *attach_generation(int64_t generation)
{
    muster_dataset *dataset = NULL;
    OK(muster_attach(connect_with(MUSTER_OPTIONS(.reader = true)), "val", 0, generation, &dataset,
                     &error));
    return dataset;
}

/* The "value" column of that generation of "val", which must be complete, as text. */
static const char *values_of_generation(int64_t generation)
{
    return render(await_result(attach_generation(generation)), "value");
}

static muster_worker *connect_named(int rank, int world_size, const char *launch)
{
    return connect_with(MUSTER_OPTIONS(.rank = rank, .world_size = world_size, .launch = launch));
}

/* Starts a rank of two in a process of its own, and has it run the commands. */
static struct scripted_rank run_rank(int rank, const char *launch, const char *commands)
{
    struct scripted_rank started = scripted_rank_start(rank, 2, launch);
    OK(scripted_rank_try(&started, commands));
    return started;
}

/* Checks that a new process with no identity is refused as that rank of two, in those words. */
static void expect_refusal(int rank, const char *words)
{
    struct scripted_rank refused = scripted_rank_start(rank, 2, NULL);
    FAILS(scripted_rank_try(&refused, "connect"), MUSTER_E_INVALID, words);
    TRUE(strstr(error.message, "set MUSTER_LAUNCH"));
    scripted_rank_kill(&refused);
}

static void kill_ranks(struct scripted_rank *ranks, size_t count)
{
    for (size_t i = 0; i < count; i++)
        scripted_rank_kill(&ranks[i]);
}

SERVED(launches, the_nth_open_of_a_name_is_step_n, LONG_LEASE)
{
    muster_worker *worker = connect_rank(0, 1);
    muster_dataset *refused;
    EQUAL(muster_dataset_info(open_on(worker, "val", NULL))->step, 0);
    EQUAL(muster_dataset_info(open_on(worker, "test", NULL))->step, 0);
    FAILS(muster_open(worker, "val", MUSTER_OPEN_OPTIONS(METRIC("aurok(a, b)")), &refused, &error),
          MUSTER_E_INVALID, "did you mean \"auroc\"");
    EQUAL(muster_dataset_info(open_on(worker, "val", NULL))->step, 1);
}

SERVED(launches, opening_a_step_again_begins_a_generation_even_if_one_rank_runs_ahead, LONG_LEASE)
{
    muster_dataset *last = NULL;
    for (int rank = 0; rank < 2; rank++) {
        muster_worker *worker = connect_rank(rank, 2);
        for (int64_t generation = 1; generation <= 2; generation++) {
            last = open_on(worker, "val", MUSTER_OPEN_OPTIONS(.has_step = true));
            EQUAL(muster_dataset_info(last)->generation, generation);
            EQUAL(muster_dataset_info(last)->leads, rank == 0);
            push_row_and_finish(last, rank, 10 * generation + rank);
        }
    }
    SAME_TEXT(render(await_result(last), "value"), "20 21");
    SAME_TEXT(values_of_generation(1), "10 11");
}

SERVED(launches, an_open_for_one_rank_alone_does_not_shift_the_others_steps, LONG_LEASE)
{
    muster_worker *first = connect_rank(0, 2);
    muster_dataset *alone = open_on(first, "val", MUSTER_OPEN_OPTIONS(.ranks = 1));
    muster_dataset *ranks[] = {open_on(connect_rank(1, 2), "val", NULL),
                               open_on(first, "val", NULL)};
    push_row_and_finish(alone, 0, 5);
    push_row_and_finish(ranks[0], 1, 11);
    push_row_and_finish(ranks[1], 0, 10);
    SAME_TEXT(render(await_result(ranks[0]), "value"), "10 11");
    SAME_TEXT(render(await_result(alone), "value"), "5");
}

SERVED(launches, runs_that_overlap_each_get_their_own_rows, LONG_LEASE)
{
    struct scripted_rank ranks[] = {run_rank(0, "a", "connect; open; push 0 10; flush"),
                                    run_rank(1, "b", "connect; open; push 1 21; flush"),
                                    run_rank(0, NULL, "connect; open; push 0 30; flush"),
                                    run_rank(0, "b", "connect; open; push 0 20"),
                                    run_rank(1, NULL, "connect; open; push 1 31"),
                                    run_rank(1, "a", "connect; open; push 1 11")};
    push_row_and_finish(open_on(connect_rank(0, 1), "val", NULL), 0, 40);
    for (size_t i = 0; i < COUNT_OF(ranks); i++)
        OK(scripted_rank_try(&ranks[i], "finish; flush"));
    SAME_TEXT(values_of_generation(1), "10 11");
    SAME_TEXT(values_of_generation(2), "20 21");
    SAME_TEXT(values_of_generation(3), "30 31");
    kill_ranks(ranks, COUNT_OF(ranks));
}

SERVED(launches, unidentified_runs_one_after_another_are_not_refused, LONG_LEASE)
{
    struct scripted_rank ranks[] = {run_rank(0, NULL, "connect; open; push 0 10; finish; flush"),
                                    run_rank(1, NULL, "connect; open; push 1 11; finish; close"),
                                    run_rank(1, NULL, "connect; open; push 1 21; finish; flush"),
                                    run_rank(0, NULL, "connect; open; push 0 20; finish; close")};
    SAME_TEXT(values_of_generation(1), "10 11");
    SAME_TEXT(values_of_generation(2), "20 21");
    kill_ranks(ranks, COUNT_OF(ranks));
}

SERVED(launches, a_second_claim_to_an_unidentified_rank_fails_both_runs, LONG_LEASE)
{
    struct scripted_rank ranks[] = {run_rank(0, NULL, "connect; open; push 0 10; finish; flush"),
                                    run_rank(1, NULL, "connect; open; push 1 21; flush")};
    expect_refusal(0, "is already rank 0 of 2");
    FAILS(scripted_rank_try(&ranks[1], "finish; flush"), MUSTER_E_INVALID, "set MUSTER_LAUNCH");
    FAILS(scripted_rank_try(&ranks[0], "open"), MUSTER_E_INVALID, "set MUSTER_LAUNCH");
    FAILS(try_wait(attach_generation(1), DEADLINE_MS), MUSTER_E_INCOMPLETE, "of another run");
    kill_ranks(ranks, COUNT_OF(ranks));
}

SERVED(launches, an_unidentified_rank_is_refused_if_the_run_that_lacks_it_has_gone, LONG_LEASE)
{
    struct scripted_rank old = run_rank(0, NULL, "connect; open; push 0 10; finish; close");
    expect_refusal(1, "none of its other ranks is connected");
    /* A new run's first rank does not settle it: this could still be the old one's straggler. */
    struct scripted_rank fresh = run_rank(0, NULL, "connect; open; push 0 20; flush");
    expect_refusal(1, "launch 1 of this job still lacks rank 1");
    scripted_rank_kill(&old);
    scripted_rank_kill(&fresh);
}

SERVED(launches, an_unidentified_rank_is_refused_if_two_runs_wait_for_it, LONG_LEASE)
{
    struct scripted_rank ranks[] = {run_rank(0, NULL, "connect"), run_rank(0, NULL, "connect")};
    expect_refusal(1, "both wait for rank 1");
    kill_ranks(ranks, COUNT_OF(ranks));
}

SERVED(launches, a_ranks_own_child_replaces_nothing, LONG_LEASE)
{
    const char *const launches[] = {NULL, "array"};
    for (size_t i = 0; i < COUNT_OF(launches); i++) {
        muster_dataset *ranks[] = {open_on(connect_named(0, 2, launches[i]), "val", NULL),
                                   open_on(connect_named(1, 2, launches[i]), "val", NULL)};
        struct scripted_rank child =
            run_rank(0, launches[i], "connect; open; push 0 5; finish; close");
        push_row_and_finish(ranks[0], 0, 10);
        push_row_and_finish(ranks[1], 1, 11);
        SAME_TEXT(render(await_result(ranks[0]), "value"), "10 11");
        scripted_rank_kill(&child);
    }
}

SERVED(launches, in_a_named_launch_a_rerun_replaces_only_its_own_rows, LONG_LEASE)
{
    muster_worker *worker = connect_named(0, 2, "array");
    muster_dataset *dataset = open_on(worker, "val", NULL);
    push_row_and_finish(dataset, 0, 10);
    struct scripted_rank first = scripted_rank_start(1, 2, "array");
    OK(scripted_rank_try(&first, "connect; open; push 1 11; push 2 12; close"));
    FAILS(try_wait(dataset, DEADLINE_MS), MUSTER_E_INCOMPLETE, "rank 1");

    struct scripted_rank rerun = scripted_rank_start(1, 2, "array");
    OK(scripted_rank_try(&rerun, "connect; open; push 1 21; finish; close"));
    SAME_TEXT(render(await_result(dataset), "value"), "10 21");

    FAILS(scripted_rank_try(&first, "connect; open"), MUSTER_E_SUPERSEDED, "a newer process");
    struct scripted_rank resized = scripted_rank_start(2, 3, "array");
    FAILS(scripted_rank_try(&resized, "connect"), MUSTER_E_MISMATCH, "choose a new MUSTER_LAUNCH");
    scripted_rank_kill(&resized);
    scripted_rank_kill(&first);
    scripted_rank_kill(&rerun);
}

SERVED(launches, a_restarted_aggregator_says_that_it_lost_the_rows, LONG_LEASE)
{
    muster_worker *worker = connect_rank(0, 1);
    muster_dataset *dataset = open_on(worker, "val", NULL);
    PUSH(dataset, 1, I64("id", 0));
    flush(dataset);
    int port = server_port();
    server_stop();
    server_start(LONG_LEASE, port);
    FAILS(muster_flush(dataset, DEADLINE_MS, &error), MUSTER_E_DISCONNECTED, "has restarted");
    FAILS(try_close(worker), MUSTER_E_DISCONNECTED, "has restarted");
}

Test(launches, a_worker_names_an_aggregator_that_has_gone)
{
    server_start("1", 0);
    muster_worker *worker = connect_rank(0, 1);
    muster_dataset *dataset = open_on(worker, "val", NULL);
    server_stop();
    FAILS(muster_flush(dataset, DEADLINE_MS, &error), MUSTER_E_DISCONNECTED, server.address);
    FAILS(TRY_PUSH(dataset, 1, I64("id", 0)), MUSTER_E_DISCONNECTED, "lost the aggregator");
    FAILS(try_close(worker), MUSTER_E_DISCONNECTED, "lost the aggregator");

    FAILS(muster_connect(MUSTER_OPTIONS(.address = server.address, .token = server.token,
                                        .connect_timeout_ms = 200),
                         &worker, &error),
          MUSTER_E_DISCONNECTED, "check that `muster serve` is running");
}

SERVED(launches, a_rerun_after_the_join_timeout_does_not_complete_the_old_dataset, LONG_LEASE)
{
    muster_dataset *old =
        open_on(connect_rank(0, 2), "val", MUSTER_OPEN_OPTIONS(.join_timeout_ms = 1));
    push_row_and_finish(old, 0, 10);
    FAILS(try_wait(old, DEADLINE_MS), MUSTER_E_INCOMPLETE, "rank 1 did not connect");
    expect_refusal(1, "has already gone wrong");
    SAME_TEXT(render(await_partial(old), "value"), "10");
}
