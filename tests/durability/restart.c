/* An aggregator with a journal can be stopped at any moment, and its workers go on. */
#include "tests/durability/support.h"

/* Ends the aggregator with that signal in mid-dataset. No row may be lost or repeated. */
static void expect_ranks_survive_restart(int signal)
{
    muster_dataset *ranks[2];
    open_ranks(ranks, 2, MUSTER_OPEN_OPTIONS(.no_key = true, METRIC("accuracy(id, id)")));
    push_ids(ranks[0], 0, 2, 10);
    flush(ranks[0]);
    push_ids(ranks[1], 4, 5, 10);
    server_kill(signal);
    push_ids(ranks[0], 2, 4, 10);
    finish_ranks(ranks, 2);
    server_restart();
    SAME_TEXT(render(await_result(ranks[1]), "value"), "10 11 12 13 14");
    EXACTLY(metric(await_result(ranks[0]), "m"), 1);
}

SERVED_WITH(restart, workers_go_on_after_a_kill, DATA_DIR, "--fsync", "never")
{
    expect_ranks_survive_restart(SIGKILL);
}

SERVED_WITH(restart, workers_go_on_after_sigterm, DATA_DIR, "--fsync", "always", "--drain", "1h")
{
    expect_ranks_survive_restart(SIGTERM);
}

SERVED_WITH(restart, a_worker_whose_transport_is_withdrawn_goes_on_over_tcp, DATA_DIR)
{
    muster_worker *worker = connect_with(MUSTER_OPTIONS(.world_size = 1, .transport = "auto"));
    SAME_TEXT(stats_of(worker).transport, "local");
    muster_dataset *dataset = open_on(worker, "val", NULL);
    push_ids(dataset, 0, 2, 10);
    flush(dataset);
    server_kill(SIGKILL);
    push_ids(dataset, 2, 4, 10);
    finish_ranks(&dataset, 1);
    server_launch(server_port(), VALUES(char *const, DATA_DIR, "--transports", "tcp", NULL));
    SAME_TEXT(render(await_result(dataset), "value"), "10 11 12 13");
    SAME_TEXT(stats_of(worker).transport, "tcp");
}

SERVED_WITH(restart, results_and_published_metrics_and_failures_are_recovered, DATA_DIR)
{
    muster_worker *worker = connect_rank(0, 1);
    muster_dataset *dataset = open_on(worker, "val", MUSTER_OPEN_OPTIONS(METRIC("auroc(s, l)")));
    OK(muster_promise(dataset, "mine", &error));
    PUSH(dataset, 5, F64("s", .1, .8, .6, .4, .9), I64("l", 0, 1, 0, 1, 1));
    finish_ranks(&dataset, 1);
    muster_result *unpublished = NULL;
    OK(muster_wait(dataset, DEADLINE_MS, MUSTER_UNPUBLISHED, &unpublished, &error));
    crash_and_restart();
    FAILS(try_wait(dataset, 0), MUSTER_E_TIMEOUT, "being computed");
    SAME_TEXT(render(unpublished, "l"), "0 1 0 1 1");
    OK(muster_publish(unpublished, &(struct muster_metric){"mine", .value = 7}, &error));
    muster_result_free(unpublished);

    muster_dataset *aborted = open_on(worker, "aborted", NULL);
    OK(muster_abort(aborted, "out of patience", &error));
    muster_dataset *lacking = open_on(worker, "lacking", NULL);
    OK(muster_expect(lacking, 2, &error));
    push_ids(lacking, 0, 1, 0);
    finish_ranks(&lacking, 1);
    workers_close_all();
    crash_and_restart();

    muster_result *result = await_result(attach_to("val", 0));
    EXACTLY(metric(result, "m"), 5.0 / 6);
    EXACTLY(metric(result, "mine"), 7);
    FAILS(try_wait(attach_to("aborted", 0), DEADLINE_MS), MUSTER_E_INCOMPLETE, "out of patience");
    FAILS(try_wait(attach_to("lacking", 0), DEADLINE_MS), MUSTER_E_INCOMPLETE, "missing id 1");
}

SERVED_WITH(restart, the_digest_of_the_samples_is_recovered_beside_their_count, DATA_DIR)
{
    muster_dataset *ranks[3];
    open_ranks(ranks, 3, MUSTER_OPEN_OPTIONS(.expected_rows = 4));
    OK(muster_expect_samples(ranks[0], "whole", &error));
    flush(ranks[0]);
    crash_and_restart();
    for (int rank = 0; rank < 3; rank++)
        push_ids(ranks[rank], rank, rank + 1, 0);
    OK(muster_expect_samples(ranks[1], "whole", &error));
    finish_ranks(ranks, 2);
    flush(ranks[0]);
    flush(ranks[1]);
    OK(muster_expect_samples(ranks[2], "part", &error));
    FAILS(muster_flush(ranks[2], DEADLINE_MS, &error), MUSTER_E_MISMATCH, "other samples");
    FAILS(try_wait(ranks[0], DEADLINE_MS), MUSTER_E_INCOMPLETE, "missing id 3");
    SAME_TEXT(render(await_partial(ranks[0]), "id"), "0 1 2");
}

SERVED_WITH(restart, a_peek_that_cannot_be_made_again_says_so, DATA_DIR)
{
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", NULL);
    push_ids(dataset, 0, 1, 0);
    muster_result *early = partial_result_now(dataset);
    push_ids(dataset, 1, 2, 0);
    finish_ranks(&dataset, 1);
    flush(dataset);
    crash_and_restart();
    FAILS(try_read(early), MUSTER_E_SUPERSEDED, "ask for another");
}

SERVED_WITH(restart, a_worker_that_died_meanwhile_is_named, DATA_DIR, "--lease", "2")
{
    struct scripted_rank scripted = scripted_rank_start(0, 1, NULL);
    OK(scripted_rank_try(&scripted, "connect; open; push 0 10; flush"));
    server_kill(SIGKILL);
    scripted_rank_kill(&scripted);
    server_restart();
    muster_dataset *dataset = attach_to("val", 0);
    FAILS(try_wait(dataset, DEADLINE_MS), MUSTER_E_INCOMPLETE, "rank 0 (pid");
    SAME_TEXT(render(await_partial(dataset), "value"), "10");
}

SERVED_WITH(restart, a_superseded_worker_still_cannot_write, DATA_DIR)
{
    struct scripted_rank old = scripted_rank_start(0, 1, "array");
    OK(scripted_rank_try(&old, "connect; open; push 0 10; flush"));
    muster_dataset *dataset =
        open_on(connect_with(MUSTER_OPTIONS(.world_size = 1, .launch = "array")), "val", NULL);
    crash_and_restart();
    FAILS(scripted_rank_try(&old, "push 1 11; flush"), MUSTER_E_SUPERSEDED, "a newer process");
    crash_and_restart();
    FAILS(scripted_rank_try(&old, "resume"), MUSTER_E_SUPERSEDED, "a newer process");
    push_ids(dataset, 0, 1, 20);
    finish_ranks(&dataset, 1);
    SAME_TEXT(render(await_result(dataset), "value"), "20");
    scripted_rank_kill(&old);
}

SERVED_WITH(restart, launches_that_overlap_both_go_on, DATA_DIR)
{
    struct scripted_rank other = scripted_rank_start(0, 1, NULL);
    OK(scripted_rank_try(&other, "connect; open; push 0 10; flush"));
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", NULL);
    crash_and_restart();
    OK(scripted_rank_try(&other, "push 1 11; finish; close"));
    push_ids(dataset, 0, 1, 20);
    finish_ranks(&dataset, 1);
    SAME_TEXT(render(await_result(dataset), "value"), "20");
    OK(muster_attach(connect_rank(0, 1), "val", 0, 1, &dataset, &error));
    SAME_TEXT(render(await_result(dataset), "value"), "10 11");
    scripted_rank_kill(&other);
}

SERVED_WITH(restart, a_replaced_rank_of_a_named_launch_stays_replaced, DATA_DIR)
{
    struct scripted_rank old = scripted_rank_start(0, 2, "array");
    OK(scripted_rank_try(&old, "connect; open; push 0 10; push 5 15; finish; close"));
    scripted_rank_kill(&old);
    muster_dataset *ranks[2];
    for (int rank = 0; rank < 2; rank++) {
        crash_and_restart();
        ranks[rank] =
            open_on(connect_with(MUSTER_OPTIONS(.rank = rank, .world_size = 2, .launch = "array")),
                    "val", NULL);
        push_ids(ranks[rank], rank, rank + 1, 20);
    }
    finish_ranks(ranks, 2);
    crash_and_restart();
    SAME_TEXT(render(await_result(ranks[0]), "value"), "20 21");
}
