/* What goes, when, and what its reader is told. */
#include "tests/durability/support.h"

static int try_attach(muster_worker *worker, const char *name, int64_t step)
{
    muster_dataset *dataset = NULL;
    int status = muster_attach(worker, name, step, 0, &dataset, &error);
    muster_dataset_free(dataset);
    return status;
}

/* Returns the status of reading a step of "val" through handles that are freed at once. */
static int try_read_step(muster_worker *worker, int64_t step)
{
    muster_dataset *dataset = NULL;
    muster_result *result = NULL;
    OK(muster_attach(worker, "val", step, 0, &dataset, &error));
    OK(muster_wait(dataset, DEADLINE_MS, 0, &result, &error));
    EXACTLY(metric(result, "m"), 1);
    int status = try_read(result);
    muster_result_free(result);
    muster_dataset_free(dataset);
    return status;
}

SERVED(retention, with_no_flag_nothing_is_dropped, LONG_LEASE)
{
    muster_worker *worker = connect_rank(0, 1);
    for (int64_t pass = 0; pass < 6; pass++)
        run_unheld_pass(worker, "val", 2, 10 * pass);
    OK(try_close(worker));
    SAME_TEXT(render(await_result(attach_to("val", 0)), "value"), "0 1");
    SAME_TEXT(render(await_result(attach_to("val", 3)), "value"), "30 31");
}

SERVED_WITH(retention, keep_drops_only_older_rows_that_no_one_holds, "--keep", "2")
{
    muster_worker *worker = connect_rank(0, 1);
    run_unheld_pass(worker, "test", 1, 50);
    muster_dataset *first = run_pass(worker, "val", 2, 0);
    muster_result *held = NULL;
    OK(muster_wait(first, DEADLINE_MS, 0, &held, &error));
    muster_dataset_free(first);
    muster_dataset *second = run_pass(worker, "val", 2, 10);
    for (int64_t pass = 2; pass < 6; pass++)
        run_unheld_pass(worker, "val", 2, 10 * pass);

    FAILS(try_read_step(worker, 2), MUSTER_E_NOT_FOUND,
          "only the last 2 of each name; hold on to its result, or raise its --keep");
    OK(try_read_step(worker, 4));
    SAME_TEXT(render(held, "value"), "0 1");
    SAME_TEXT(render(await_result(second), "value"), "10 11");
    SAME_TEXT(render(await_result(attach_to("test", 0)), "value"), "50");
    muster_result_free(held);
    AWAIT(try_read_step(worker, 0) != 0);
    FAILS(try_read_step(worker, 0), MUSTER_E_NOT_FOUND, "--keep");
}

SERVED_WITH(retention, a_rank_that_has_yet_to_ask_holds_the_rows, "--keep", "1")
{
    muster_worker *fast = connect_rank(0, 2), *slow = connect_rank(1, 2);
    muster_dataset *unasked[4];
    for (size_t pass = 0; pass < COUNT_OF(unasked); pass++) {
        muster_dataset *ranks[] = {open_on(fast, "val", NULL), open_on(slow, "val", NULL)};
        for (int64_t rank = 0; rank < 2; rank++)
            push_ids(ranks[rank], rank, rank + 1, 10 * (int64_t)pass);
        finish_ranks(ranks, 2);
        muster_result *result = NULL;
        OK(muster_wait(ranks[0], DEADLINE_MS, 0, &result, &error));
        muster_result_free(result);
        muster_dataset_free(ranks[0]);
        unasked[pass] = ranks[1];
    }
    OK(try_close(fast));
    SAME_TEXT(render(await_result(unasked[0]), "value"), "0 1");
    SAME_TEXT(render(await_result(unasked[1]), "value"), "10 11");
}

SERVED_WITH(retention, an_open_dataset_and_one_with_a_promise_are_spared, "--keep", "1")
{
    muster_worker *worker = connect_rank(0, 1);
    muster_dataset *open = open_on(worker, "val", NULL);
    push_ids(open, 0, 1, 0);
    muster_dataset *promised = open_on(worker, "val", NULL);
    OK(muster_promise(promised, "mine", &error));
    push_ids(promised, 0, 1, 10);
    finish_ranks(&promised, 1);
    muster_result *unpublished = NULL;
    OK(muster_wait(promised, DEADLINE_MS, MUSTER_UNPUBLISHED, &unpublished, &error));
    run_pass(worker, "val", 1, 20);
    run_pass(worker, "val", 1, 30);

    EQUAL(REMOVE("val", "--step", "0"), 1);
    EQUAL(REMOVE("val", "--step", "1"), 1);
    SAME_TEXT(render(partial_result_now(open), "value"), "0");
    SAME_TEXT(render(unpublished, "value"), "10");
    OK(muster_publish(unpublished, &(struct muster_metric){"mine", .value = 7}, &error));
    EXACTLY(metric(await_result(promised), "mine"), 7);
    SAME_TEXT(render(unpublished, "value"), "10");
    muster_result_free(unpublished);
}

SERVED_WITH(retention, with_a_journal_old_rows_come_back, DATA_DIR, "--keep", "1")
{
    muster_worker *worker = connect_rank(0, 1);
    muster_result *held = await_result(run_pass(worker, "val", 2, 0));
    for (int64_t pass = 1; pass < 4; pass++)
        run_pass(worker, "val", 2, 10 * pass);
    SAME_TEXT(render(held, "value"), "0 1");
    SAME_TEXT(render(await_result(attach_to("val", 1)), "value"), "10 11");
}

SERVED_WITH(retention, rm_takes_what_it_names_for_good_and_only_of_its_job, DATA_DIR)
{
    muster_worker *stranger =
        connect_with(MUSTER_OPTIONS(.world_size = 1, .token = token_for("other")));
    muster_dataset *theirs = run_pass(stranger, "val", 1, 90);
    muster_worker *worker = connect_rank(0, 1);
    muster_dataset *first = run_pass(worker, "val", 1, 0);
    muster_result *held = await_result(first);
    run_pass(worker, "val", 1, 10);
    muster_dataset *open = open_on(worker, "test", NULL);
    push_ids(open, 0, 1, 20);

    EQUAL(REMOVE("vla"), 1);
    EQUAL(REMOVE("val", "--step", "0"), 0);
    FAILS(try_read(held), MUSTER_E_NOT_FOUND, "was removed by `muster rm`");
    FAILS(try_wait(first, 0), MUSTER_E_NOT_FOUND, "was removed by `muster rm`");
    crash_and_restart();
    FAILS(try_attach(worker, "val", 0), MUSTER_E_NOT_FOUND, "no such step");
    OK(try_attach(worker, "val", 1));
    finish_ranks(&open, 1);
    SAME_TEXT(render(await_result(open), "value"), "20");

    EQUAL(REMOVE("--all"), 0);
    EQUAL(count_data_files("rows") + count_data_files("dataset") + count_data_files("label"), 3);
    SAME_TEXT(render(await_result(theirs), "value"), "90");
}

/* The values of a sealed dataset, read through a result that is freed at once. */
static const char *render_whole(muster_dataset *dataset)
{
    muster_result *result = NULL;
    OK(muster_wait(dataset, DEADLINE_MS, 0, &result, &error));
    const char *text = render(result, "value");
    muster_result_free(result);
    return text;
}

SERVED_WITH(retention, retain_removes_only_what_has_ended_and_is_not_held, DATA_DIR, "--retain",
            "200ms")
{
    muster_worker *worker = connect_rank(0, 1);
    muster_dataset *open = open_on(worker, "open", NULL);
    push_ids(open, 0, 1, 0);
    muster_dataset *held = run_pass(worker, "test", 1, 70);
    run_unheld_pass(worker, "val", 1, 0);
    AWAIT(try_attach(worker, "val", 0) == MUSTER_E_NOT_FOUND);
    SAME_TEXT(render_whole(held), "70");
    muster_dataset_free(held);
    AWAIT(count_data_files("rows") == 1);
    SAME_TEXT(render(partial_result_now(open), "value"), "0");
}

SERVED_WITH(retention, a_job_expires_once_its_workers_have_gone, "--expire", "100ms")
{
    muster_worker *stranger =
        connect_with(MUSTER_OPTIONS(.world_size = 1, .token = token_for("other")));
    muster_dataset *theirs = run_pass(stranger, "test", 1, 90);
    muster_worker *worker = connect_rank(0, 1);
    run_pass(worker, "val", 1, 0);
    OK(try_close(worker));
    AWAIT(log_has("\"event\":\"dataset_removed\",\"job\":\"default\",\"dataset\":\"val\""));
    FAILS(try_attach(connect_rank(0, 1), "val", 0), MUSTER_E_NOT_FOUND, "has been removed");
    SAME_TEXT(render(await_result(theirs), "value"), "90");
}
