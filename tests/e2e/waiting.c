/* Nobody waits for a rank that has nothing to say, and everybody hears of one that has gone. */
#include <signal.h>

#include "tests/e2e/cases.h"

SERVED(waiting, uneven_shards_give_the_one_process_value, LONG_LEASE)
{
    muster_dataset *ranks[2];
    open_ranks(ranks, 2, MUSTER_OPEN_OPTIONS(AUROC));
    push_sample_rows(ranks[0], 0, 1, true);
    push_sample_rows(ranks[1], 1, 4, true);
    finish_ranks(ranks, 2);
    muster_result *result = await_result(ranks[0]);
    EXACTLY(metric(result, "m"), SAMPLE_AUROC);
    SAME_TEXT(muster_summary(result)->warning, "");
}

SERVED(waiting, uneven_batch_counts_need_no_ids_if_the_rows_are_expected, LONG_LEASE)
{
    muster_dataset *ranks[3];
    open_ranks(ranks, 3, MUSTER_OPEN_OPTIONS(AUROC, .expected_rows = 5));
    push_sample_rows(ranks[2], 4, 1, false);
    push_sample_rows(ranks[1], 3, 1, false);
    for (int row = 0; row < 3; row++)
        push_sample_rows(ranks[0], row, 1, false);
    finish_ranks(ranks, 3);
    muster_result *result = await_result(ranks[2]);
    EXACTLY(metric(result, "m"), SAMPLE_AUROC);
    SAME_TEXT(render(result, "score"), "0.100 0.800 0.600 0.400 0.900");
    SAME_TEXT(muster_summary(result)->warning, "");
}

SERVED(waiting, a_rank_may_finish_without_a_push, LONG_LEASE)
{
    muster_dataset *ranks[2];
    open_ranks(ranks, 2, MUSTER_OPEN_OPTIONS(AUROC));
    push_sample_rows(ranks[0], 0, 5, true);
    finish_ranks(ranks, 2);
    EXACTLY(metric(await_result(ranks[0]), "m"), SAMPLE_AUROC);
    EXACTLY(metric(await_result(ranks[1]), "m"), SAMPLE_AUROC);
}

SERVED(waiting, a_peek_answers_at_once_and_is_marked_partial, LONG_LEASE)
{
    muster_dataset *ranks[2];
    open_ranks(ranks, 2, MUSTER_OPEN_OPTIONS(AUROC));
    push_sample_rows(ranks[0], 0, 3, true);
    muster_result *early = partial_result_now(ranks[0]);
    TRUE(!muster_summary(early)->complete);
    EQUAL(muster_summary(early)->pending_rank_count, 2);
    CONTAINS(muster_summary(early)->problem, "ranks 0, 1 have not finished");
    EXACTLY(metric(early, "m"), 1);

    push_sample_rows(ranks[1], 3, 2, true);
    finish_ranks(ranks, 2);
    EXACTLY(metric(await_result(ranks[0]), "m"), SAMPLE_AUROC);
    SAME_TEXT(render(early, "id"), "0 1 2");
}

/* Checks the counts that muster_progress gives. */
static void check_progress(muster_dataset *dataset, struct muster_progress expected)
{
    struct muster_progress progress;
    OK(muster_flush(dataset, DEADLINE_MS, &error));
    OK(muster_progress(dataset, DEADLINE_MS, &progress, &error));
    EQUAL(progress.rows, expected.rows);
    EQUAL(progress.absent_ranks, expected.absent_ranks);
    EQUAL(progress.open_ranks, expected.open_ranks);
}

SERVED(waiting, progress_counts_rows_and_unfinished_ranks, LONG_LEASE)
{
    muster_dataset *first = open_on(connect_rank(0, 2), "val", NULL);
    push_sample_rows(first, 0, 3, true);
    check_progress(first, (struct muster_progress){3, 1, 1});
    finish_ranks(&first, 1);
    check_progress(first, (struct muster_progress){3, 1, 0});
    muster_dataset *second = open_on(connect_rank(1, 2), "val", NULL);
    push_sample_rows(second, 2, 3, true);
    check_progress(second, (struct muster_progress){6, 0, 1});
    finish_ranks(&second, 1);
    check_progress(second, (struct muster_progress){6, 0, 0});
}

SERVED(waiting, a_rank_that_is_idle_for_three_leases_is_not_dead, "2")
{
    muster_dataset *ranks[2];
    open_ranks(ranks, 2, MUSTER_OPEN_OPTIONS(AUROC));
    push_sample_rows(ranks[0], 0, 3, true);
    finish_ranks(ranks, 1);
    FAILS(try_wait(ranks[0], 6100), MUSTER_E_TIMEOUT, "3 rows so far: rank 1 has not finished");
    push_sample_rows(ranks[1], 3, 2, true);
    finish_ranks(ranks, 2);
    EXACTLY(metric(await_result(ranks[0]), "m"), SAMPLE_AUROC);
}

SERVED(waiting, a_dummy_batch_that_is_masked_does_not_count, LONG_LEASE)
{
    muster_dataset *ranks[2];
    open_ranks(ranks, 2, MUSTER_OPEN_OPTIONS(AUROC, .mask = "keep", .expected_rows = 5));
    push_sample_rows(ranks[1], 0, 5, true);
    PUSH(ranks[0], 2, I64("id", 0, 7), F32("score", 1, 0), I64("label", 0, 1), BOOL("keep", 0, 0));
    PUSH(ranks[0], 2, F32("score", 1, 0), COLUMN("keep", MUSTER_BOOL, "", MUSTER_REPEAT));
    finish_ranks(ranks, 2);
    muster_result *result = await_result(ranks[0]);
    EXACTLY(metric(result, "m"), SAMPLE_AUROC);
    EQUAL(muster_summary(result)->duplicates, 0);
    EQUAL(muster_summary(result)->field_count, 3);
}

SERVED(waiting, a_lone_opener_is_told_who_has_not_opened_and_the_cure, LONG_LEASE)
{
    muster_worker *first = connect_rank(0, 2);
    connect_rank(1, 2);
    muster_dataset *dataset = open_on(first, "val", NULL);
    finish_ranks(&dataset, 1);
    FAILS(try_wait(dataset, 10), MUSTER_E_TIMEOUT,
          "rank 1 has not opened it; if only 1 rank should open it, pass ranks=1");

    dataset = open_on(first, "val", MUSTER_OPEN_OPTIONS(AUROC, .ranks = 1));
    push_sample_rows(dataset, 0, 5, true);
    finish_ranks(&dataset, 1);
    EXACTLY(metric(await_result(dataset), "m"), SAMPLE_AUROC);
}

SERVED(waiting, a_rank_cannot_wait_for_itself, LONG_LEASE)
{
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", NULL);
    FAILS(try_wait(dataset, DEADLINE_MS), MUSTER_E_INVALID, "finish it first");
}

SERVED(waiting, a_fast_rank_exits_while_the_slow_one_has_not_begun, LONG_LEASE)
{
    struct scripted_rank fast = scripted_rank_start(0, 2, "run");
    OK(scripted_rank_try(&fast, "connect; open; push 0 10; finish; close"));
    fclose(fast.commands);
    fclose(fast.answers);
    EQUAL(exit_status_of(fast.pid), 0);

    muster_dataset *slow = open_on(
        connect_with(MUSTER_OPTIONS(.rank = 1, .world_size = 2, .launch = "run")), "val", NULL);
    PUSH(slow, 1, I64("id", 1), I64("value", 11));
    finish_ranks(&slow, 1);
    SAME_TEXT(render(await_result(slow), "value"), "10 11");
}

/* The simulator checks to the millisecond that the error comes within the lease. */
static muster_dataset *lose_rank_one(struct scripted_rank *victim, int signal)
{
    muster_dataset *waiter =
        open_on(connect_rank(0, 2), "val", MUSTER_OPEN_OPTIONS(.expected_rows = 4));
    *victim = scripted_rank_start(1, 2, NULL);
    OK(scripted_rank_try(victim, "connect; open; push 1 11; flush"));
    PUSH(waiter, 2, I64("id", 0, 2), I64("value", 10, 12));
    finish_ranks(&waiter, 1);
    kill(victim->pid, signal);
    return waiter;
}

SERVED(waiting, a_killed_rank_is_named_and_its_acknowledged_rows_are_kept, "2")
{
    struct scripted_rank victim;
    muster_dataset *waiter = lose_rank_one(&victim, SIGKILL);
    FAILS(try_wait(waiter, DEADLINE_MS), MUSTER_E_INCOMPLETE, "rank 1 (pid ");
    CONTAINS(error.message, "missing id 3");
    muster_result *partial = await_partial(waiter);
    const struct muster_summary *summary = muster_summary(partial);
    TRUE(!summary->complete && summary->missing_rank_count == 1 && summary->missing_ranks[0] == 1);
    SAME_TEXT(render(partial, "value"), "10 11 12");
    scripted_rank_kill(&victim);
}

SERVED(waiting, a_frozen_rank_is_named_and_is_told_when_it_thaws, "2")
{
    struct scripted_rank victim;
    muster_dataset *waiter = lose_rank_one(&victim, SIGSTOP);
    FAILS(try_wait(waiter, DEADLINE_MS), MUSTER_E_INCOMPLETE, "was silent for a lease of 2 s");
    kill(victim.pid, SIGCONT);
    FAILS(scripted_rank_try(&victim, "flush"), MUSTER_E_DISCONNECTED, "raise --lease");
    scripted_rank_kill(&victim);
}

SERVED(waiting, an_abort_reaches_a_waiter_while_other_ranks_still_run, LONG_LEASE)
{
    muster_dataset *ranks[3];
    open_ranks(ranks, 3, NULL);
    finish_ranks(ranks, 1);
    PUSH(ranks[1], 1, I64("id", 5));
    OK(muster_abort(ranks[1], "CUDA out of memory\n\033[2J", &error));
    FAILS(try_wait(ranks[0], DEADLINE_MS), MUSTER_E_INCOMPLETE,
          "rank 1 aborted: CUDA out of memory\\x0A\\x1B[2J; rank 2 has not finished");
    SAME_TEXT(render(partial_result_now(ranks[0]), "id"), "5");
    FAILS(muster_finish(ranks[1], &error), MUSTER_E_INVALID, "aborted");
}

SERVED(waiting, a_rank_that_closes_without_finishing_is_named_at_once, LONG_LEASE)
{
    muster_dataset *waiter = open_on(connect_rank(0, 2), "val", NULL);
    muster_worker *quitter = connect_rank(1, 2);
    open_on(quitter, "val", NULL);
    OK(try_close(quitter));
    finish_ranks(&waiter, 1);
    FAILS(try_wait(waiter, DEADLINE_MS), MUSTER_E_INCOMPLETE, "exited without finishing");
}

SERVED(waiting, a_rank_that_never_connects_is_named_and_may_still_come, LONG_LEASE)
{
    muster_dataset *first =
        open_on(connect_rank(0, 2), "val", MUSTER_OPEN_OPTIONS(.join_timeout_ms = 50));
    finish_ranks(&first, 1);
    FAILS(try_wait(first, DEADLINE_MS), MUSTER_E_INCOMPLETE, "rank 1 did not connect");

    muster_dataset *late = open_on(connect_rank(1, 2), "val", NULL);
    PUSH(late, 1, I64("id", 1));
    finish_ranks(&late, 1);
    SAME_TEXT(render(await_result(first), "id"), "1");
}

/* An interrupt callback: ends the wait once it has been called that many times. */
static bool interrupt_after_calls(void *calls)
{
    return --*(int *)calls <= 0;
}

SERVED(waiting, a_wait_can_be_interrupted_and_made_again, LONG_LEASE)
{
    static int calls = INT32_MAX;
    muster_worker *worker = connect_with(
        MUSTER_OPTIONS(.world_size = 2, .interrupted = interrupt_after_calls, .context = &calls));
    muster_dataset *ranks[] = {open_on(worker, "val", NULL),
                               open_on(connect_rank(1, 2), "val", NULL)};
    finish_ranks(ranks, 1);
    calls = 2;
    FAILS(try_wait(ranks[0], DEADLINE_MS), MUSTER_E_INTERRUPTED, "");
    calls = INT32_MAX;
    finish_ranks(ranks, 2);
    EQUAL(muster_summary(await_result(ranks[0]))->rows, 0);
}

SERVED(waiting, a_reader_gets_the_result_without_being_a_rank, LONG_LEASE)
{
    muster_dataset *writer =
        open_on(connect_rank(0, 1), "val", MUSTER_OPEN_OPTIONS(AUROC, .step = 7));
    muster_worker *reader = connect_with(MUSTER_OPTIONS(.reader = true));
    muster_dataset *attached = NULL;
    FAILS(muster_attach(reader, "vall", -1, 0, &attached, &error), MUSTER_E_NOT_FOUND,
          "did you mean \"val\"");
    OK(muster_attach(reader, "val", -1, 0, &attached, &error));
    EQUAL(muster_dataset_info(attached)->step, 7);
    FAILS(TRY_PUSH(attached, 1, I64("id", 0)), MUSTER_E_INVALID, "attached");
    push_sample_rows(writer, 0, 5, true);
    finish_ranks(&writer, 1);
    EXACTLY(metric(await_result(attached), "m"), SAMPLE_AUROC);
}

SERVED(waiting, a_job_that_is_suspended_whole_for_longer_than_a_lease_goes_on, "2")
{
    struct scripted_rank rank = scripted_rank_start(0, 1, NULL);
    OK(scripted_rank_try(&rank, "connect; open; push 0 10; flush"));
    pause_process(rank.pid);
    pause_process(server.pid);
    int64_t stopped_at = clock_ms();
    AWAIT(clock_ms() > stopped_at + 3000);
    kill(server.pid, SIGCONT);
    kill(rank.pid, SIGCONT);
    OK(scripted_rank_try(&rank, "push 1 11; finish; close"));
    scripted_rank_kill(&rank);
}
