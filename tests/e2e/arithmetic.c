/* Values that other libraries get wrong, and what happens when there is no right one. */
#include <math.h>

#include "tests/e2e/cases.h"

#define SCORE(expression, rows, ...)                                                               \
    metric_of_columns(expression, rows, VALUES(struct muster_column, __VA_ARGS__),                 \
                      COUNT_OF(VALUES(struct muster_column, __VA_ARGS__)))

/* Pushes the columns as a whole dataset, and returns the metric of `expression`. If that fails, so
 * must the push. */
static const struct muster_metric *metric_of_columns(const char *expression, int64_t rows,
                                                     const struct muster_column *columns,
                                                     size_t count)
{
    muster_dataset *dataset =
        open_on(connect_rank(0, 1), "val", MUSTER_OPEN_OPTIONS(METRIC(expression)));
    int status = muster_push(dataset, rows, columns, count, NULL, &error);
    finish_ranks(&dataset, 1);
    const struct muster_metric *found = muster_summary(await_result(dataset))->metrics;
    EQUAL(status, found->status ? MUSTER_E_METRIC : 0);
    return found;
}

SERVED(arithmetic, large_logits_are_not_squashed_into_ties, LONG_LEASE)
{
    const uint16_t seven_to_ten[] = {0x40E0, 0x4100, 0x4110, 0x4120};
    EXACTLY(SCORE("auroc(s, y)", 4, COLUMN("s", MUSTER_BF16, seven_to_ten), I64("y", 0, 0, 1, 1))
                ->value,
            1);
    EXACTLY(SCORE("auroc(s, y)", 3, F32("s", 30, 31, 32), I64("y", 0, 1, 1))->value, 1);
}

SERVED(arithmetic, ties_count_half, LONG_LEASE)
{
    EXACTLY(SCORE("auroc(s, y)", 4, F32("s", 3, 3, 3, 3), BOOL("y", 0, 1, 0, 1))->value, .5);
    EXACTLY(SCORE("average_precision(s, y)", 4, F32("s", 3, 3, 3, 3), BOOL("y", 0, 1, 0, 1))->value,
            .5);
    EXACTLY(SCORE("auroc(s, y)", 2, F64("s", -0.0, 0.0), BOOL("y", 0, 1))->value, .5);
    EXACTLY(SCORE("auroc(s, y)", 2, I64("s", INT64_MAX - 1, INT64_MAX), BOOL("y", 0, 1))->value, 1);
    EXACTLY(
        SCORE("auroc(s, y)", 3, F32("s", -INFINITY, INFINITY, INFINITY), F32("y", 0, 0, 1))->value,
        .75);
}

SERVED(arithmetic, an_undefined_value_is_nan_with_a_reason, LONG_LEASE)
{
    const struct muster_metric *one_class = SCORE("auroc(s, y)", 2, F32("s", 1, 2), I64("y", 1, 1));
    TRUE(one_class->status == 0 && isnan(one_class->value));
    CONTAINS(one_class->note, "every label is 1");
    const struct muster_metric *empty = SCORE("auroc(s, y)", 0, F32("s", 1));
    TRUE(empty->status == 0 && isnan(empty->value));
    CONTAINS(empty->note, "no rows");
}

SERVED(arithmetic, a_nan_input_fails_its_metric_by_row_and_spares_the_rest, LONG_LEASE)
{
    const struct muster_metric_spec metrics[] = {{"auc", "auroc(score, label)"},
                                                 {"typo", "auroc(scores, label)"},
                                                 {"same", "accuracy(label, label)"}};
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val",
                                      MUSTER_OPEN_OPTIONS(.metrics = metrics, .metric_count = 3));
    FAILS(TRY_PUSH(dataset, 4, I64("id", 10, 11, 12, 13), F32("score", .1F, NAN, .8F, .3F),
                   I64("label", 0, 1, 1, 0)),
          MUSTER_E_METRIC, "metric \"typo\": no column");
    finish_ranks(&dataset, 1);
    muster_result *result = await_result(dataset);
    const struct muster_metric *found;
    FAILS(muster_metric(result, "auc", &found, &error), MUSTER_E_INVALID,
          "metric \"auc\": in the row with id=11, column \"score\" is NaN");
    FAILS(muster_metric(result, "typo", &found, &error), MUSTER_E_NOT_FOUND,
          "did you mean \"score\"");
    EXACTLY(metric(result, "same"), 1);
    SAME_TEXT(render(result, "id"), "10 11 12 13");
}

SERVED(arithmetic, accuracy_takes_classes_text_or_scores_and_never_guesses, LONG_LEASE)
{
    EXACTLY(SCORE("accuracy(p, y)", 4, I64("p", 0, 1, 2, 2), F32("y", 0, 1, 2, 1))->value, .75);
    EXACTLY(SCORE("accuracy(p, y)", 2, TEXT("p", "catdog", 3, 6), TEXT("y", "catdo", 3, 5))->value,
            .5);
    const struct muster_column scores = {"p", MUSTER_F32, VALUES(float, 1, 5, 5, 9, 0, 0),
                                         .ndim = 1, .shape = VALUES(int64_t, 3)};
    EXACTLY(SCORE("accuracy(p, y)", 2, scores, I64("y", 1, 2))->value, .5);
    CONTAINS(SCORE("accuracy(p, y)", 2, scores, I64("y", 1, 3))->note, "row 1 (from rank 0)");
    CONTAINS(SCORE("accuracy(p, y)", 1, F32("p", .7F), I64("y", 1))->note, "give threshold=");
    CONTAINS(SCORE("auroc(p, y)", 2, F32("p", 1, 2), I64("y", 0, 2))->note, "neither 0 nor 1");
}

SERVED(arithmetic, an_ignored_class_is_left_out_of_a_macro_average, LONG_LEASE)
{
    const struct muster_metric *recall = SCORE("recall(p, y, average=macro, ignore=0)", 5,
                                               I64("p", 0, 1, 0, 2, 2), I64("y", 0, 1, 1, 2, 2));
    EXACTLY(recall->value, .75);
    EQUAL(recall->rows_used, 4);
    EQUAL(recall->rows_ignored, 1);
}

SERVED(arithmetic, a_query_spread_over_ranks_has_one_ndcg_in_any_order, LONG_LEASE)
{
    const float scores[] = {.5F, .5F, .1F};
    const int orders[][3] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
    for (size_t trial = 0; trial < COUNT_OF(orders); trial++) {
        muster_dataset *ranks[2];
        open_ranks(ranks, 2, MUSTER_OPEN_OPTIONS(METRIC("ndcg(s, r, group=q)")));
        for (int i = 0; i < 3; i++)
            PUSH(ranks[i % 2], 1, I64("id", i), I64("q", 7), F32("s", scores[orders[trial][i]]),
                 I64("r", orders[trial][i] == 0));
        finish_ranks(ranks, 2);
        TRUE(fabs(metric(await_result(ranks[0]), "m") - .8154648768) < 1e-10);
        workers_close_all();
    }
}

static void push_identical_rows(muster_dataset *dataset, int64_t rows, float score, uint8_t label)
{
    PUSH(dataset, rows, COLUMN("s", MUSTER_F32, &score, MUSTER_REPEAT),
         COLUMN("y", MUSTER_BOOL, &label, MUSTER_REPEAT),
         COLUMN("w", MUSTER_F32, VALUES(float, 1), MUSTER_REPEAT));
}

/* A running total in f32 stops growing at 2^24. */
SERVED(arithmetic, forty_million_f32_weights_add_up_exactly, LONG_LEASE)
{
    muster_dataset *dataset =
        open_on(connect_rank(0, 1), "val", MUSTER_OPEN_OPTIONS(METRIC("auroc(s, y, weight=w)")));
    push_identical_rows(dataset, 30000000, .9F, 1);
    push_identical_rows(dataset, 10000000, .1F, 1);
    push_identical_rows(dataset, 100000, .5F, 0);
    finish_ranks(&dataset, 1);
    EXACTLY(metric(await_result(dataset), "m"), .75);
}
