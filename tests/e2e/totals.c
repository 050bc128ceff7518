/* Each row counts once, whatever the sampler and the parallelism did. */
#include "tests/e2e/cases.h"

SERVED(totals, a_row_repeated_as_padding_counts_once, LONG_LEASE)
{
    muster_dataset *ranks[2];
    open_ranks(ranks, 2, MUSTER_OPEN_OPTIONS(AUROC, .expected_rows = 5));
    PUSH(ranks[0], 3, I64("id", 0, 2, 4), F32("score", .1F, .7F, .9F), I64("label", 1, 1, 1));
    PUSH(ranks[1], 3, I64("id", 1, 3, 0), F32("score", .2F, .4F, .1F), I64("label", 0, 0, 1));
    finish_ranks(ranks, 2);
    muster_result *result = await_result(ranks[0]);
    EXACTLY(metric(result, "m"), 2.0 / 3);
    EQUAL(muster_summary(result)->duplicates, 1);
    EQUAL(muster_summary(result)->conflicts, 0);
}

SERVED(totals, auroc_is_over_all_rows_and_not_a_mean_over_ranks, LONG_LEASE)
{
    muster_dataset *ranks[2];
    open_ranks(ranks, 2, MUSTER_OPEN_OPTIONS(AUROC, .no_key = true));
    PUSH(ranks[0], 2, F32("score", .1F, .2F), I64("label", 0, 1));
    PUSH(ranks[1], 2, F32("score", .8F, .9F), I64("label", 0, 1));
    finish_ranks(ranks, 2);
    muster_result *result = await_result(ranks[1]);
    EXACTLY(metric(result, "m"), .75);
    SAME_TEXT(muster_summary(result)->warning, "");
}

SERVED(totals, an_id_lost_to_drop_last_is_named, LONG_LEASE)
{
    muster_dataset *ranks[2];
    open_ranks(ranks, 2, NULL);
    OK(muster_expect(ranks[1], 7, &error));
    PUSH(ranks[0], 3, I64("id", 0, 2, 4));
    PUSH(ranks[1], 3, I64("id", 1, 3, 5));
    finish_ranks(ranks, 2);
    FAILS(try_wait(ranks[0], DEADLINE_MS), MUSTER_E_INCOMPLETE,
          "it has 6 distinct rows, not the 7 expected: missing id 6 ");
    const struct muster_summary *partial = muster_summary(await_partial(ranks[0]));
    TRUE(!partial->complete && partial->missing_id_count == 1 && partial->missing_ids[0] == 6);
}

SERVED(totals, a_rank_that_disagrees_fails_to_close_only_if_that_cost_it_rows, LONG_LEASE)
{
    muster_worker *workers[] = {connect_rank(0, 3), connect_rank(1, 3), connect_rank(2, 3)};
    muster_dataset *ranks[3];
    for (int rank = 0; rank < 3; rank++) {
        ranks[rank] = open_on(workers[rank], "val", MUSTER_OPEN_OPTIONS(.expected_rows = 9));
        PUSH(ranks[rank], 1, I64("id", rank));
    }
    OK(muster_expect(ranks[1], 8, &error));
    finish_ranks(ranks, 2);
    OK(try_close(workers[1]));

    OK(muster_expect(ranks[2], 8, &error));
    FAILS(muster_flush(ranks[2], DEADLINE_MS, &error), MUSTER_E_MISMATCH, "disagreed on the size");
    PUSH(ranks[2], 1, I64("id", 5));
    FAILS(muster_flush(ranks[2], DEADLINE_MS, &error), MUSTER_E_MISMATCH, "disagreed on the size");
    FAILS(try_close(workers[2]), MUSTER_E_MISMATCH, "disagreed on the size");

    FAILS(try_wait(ranks[0], DEADLINE_MS), MUSTER_E_INCOMPLETE, "rank 1 disagreed on the size");
    SAME_TEXT(render(await_partial(ranks[0]), "id"), "0 1 2");
}

SERVED(totals, too_many_rows_are_incomplete_too, LONG_LEASE)
{
    muster_dataset *dataset =
        open_on(connect_rank(0, 1), "val", MUSTER_OPEN_OPTIONS(.expected_rows = 2));
    PUSH(dataset, 3, I64("x", 0, 1, 0));
    finish_ranks(&dataset, 1);
    FAILS(try_wait(dataset, DEADLINE_MS), MUSTER_E_INCOMPLETE, "push an \"id\" column");
}

/* Pushes one row, of three tokens for id 0 and otherwise five, and finishes. */
static void push_tokens(muster_dataset *dataset, int64_t id)
{
    PUSH(dataset, 1, I64("id", id),
         COLUMN("tokens", MUSTER_I64, VALUES(int64_t, 1, 2, 3, 4, 5), .ndim = 1,
                .shape = VALUES(int64_t, id ? 5 : 3)));
    finish_ranks(&dataset, 1);
}

SERVED(totals, tensor_parallel_copies_become_one_row, LONG_LEASE)
{
    muster_dataset *ranks[4];
    open_ranks(ranks, 4, NULL);
    for (int rank = 0; rank < 4; rank++)
        push_tokens(ranks[rank], rank / 2);
    muster_result *result = await_result(ranks[3]);
    SAME_TEXT(render(result, "tokens"), "[1,2,3] [1,2,3,4,5]");
    EQUAL(muster_summary(result)->conflicts, 0);
}

SERVED(totals, only_some_ranks_need_open_and_one_more_fails_the_dataset, LONG_LEASE)
{
    const struct muster_open_options *two = MUSTER_OPEN_OPTIONS(.ranks = 2);
    muster_dataset *ranks[] = {open_on(connect_rank(0, 4), "val", two),
                               open_on(connect_rank(2, 4), "val", two)};
    push_tokens(ranks[0], 0);
    push_tokens(ranks[1], 1);
    SAME_TEXT(render(await_result(ranks[0]), "tokens"), "[1,2,3] [1,2,3,4,5]");

    muster_dataset *extra;
    FAILS(muster_open(connect_rank(3, 4), "val", two, &extra, &error), MUSTER_E_MISMATCH,
          "rank 3 is one more");
    FAILS(try_wait(ranks[0], DEADLINE_MS), MUSTER_E_INCOMPLETE, "rank 3 opened it too");
}

/* Has two ranks each push two parts of the sample with id 0, and finish. */
static void push_context_parallel(muster_dataset **ranks, const struct muster_open_options *options)
{
    open_ranks(ranks, 2, options);
    PUSH(ranks[1], 2, I64("id", 0, 0), I64("part", 2, 3), I64("loss", 3, 6));
    PUSH(ranks[0], 2, I64("id", 0, 0), I64("part", 0, 1), I64("loss", 1, 2));
    finish_ranks(ranks, 2);
}

SERVED(totals, a_key_of_two_columns_keeps_the_parts_of_a_row_apart, LONG_LEASE)
{
    muster_dataset *ranks[2];
    push_context_parallel(ranks, MUSTER_OPEN_OPTIONS(KEY("id", "part")));
    SAME_TEXT(render(await_result(ranks[0]), "loss"), "1 2 3 6");
}

SERVED(totals, on_conflict_warn_reports_copies_that_differ_and_the_first_wins, LONG_LEASE)
{
    muster_dataset *ranks[2];
    push_context_parallel(ranks, MUSTER_OPEN_OPTIONS(.on_conflict = MUSTER_CONFLICT_WARN));
    muster_result *result = await_result(ranks[0]);
    SAME_TEXT(render(result, "loss"), "1");
    EQUAL(muster_summary(result)->conflicts, 3);
    CONTAINS(muster_summary(result)->warning,
             "differed in \"part\", \"loss\" (such as id=0 twice on rank 0, id=0 on ranks 0 and 1");
}

SERVED(totals, on_conflict_error_makes_one_conflict_fatal_but_keeps_the_rows, LONG_LEASE)
{
    muster_dataset *ranks[2];
    push_context_parallel(ranks, MUSTER_OPEN_OPTIONS(.on_conflict = MUSTER_CONFLICT_ERROR));
    FAILS(try_wait(ranks[0], DEADLINE_MS), MUSTER_E_CONFLICT, "id=0");
    SAME_TEXT(render(await_partial(ranks[0]), "loss"), "1");
}

/* Opens a dataset and pushes two guesses: both right if `offset` is 0, both wrong if 1. */
static muster_dataset *push_predictions(muster_worker *worker, const char *name, int64_t offset)
{
    muster_dataset *dataset =
        open_on(worker, name, MUSTER_OPEN_OPTIONS(METRIC("accuracy(guess, label)")));
    PUSH(dataset, 2, I64("id", 0, 1), I64("guess", offset, 1 - offset), I64("label", 0, 1));
    return dataset;
}

SERVED(totals, two_loaders_may_use_the_same_ids, LONG_LEASE)
{
    muster_worker *worker = connect_rank(0, 1);
    muster_dataset *loaders[] = {push_predictions(worker, "right", 0),
                                 push_predictions(worker, "wrong", 1)};
    finish_ranks(loaders, 2);
    EXACTLY(metric(await_result(loaders[0]), "m"), 1);
    EXACTLY(metric(await_result(loaders[1]), "m"), 0);
}

SERVED(totals, two_jobs_may_use_the_same_name, LONG_LEASE)
{
    muster_worker *other = connect_with(MUSTER_OPTIONS(.world_size = 1, .token = token_for("b")));
    muster_dataset *jobs[] = {push_predictions(connect_rank(0, 1), "val", 0),
                              push_predictions(other, "val", 1)};
    finish_ranks(jobs, 2);
    EXACTLY(metric(await_result(jobs[0]), "m"), 1);
    EXACTLY(metric(await_result(jobs[1]), "m"), 0);
    SAME_TEXT(stats_of(other).job, "b");

    muster_worker *third = connect_with(MUSTER_OPTIONS(.reader = true, .token = token_for("c")));
    FAILS(muster_attach(third, "val", -1, 0, &jobs[0], &error), MUSTER_E_NOT_FOUND, "job \"c\"");
}

SERVED(totals, keys_sort_by_value_and_text_by_its_bytes, LONG_LEASE)
{
    muster_worker *worker = connect_rank(0, 1);
    muster_dataset *sets[] = {open_on(worker, "signed", NULL), open_on(worker, "unsigned", NULL),
                              open_on(worker, "text", NULL)};
    PUSH(sets[0], 5, I64("id", INT64_MAX, 0, INT64_MIN, -1, 0));
    PUSH(sets[1], 3, COLUMN("id", MUSTER_U64, VALUES(uint64_t, UINT64_MAX, 1, 1UL << 63)));
    PUSH(sets[2], 7,
         TEXT("id",
              "\xC3\xA9"
              "abcdefgh"
              "abcdefg\0"
              "abcdefg"
              ""
              "Z"
              "abcdefg",
              2, 10, 18, 25, 25, 26, 33));
    finish_ranks(sets, 3);
    SAME_TEXT(render(await_result(sets[0]), "id"), "-9223372036854775808 -1 0 9223372036854775807");
    SAME_TEXT(render(await_result(sets[1]), "id"), "1 9223372036854775808 18446744073709551615");
    SAME_TEXT(render(await_result(sets[2]), "id"),
              "\"\" \"Z\" \"abcdefg\" \"abcdefg\\x00\" \"abcdefgh\" \"\xC3\xA9\"");
}

SERVED(totals, a_row_without_its_key_is_an_error_and_no_row_is_lost, LONG_LEASE)
{
    muster_dataset *ranks[2];
    open_ranks(ranks, 2, NULL);
    PUSH(ranks[0], 1, I64("id", 0), I64("x", 5));
    PUSH(ranks[1], 1, I64("x", 6));
    finish_ranks(ranks, 2);
    FAILS(try_wait(ranks[0], DEADLINE_MS), MUSTER_E_INVALID, "rank 1 pushed a row with no \"id\"");
    SAME_TEXT(render(await_partial(ranks[0]), NULL), "{id:0,x:5} {id:null,x:6}");
}
