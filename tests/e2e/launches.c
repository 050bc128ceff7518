/* Rows of old weights never mix in, and no stale answer is given. */
#include "tests/support/c/harness.h"

static void push_row_and_finish(muster_dataset *dataset, int64_t id, int64_t value)
{
    PUSH(dataset, 1, I64("id", id), I64("value", value));
    finish_ranks(&dataset, 1);
}

/* The "value" column of that generation of "val", as text. */
static const char *values_of_generation(int64_t generation)
{
    muster_dataset *dataset = NULL;
    OK(muster_attach(connect_with(MUSTER_OPTIONS(.reader = true)), "val", 0, generation, &dataset,
                     &error));
    return render(await_partial(dataset), "value");
}

/* A process's start time is known only to the kernel's 10 ms tick. */
static void await_next_clock_tick(void)
{
    int64_t before = clock_ms();
    AWAIT(clock_ms() > before + 30);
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

SERVED(launches, a_new_process_for_a_rank_begins_a_launch_and_the_old_cannot_write, LONG_LEASE)
{
    struct scripted_rank old[] = {scripted_rank_start(0, 2, NULL), scripted_rank_start(1, 2, NULL)};
    OK(scripted_rank_try(&old[0], "connect; open; push 0 10; finish; flush"));
    OK(scripted_rank_try(&old[1], "connect; open; push 1 11; flush"));

    muster_dataset *ranks[2];
    open_ranks(ranks, 2, NULL);
    FAILS(scripted_rank_try(&old[1], "push 2 12; flush"), MUSTER_E_SUPERSEDED, "a newer launch");
    FAILS(scripted_rank_try(&old[0], "open"), MUSTER_E_SUPERSEDED, "a newer launch");
    push_row_and_finish(ranks[0], 0, 20);
    push_row_and_finish(ranks[1], 1, 21);
    SAME_TEXT(render(await_result(ranks[0]), "value"), "20 21");
    SAME_TEXT(values_of_generation(1), "10 11");
    scripted_rank_kill(&old[0]);
    scripted_rank_kill(&old[1]);
}

SERVED(launches, a_process_started_after_a_loss_does_not_join_the_dead_launch, LONG_LEASE)
{
    struct scripted_rank old = scripted_rank_start(0, 2, NULL);
    OK(scripted_rank_try(&old, "connect; open; push 0 10; close"));
    scripted_rank_kill(&old);
    await_next_clock_tick();

    struct scripted_rank fresh[] = {scripted_rank_start(1, 2, NULL),
                                    scripted_rank_start(0, 2, NULL)};
    OK(scripted_rank_try(&fresh[0], "connect; open; push 1 21; finish; flush"));
    OK(scripted_rank_try(&fresh[1], "connect; open; push 0 20; finish; flush"));
    SAME_TEXT(values_of_generation(0), "20 21");
    scripted_rank_kill(&fresh[0]);
    scripted_rank_kill(&fresh[1]);
}

SERVED(launches, in_a_named_launch_a_rerun_replaces_only_its_own_rows, LONG_LEASE)
{
    muster_worker *worker = connect_with(MUSTER_OPTIONS(.world_size = 2, .launch = "array"));
    muster_dataset *dataset = open_on(worker, "val", NULL);
    push_row_and_finish(dataset, 0, 10);
    struct scripted_rank first = scripted_rank_start(1, 2, "array");
    OK(scripted_rank_try(&first, "connect; open; push 1 11; push 2 12; close"));
    FAILS(try_wait(dataset, DEADLINE_MS), MUSTER_E_INCOMPLETE, "rank 1");

    struct scripted_rank rerun = scripted_rank_start(1, 2, "array");
    OK(scripted_rank_try(&rerun, "connect; open; push 1 21; finish; close"));
    SAME_TEXT(render(await_result(dataset), "value"), "10 21");

    connect_with(MUSTER_OPTIONS(.world_size = 2, .launch = "next"));
    FAILS(scripted_rank_try(&first, "connect"), MUSTER_E_SUPERSEDED, "choose a new MUSTER_LAUNCH");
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

SERVED(launches, a_straggler_of_the_last_launch_does_not_join_the_next, LONG_LEASE)
{
    struct scripted_rank straggler = scripted_rank_start(0, 2, NULL);
    await_next_clock_tick();
    struct scripted_rank first = scripted_rank_start(1, 2, NULL);
    OK(scripted_rank_try(&first, "connect; open; push 1 11; finish; close"));
    await_next_clock_tick();

    struct scripted_rank next[] = {scripted_rank_start(0, 2, NULL),
                                   scripted_rank_start(1, 2, NULL)};
    OK(scripted_rank_try(&next[1], "connect; open; push 1 21; finish; flush"));
    FAILS(scripted_rank_try(&straggler, "connect"), MUSTER_E_SUPERSEDED,
          "older than the current launch");
    OK(scripted_rank_try(&next[0], "connect; open; push 0 20; finish; flush"));
    SAME_TEXT(values_of_generation(0), "20 21");
    struct scripted_rank *all[] = {&straggler, &first, &next[0], &next[1]};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        scripted_rank_kill(all[i]);
}

SERVED(launches, a_rerun_after_the_join_timeout_does_not_complete_the_old_dataset, LONG_LEASE)
{
    muster_dataset *old =
        open_on(connect_rank(0, 2), "val", MUSTER_OPEN_OPTIONS(.join_timeout_ms = 1));
    push_row_and_finish(old, 0, 10);
    FAILS(try_wait(old, DEADLINE_MS), MUSTER_E_INCOMPLETE, "rank 1 did not connect");
    await_next_clock_tick();
    struct scripted_rank rerun = scripted_rank_start(1, 2, NULL);
    OK(scripted_rank_try(&rerun, "connect; open; push 1 21; finish; flush"));
    SAME_TEXT(render(await_partial(old), "value"), "10");
    scripted_rank_kill(&rerun);
}
