/* A new launch computes only what the last one did not. */
#include "tests/durability/support.h"

/* Has two ranks push the ids 0 to 5, and kills both. */
static void push_six_and_die(void)
{
    struct scripted_rank old[] = {scripted_rank_start(0, 2, NULL), scripted_rank_start(1, 2, NULL)};
    OK(scripted_rank_try(&old[0], "connect; resume; push 0 100; push 2 102; push 4 104; flush"));
    OK(scripted_rank_try(&old[1], "connect; resume; push 1 101; push 3 103; push 5 105; flush"));
    scripted_rank_kill(&old[0]);
    scripted_rank_kill(&old[1]);
}

/* Has a new launch find the ids 0 to 5 present, and push 6 to 9. */
static void resume_with_three_ranks(void)
{
    muster_dataset *ranks[3];
    open_ranks(ranks, 3,
               MUSTER_OPEN_OPTIONS(.has_step = true, .resume = true, .expected_rows = 10));
    for (int rank = 0; rank < 3; rank++) {
        /* The same for the last rank as for the first, though others have pushed since. */
        SAME_TEXT(render_kept(ranks[rank], "id"), "0 1 2 3 4 5");
        for (int64_t id = 6 + rank; id < 10; id += 3)
            push_ids(ranks[rank], id, id + 1, 200);
        flush(ranks[rank]);
    }
    finish_ranks(ranks, 3);
    muster_result *result = await_result(ranks[0]);
    SAME_TEXT(render(result, "value"), "100 101 102 103 104 105 206 207 208 209");
    EQUAL(muster_summary(result)->duplicates, 0);
    EQUAL(muster_summary(result)->generation, 2);
}

SERVED(resume, three_ranks_finish_what_two_began, LONG_LEASE)
{
    push_six_and_die();
    resume_with_three_ranks();
}

SERVED_WITH(resume, the_aggregator_may_have_died_too, DATA_DIR)
{
    push_six_and_die();
    crash_and_restart();
    resume_with_three_ranks();
}

SERVED_WITH(resume, kept_rows_outlast_the_removal_of_their_generation, DATA_DIR)
{
    push_six_and_die();
    resume_with_three_ranks();
    EQUAL(REMOVE("val", "--generation", "1"), 0);
    crash_and_restart();
    muster_dataset *dataset = attach_to("val", 0);
    SAME_TEXT(render(await_result(dataset), "id"), "0 1 2 3 4 5 6 7 8 9");
    SAME_TEXT(render_kept(dataset, "id"), "0 1 2 3 4 5");
    EQUAL(REMOVE("val"), 0);
    EQUAL(count_data_files("rows"), 0);
}

SERVED(resume, kept_rows_win_over_any_rank_and_the_oldest_over_the_rest, LONG_LEASE)
{
    struct scripted_rank first = scripted_rank_start(1, 2, NULL);
    OK(scripted_rank_try(&first, "connect; resume; push 0 10; flush"));
    struct scripted_rank second = scripted_rank_start(0, 3, NULL);
    OK(scripted_rank_try(&second, "connect; resume; push 0 20; push 1 21; flush"));
    FAILS(scripted_rank_try(&first, "push 2 12; flush"), MUSTER_E_SUPERSEDED, "a newer launch");

    muster_dataset *third = open_on(
        connect_rank(0, 1), "val",
        MUSTER_OPEN_OPTIONS(.has_step = true, .resume = true, .on_conflict = MUSTER_CONFLICT_WARN));
    SAME_TEXT(render_kept(third, "value"), "10 21");
    push_ids(third, 0, 3, 30);
    finish_ranks(&third, 1);
    SAME_TEXT(render(await_result(third), "value"), "10 21 32");
    scripted_rank_kill(&first);
    scripted_rank_kill(&second);
}

SERVED(resume, the_first_launch_and_another_step_have_nothing_to_keep, LONG_LEASE)
{
    muster_worker *worker = connect_rank(0, 1);
    muster_dataset *first = open_on(worker, "val", RESUME);
    push_ids(first, 0, 2, 0);
    flush(first);
    SAME_TEXT(render_kept(first, "id"), "");
    SAME_TEXT(
        render_kept(open_on(worker, "val", MUSTER_OPEN_OPTIONS(.step = 1, .resume = true)), "id"),
        "");
    SAME_TEXT(render_kept(open_on(worker, "val", MUSTER_OPEN_OPTIONS(.has_step = true)), "id"), "");
}

SERVED(resume, it_needs_a_step_and_the_same_key_and_all_ranks, LONG_LEASE)
{
    muster_worker *worker = connect_rank(0, 2);
    muster_dataset *refused;
    FAILS(muster_open(worker, "val", MUSTER_OPEN_OPTIONS(.resume = true), &refused, &error),
          MUSTER_E_INVALID, "explicit step");
    FAILS(muster_open(worker, "val", MUSTER_OPEN_OPTIONS(.step = 1, .resume = true, .no_key = true),
                      &refused, &error),
          MUSTER_E_INVALID, "needs a key");

    FAILS(TRY_PUSH(open_on(worker, "val", RESUME), 1, I64("value", 1)), MUSTER_E_INVALID,
          "no column \"id\"");
    FAILS(muster_open(connect_rank(1, 2), "val", NULL, &refused, &error), MUSTER_E_MISMATCH,
          "a different resume");
    muster_dataset *keyless = open_on(worker, "val", MUSTER_OPEN_OPTIONS(.has_step = true));
    PUSH(keyless, 1, I64("value", 1));
    flush(keyless);
    FAILS(muster_open(worker, "val", RESUME, &refused, &error), MUSTER_E_INVALID, "have no key");
    FAILS(muster_open(worker, "val",
                      MUSTER_OPEN_OPTIONS(.has_step = true, .resume = true, KEY("value")), &refused,
                      &error),
          MUSTER_E_MISMATCH, "another key");
}

SERVED_WITH(resume, rows_that_were_removed_are_not_silently_recomputed, "--keep", "1")
{
    muster_worker *worker = connect_rank(0, 1);
    run_unheld_pass(worker, "val", 2, 0);
    run_unheld_pass(worker, "val", 2, 0);
    muster_dataset *refused;
    FAILS(muster_open(worker, "val", RESUME, &refused, &error), MUSTER_E_NOT_FOUND, "--keep");
}

SERVED_WITH(resume, a_restart_keeps_the_mask_and_which_run_pushed_each_copy, DATA_DIR)
{
    muster_worker *worker = connect_rank(0, 1);
    struct muster_open_options *options =
        MUSTER_OPEN_OPTIONS(.has_step = true, .resume = true, .mask = "valid");
    for (int64_t run = 0; run < 3; run++) {
        muster_dataset *dataset = open_on(worker, "val", options);
        PUSH(dataset, 3, I64("id", 0, run + 1, 9), I64("value", run, run, run),
             BOOL("valid", 1, 1, 0));
        finish_ranks(&dataset, 1);
        await_result(dataset);
        crash_and_restart();
    }
    SAME_TEXT(render(await_result(attach_to("val", 0)), "value"), "0 0 1 2");
    muster_dataset *refused;
    FAILS(muster_open(worker, "val", RESUME, &refused, &error), MUSTER_E_MISMATCH,
          "give mask=\"valid\"");
}

SERVED(resume, the_rows_of_a_rank_that_pushed_no_key_are_left_behind, LONG_LEASE)
{
    muster_worker *workers[] = {connect_rank(0, 2), connect_rank(1, 2)};
    muster_dataset *ranks[] = {open_on(workers[0], "val", NULL), open_on(workers[1], "val", NULL)};
    PUSH(ranks[0], 1, I64("value", 10));
    flush(ranks[0]);
    push_ids(ranks[1], 1, 2, 10);
    finish_ranks(ranks, 2);
    FAILS(try_wait(ranks[0], DEADLINE_MS), MUSTER_E_INVALID, "a row with no \"id\"");

    for (int rank = 0; rank < 2; rank++)
        ranks[rank] = open_on(workers[rank], "val", RESUME);
    SAME_TEXT(render_kept(ranks[0], "id"), "1");
    push_ids(ranks[0], 0, 1, 20);
    finish_ranks(ranks, 2);
    SAME_TEXT(render(await_result(ranks[0]), "value"), "20 11");
}
