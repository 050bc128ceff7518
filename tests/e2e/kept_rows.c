/* What the key, the mask and the padding column need of a push, and which rows they keep. */
#include "common/base/limits.h"
#include "tests/support/c/harness.h"

#define PADDING(...) BOOL(MUSTER_PADDING_COLUMN, __VA_ARGS__)
#define IDS_WITH_A_GAP                                                                             \
    COLUMN("id", MUSTER_I64, VALUES(int64_t, 8, 9), .valid = VALUES(uint8_t, 1, 0))

/* Finishes the only rank of a dataset, and renders its complete result. */
static const char *finish_and_render(muster_dataset *dataset)
{
    finish_ranks(&dataset, 1);
    return render(await_result(dataset), NULL);
}

SERVED(kept_rows, a_bool_named_keep_is_refused_until_the_mask_is_given, LONG_LEASE)
{
    muster_worker *worker = connect_rank(0, 1);
    muster_dataset *dataset = open_on(worker, "val", NULL);
    FAILS(TRY_PUSH(dataset, 2, I64("id", 0, 1), BOOL("keep", 1, 0)), MUSTER_E_INVALID,
          "mask=\"keep\"");
    CONTAINS(error.message, "mask=None");
    PUSH(dataset, 1, I64("id", 2), I64("keep", 0));
    SAME_TEXT(finish_and_render(dataset), "{id:2,keep:0}");

    static const char *const outcomes[][2] = {
        {"keep", "{id:0,valid:false}"},
        {"valid", "{id:1,keep:false}"},
        {"", "{id:0,keep:true,valid:false} {id:1,keep:false,valid:true}"},
    };
    for (size_t i = 0; i < COUNT_OF(outcomes); i++) {
        dataset = open_on(worker, "val", MUSTER_OPEN_OPTIONS(.mask = outcomes[i][0]));
        PUSH(dataset, 2, I64("id", 0, 1), BOOL("keep", 1, 0), BOOL("valid", 0, 1));
        SAME_TEXT(finish_and_render(dataset), outcomes[i][1]);
    }
}

SERVED(kept_rows, a_mask_must_be_a_bool_that_is_pushed_and_the_same_on_all_ranks, LONG_LEASE)
{
    muster_worker *workers[] = {connect_rank(0, 2), connect_rank(1, 2)};
    muster_dataset *ranks[2];
    const struct muster_open_options *options = MUSTER_OPEN_OPTIONS(.mask = "vaild");
    FAILS(muster_open(workers[0], "val", MUSTER_OPEN_OPTIONS(.mask = "id"), ranks, &error),
          MUSTER_E_INVALID, "cannot be the mask");
    ranks[0] = open_on(workers[0], "val", options);
    FAILS(muster_open(workers[1], "val", NULL, &ranks[1], &error), MUSTER_E_MISMATCH,
          "a different mask");
    ranks[1] = open_on(workers[1], "val", options);
    FAILS(TRY_PUSH(ranks[0], 1, I64("id", 0), I64("vaild", 0)), MUSTER_E_INVALID, "one bool a row");
    PUSH(ranks[0], 2, I64("id", 0, 1), BOOL("valid", 1, 0));
    finish_ranks(ranks, 2);
    FAILS(try_wait(ranks[0], DEADLINE_MS), MUSTER_E_INVALID,
          "\"vaild\", but no push had that column");
    SAME_TEXT(render(await_partial(ranks[0]), "id"), "0 1");
}

SERVED(kept_rows, marked_padding_is_dropped_from_rows_with_no_key, LONG_LEASE)
{
    muster_dataset *ranks[2];
    open_ranks(ranks, 2, MUSTER_OPEN_OPTIONS(.no_key = true));
    PUSH(ranks[0], 2, I64("x", 1, 2));
    PUSH(ranks[1], 2, I64("x", 3, 1), PADDING(0, 1));
    finish_ranks(ranks, 2);
    muster_result *result = await_result(ranks[0]);
    SAME_TEXT(render(result, NULL), "{x:1} {x:2} {x:3}");
    EQUAL(muster_summary(result)->duplicates, 1);
}

SERVED(kept_rows, several_ranks_with_no_key_must_say_so, LONG_LEASE)
{
    muster_dataset *ranks[2];
    open_ranks(ranks, 2, NULL);
    PUSH(ranks[0], 2, I64("x", 1, 2));
    PUSH(ranks[1], 2, I64("x", 3, 1));
    finish_ranks(ranks, 2);
    FAILS(try_wait(ranks[0], DEADLINE_MS), MUSTER_E_INVALID, "key=None");
    SAME_TEXT(render(await_partial(ranks[0]), "x"), "1 2 3 1");
}

SERVED(kept_rows, a_push_with_a_bad_key_leaves_nothing_behind, LONG_LEASE)
{
    static char long_text[MAX_KEY_BYTES + 2];
    const struct {
        struct muster_column id;
        const char *words;
    } bad[] = {
        {IDS_WITH_A_GAP, "a row with no \"id\""},
        {{"id", MUSTER_NULL}, "a row with no \"id\""},
        {TEXT("id", long_text, 1, MAX_KEY_BYTES + 2), "4097 bytes"},
        {F64("id", 8, 9), "one integer or text a row"},
        {BOOL("id", 0, 1), "one integer or text a row"},
        {COLUMN("id", MUSTER_I64, VALUES(int64_t, 8, 9), .ndim = 1, .shape = VALUES(int64_t, 1)),
         "one integer or text a row"},
    };
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", NULL);
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        TRUE(TRY_PUSH(dataset, 2, F32("x", 1, 2), F32("other", 1, 2), bad[i].id) != 0);
        CONTAINS(error.message, bad[i].words);
    }
    PUSH(dataset, 1, I64("id", 0), I64("x", 5));
    FAILS(TRY_PUSH(dataset, 2, IDS_WITH_A_GAP), MUSTER_E_INVALID, "a row with no \"id\"");
    FAILS(TRY_PUSH(dataset, 1, I64("x", 6)), MUSTER_E_INVALID, "no column \"id\"");
    SAME_TEXT(finish_and_render(dataset), "{id:0,x:5}");
}

SERVED(kept_rows, the_default_key_cannot_begin_after_rows_that_had_none, LONG_LEASE)
{
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", NULL);
    PUSH(dataset, 1, I64("x", 5));
    FAILS(TRY_PUSH(dataset, 1, I64("id", 0), I64("x", 6)), MUSTER_E_INVALID,
          "earlier pushes had none");
    SAME_TEXT(finish_and_render(dataset), "{x:5}");
}

SERVED(kept_rows, only_masked_rows_may_lack_their_key, LONG_LEASE)
{
    muster_dataset *dataset =
        open_on(connect_rank(0, 1), "val", MUSTER_OPEN_OPTIONS(.mask = "valid"));
    PUSH(dataset, 1, BOOL("valid", 0));
    PUSH(dataset, 2, IDS_WITH_A_GAP, BOOL("valid", 1, 0));
    FAILS(TRY_PUSH(dataset, 2, IDS_WITH_A_GAP, BOOL("valid", 0, 1)), MUSTER_E_INVALID, "no \"id\"");
    FAILS(TRY_PUSH(dataset, 2, BOOL("valid", 0, 1)), MUSTER_E_INVALID, "no column \"id\"");
    FAILS(TRY_PUSH(dataset, 1, PADDING(1)), MUSTER_E_INVALID, "no column \"id\"");
    SAME_TEXT(finish_and_render(dataset), "{id:8}");
}
