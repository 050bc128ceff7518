/* A mistake gets an error that names its cause, and harms nothing else. */
#include <stdlib.h>

#include "common/base/limits.h"
#include "tests/e2e/cases.h"

SERVED(mistakes, a_wrong_token_is_refused_and_never_echoed, LONG_LEASE)
{
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", MUSTER_OPEN_OPTIONS(AUROC));
    push_sample_rows(dataset, 0, 2, true);
    char forged[256];
    snprintf(forged, sizeof forged, "another%s", strchr(server.token, '.'));
    const char *const tokens[] = {"nonsense", forged, "default."};
    for (size_t i = 0; i < COUNT_OF(tokens); i++) {
        muster_worker *worker;
        FAILS(muster_connect(MUSTER_OPTIONS(.address = server.address, .token = tokens[i]), &worker,
                             &error),
              MUSTER_E_DENIED, "the token is wrong");
        TRUE(!strstr(error.message, tokens[i]));
    }
    push_sample_rows(dataset, 2, 3, true);
    finish_ranks(&dataset, 1);
    EXACTLY(metric(await_result(dataset), "m"), SAMPLE_AUROC);
}

SERVED(mistakes, a_rank_that_changes_a_type_is_refused_at_once_and_may_go_on, LONG_LEASE)
{
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", NULL);
    PUSH(dataset, 1, F32("score", 1));
    FAILS(TRY_PUSH(dataset, 1, I64("new", 1), F64("score", 2)), MUSTER_E_MISMATCH,
          "column \"score\" is f64 on rank 0, but was f32");
    PUSH(dataset, 1, F32("score", 2), F32("new", 3));
    finish_ranks(&dataset, 1);
    SAME_TEXT(render(await_result(dataset), NULL), "{score:1.00,new:null} {score:2.00,new:3.00}");
}

SERVED(mistakes, ranks_that_disagree_on_a_type_are_both_named, LONG_LEASE)
{
    const char *why =
        "column \"score\" is f64 on rank 1, but was f32 in an earlier push from rank 0";
    muster_worker *workers[] = {connect_rank(0, 2), connect_rank(1, 2)};
    muster_dataset *ranks[] = {open_on(workers[0], "val", NULL), open_on(workers[1], "val", NULL)};
    PUSH(ranks[0], 1, I64("id", 0), F32("score", 1));
    flush(ranks[0]);
    PUSH(ranks[1], 1, I64("id", 1), F64("score", 2));
    FAILS(muster_flush(ranks[1], DEADLINE_MS, &error), MUSTER_E_MISMATCH, why);
    FAILS(TRY_PUSH(ranks[1], 1, I64("id", 3)), MUSTER_E_MISMATCH, why);

    PUSH(ranks[0], 1, I64("id", 2), F32("score", 3));
    finish_ranks(ranks, 1);
    FAILS(try_wait(ranks[0], DEADLINE_MS), MUSTER_E_INCOMPLETE, why);
    SAME_TEXT(render(await_partial(ranks[0]), "score"), "1.00 3.00");

    muster_dataset *next[] = {open_on(workers[0], "val", NULL), open_on(workers[1], "val", NULL)};
    PUSH(next[1], 1, I64("id", 1));
    finish_ranks(next, 2);
    SAME_TEXT(render(await_result(next[0]), "id"), "1");
    FAILS(try_close(workers[1]), MUSTER_E_MISMATCH, why);
}

SERVED(mistakes, ranks_must_agree_at_open_but_any_may_bring_metrics, LONG_LEASE)
{
    const struct muster_metric_spec both[] = {{"m", " auroc( score,label = label )"},
                                              {"a", "accuracy(label, label)"}};
    muster_dataset *ranks[2];
    ranks[0] = open_on(connect_rank(0, 2), "val", MUSTER_OPEN_OPTIONS(AUROC, .expected_rows = 5));
    muster_worker *second = connect_rank(1, 2);
    const struct {
        const struct muster_open_options *options;
        const char *words;
    } wrong[] = {
        {MUSTER_OPEN_OPTIONS(KEY("name")), "a different key"},
        {MUSTER_OPEN_OPTIONS(.on_conflict = MUSTER_CONFLICT_WARN), "a different on_conflict"},
        {MUSTER_OPEN_OPTIONS(.expected_rows = 3), "expects 3 rows"},
        {MUSTER_OPEN_OPTIONS(METRIC("auroc(label, score)")), "another rank gave"},
    };
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        FAILS(muster_open(second, "val", wrong[i].options, &ranks[1], &error), MUSTER_E_MISMATCH,
              wrong[i].words);
    ranks[1] = open_on(second, "val", MUSTER_OPEN_OPTIONS(.metrics = both, .metric_count = 2));
    push_sample_rows(ranks[1], 0, 5, true);
    finish_ranks(ranks, 2);
    muster_result *result = await_result(ranks[0]);
    EXACTLY(metric(result, "m"), SAMPLE_AUROC);
    EXACTLY(metric(result, "a"), 1);

    open_on(connect_rank(0, 3), "test", NULL);
    FAILS(
        muster_open(connect_rank(1, 3), "test", MUSTER_OPEN_OPTIONS(.ranks = 2), &ranks[1], &error),
        MUSTER_E_MISMATCH, "a different number of ranks");
}

SERVED(mistakes, a_malformed_column_is_refused_by_name_and_leaves_nothing, LONG_LEASE)
{
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", MUSTER_OPEN_OPTIONS(KEY("id")));
    const struct {
        struct muster_column column;
        int code;
        const char *words;
    } wrong[] = {
        {TEXT("t", "\xFF", 1), MUSTER_E_INVALID, "of column \"t\" is not UTF-8"},
        {TEXT("t", "a", -1), MUSTER_E_INVALID, "never decrease"},
        {{"x", MUSTER_F32}, MUSTER_E_INVALID, "column \"x\" has no data"},
        {{"x", .data = "a"}, MUSTER_E_INVALID, "set its type"},
        {{"x", 99, "a"}, MUSTER_E_INVALID, "unknown type"},
        {{"x", MUSTER_U8, "a", .ndim = 1}, MUSTER_E_INVALID, "no shape"},
        {{"x", MUSTER_U8, "a", 0, 2, VALUES(int64_t, INT64_MAX, 4)}, MUSTER_E_LIMIT, "16 GiB"},
        {{"x", MUSTER_F64, "a", 0, 1, VALUES(int64_t, 2 * GIB)}, MUSTER_E_LIMIT, "16 GiB"},
        {I64("id", 1), MUSTER_E_INVALID, "twice"},
        {I64("id.part", 1), MUSTER_E_MISMATCH, "is dict"},
        {I64("a..b", 1), MUSTER_E_INVALID, "empty part"},
        {I64("new\nline", 1), MUSTER_E_INVALID, "control characters"},
        {I64(MUSTER_PADDING_COLUMN, 1), MUSTER_E_INVALID, "needs one bool a row"},
    };
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        FAILS(TRY_PUSH(dataset, 1, I64("id", 9), wrong[i].column), wrong[i].code, wrong[i].words);
    FAILS(TRY_PUSH(dataset, 1, F32("id", 1)), MUSTER_E_INVALID, "one integer or text a row");
    FAILS(TRY_PUSH(dataset, 1, I64("x", 1)), MUSTER_E_INVALID, "part of the dataset's key");
    PUSH(dataset, 1, I64("id", 1));
    finish_ranks(&dataset, 1);
    FAILS(TRY_PUSH(dataset, 1, I64("id", 2)), MUSTER_E_INVALID, "has finished it");
    SAME_TEXT(render(await_result(dataset), NULL), "{id:1}");
}

SERVED(mistakes, options_from_a_later_header_work_unless_they_set_new_members, LONG_LEASE)
{
    struct {
        struct muster_open_options known;
        int64_t later;
    } options = {.known = {.struct_size = sizeof options}};
    muster_worker *worker = connect_rank(0, 1);
    muster_dataset *dataset = open_on(worker, "val", &options.known);
    options.later = 1;
    FAILS(muster_open(worker, "val", &options.known, &dataset, &error), MUSTER_E_UNSUPPORTED,
          "upgrade the library");
    options.known.struct_size = 0;
    FAILS(muster_open(worker, "val", &options.known, &dataset, &error), MUSTER_E_INVALID,
          "set struct_size");
}
