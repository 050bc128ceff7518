/* Metrics of a value that a push gave once for all its rows. */
#include "tests/support/c/harness.h"

#define ONCE(name, value) COLUMN(name, MUSTER_F64, VALUES(double, value), MUSTER_REPEAT)
#define INTEGER_ONCE(name, value) COLUMN(name, MUSTER_I64, VALUES(int64_t, value), MUSTER_REPEAT)

/* Computes one more metric of a result, and gives its value. Returns its status. */
static int try_eval(muster_result *result, const char *expression, double *value)
{
    muster_result *further;
    OK(muster_eval(result, &(struct muster_metric_spec){"m", expression}, 1, DEADLINE_MS, &further,
                   &error));
    const struct muster_metric *found;
    int status = muster_metric(further, "m", &found, &error);
    *value = status == 0 ? found->value : -1;
    muster_result_free(further);
    return status;
}

/* The value of one more metric of a result. */
static double eval(muster_result *result, const char *expression)
{
    double value;
    OK(try_eval(result, expression, &value));
    return value;
}

#define REFUSED(result, expression, words)                                                         \
    FAILS(try_eval(result, expression, &(double){0}), MUSTER_E_INVALID, words)

/* Finishes the only rank of a dataset, and waits for its result. */
static muster_result *finish_and_wait(muster_dataset *dataset)
{
    finish_ranks(&dataset, 1);
    return await_result(dataset);
}

SERVED(batch_values, a_mean_of_whole_batches_is_right_and_totals_are_refused, LONG_LEASE)
{
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", NULL);
    PUSH(dataset, 3, I64("id", 0, 1, 2), F64("x", 1, 2, 3), I64("site", 0, 0, 1), ONCE("mean", 2),
         INTEGER_ONCE("label", 0), INTEGER_ONCE("tokens", 30), ONCE("two", 2));
    PUSH(dataset, 1, I64("id", 3), F64("x", 6), I64("site", 1), ONCE("mean", 6),
         INTEGER_ONCE("label", 1), INTEGER_ONCE("tokens", 50), ONCE("two", 2));
    muster_result *result = finish_and_wait(dataset);
    EXACTLY(eval(result, "mean(mean)"), 3);
    EXACTLY(eval(result, "mean(mean, by=label)"), 3);
    EXACTLY(eval(result, "count(mean)"), 4);
    EXACTLY(eval(result, "auroc(x, label, by=label)"), 1);
    EXACTLY(eval(result, "sum(x, weight=two)"), 24);
    EXACTLY(eval(result, "mean(two, by=site, ci=0.9)"), 2);
    EXACTLY(eval(result, "hit_rate(x, label, group=label, weight=tokens)"), 50.0 / 80);

    REFUSED(result, "sum(tokens)", "column \"tokens\" was pushed as one value for a batch");
    REFUSED(result, "sum(two)", "a batch's total");
    REFUSED(result, "count(x, weight=two)", "a batch's weight");
    REFUSED(result, "perplexity(mean, weight=tokens)", "a batch's weight");
    REFUSED(result, "mse(x, site, weight=tokens)", "a batch's weight");
    REFUSED(result, "mean(mean, weight=two)", "a batch's weight");
    REFUSED(result, "mean(mean, by=site)", "other slices");
    REFUSED(result, "mean(mean, ci=0.9)", "too narrow");
}

SERVED(batch_values, a_bool_is_no_total_and_no_mean, LONG_LEASE)
{
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", NULL);
    PUSH(dataset, 3, I64("id", 0, 1, 2), F64("x", 1, 2, 6),
         COLUMN("hard", MUSTER_BOOL, VALUES(bool, true), MUSTER_REPEAT));
    PUSH(dataset, 1, I64("id", 3), F64("x", 9),
         COLUMN("hard", MUSTER_BOOL, VALUES(bool, false), MUSTER_REPEAT));
    muster_result *result = finish_and_wait(dataset);
    EXACTLY(eval(result, "sum(hard)"), 3);
    EXACTLY(eval(result, "mean(x, weight=hard)"), 3);
}

SERVED(batch_values, weights_of_batches_of_one_size_mean_the_same_either_way, LONG_LEASE)
{
    muster_worker *worker = connect_rank(0, 1);
    for (int64_t rows = 1; rows <= 2; rows++) {
        muster_dataset *dataset = open_on(worker, "val", NULL);
        PUSH(dataset, rows, ONCE("loss", 1), INTEGER_ONCE("tokens", 30));
        PUSH(dataset, rows, ONCE("loss", 5), INTEGER_ONCE("tokens", 10));
        muster_result *result = finish_and_wait(dataset);
        EXACTLY(eval(result, "mean(loss, weight=tokens)"), 2);
        if (rows == 1)
            EXACTLY(eval(result, "sum(tokens)"), 40);
        else
            REFUSED(result, "sum(tokens)", "a batch's total");
    }
}

SERVED(batch_values, a_mean_of_a_batch_that_lost_some_rows_is_refused, LONG_LEASE)
{
    const struct {
        bool no_key;
        struct muster_column ids, dropper;
    } ways[] = {
        {false, I64("id", 3, 0), BOOL("valid", 1, 1)},
        {false, I64("id", 3, 4), BOOL("valid", 1, 0)},
        {true, I64("id", 3, 0), BOOL(MUSTER_PADDING_COLUMN, 0, 1)},
    };
    muster_worker *workers[] = {connect_rank(0, 2), connect_rank(1, 2)};
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        const struct muster_open_options *options =
            MUSTER_OPEN_OPTIONS(.no_key = ways[i].no_key, .mask = "valid");
        muster_dataset *ranks[] = {open_on(workers[0], "val", options),
                                   open_on(workers[1], "val", options)};
        PUSH(ranks[0], 2, I64("id", 0, 2), BOOL("valid", 1, 1), ONCE("loss", 1), ONCE("same", 5),
             INTEGER_ONCE("label", 0), INTEGER_ONCE("epoch", 7));
        PUSH(ranks[1], 2, ways[i].ids, ways[i].dropper, ONCE("loss", 4), ONCE("same", 5),
             INTEGER_ONCE("label", 1), INTEGER_ONCE("epoch", 7));
        finish_ranks(ranks, 2);
        muster_result *result = await_result(ranks[0]);
        static const char *const summaries[] = {"mean(loss)",       "min(loss)",
                                                "max(loss)",        "quantile(loss, q=0.5)",
                                                "perplexity(loss)", "mean(same)"};
        for (size_t j = 0; j < COUNT_OF(summaries); j++)
            REFUSED(result, summaries[j], "would include rows that were dropped");
        EXACTLY(eval(result, "mean(epoch)"), 7);
        EXACTLY(eval(result, "auroc(id, label)"), 1);
        const struct muster_field *fields = muster_summary(result)->fields;
        EQUAL(fields[0].flags, 0);
        EQUAL(fields[1].flags, MUSTER_FIELD_REPEATED | MUSTER_FIELD_INCLUDES_DROPPED);
        EQUAL(fields[4].flags, MUSTER_FIELD_REPEATED);
    }
}

SERVED(batch_values, a_constant_and_a_batch_that_is_dropped_whole_do_no_harm, LONG_LEASE)
{
    muster_dataset *dataset =
        open_on(connect_rank(0, 1), "val", MUSTER_OPEN_OPTIONS(.mask = "valid"));
    PUSH(dataset, 4, I64("id", 0, 1, 2, 3), ONCE("loss", 1), ONCE("rate", .1), ONCE("share", .5));
    PUSH(dataset, 2, I64("id", 4, 5), BOOL("valid", 0, 0), ONCE("loss", 9), ONCE("rate", 9),
         ONCE("share", 9));
    PUSH(dataset, 2, I64("id", 6, 7), BOOL("valid", 1, 0), F64("loss", 6, 9), ONCE("rate", .1),
         ONCE("share", .5));
    muster_result *result = finish_and_wait(dataset);
    EXACTLY(eval(result, "mean(loss)"), 2);
    EXACTLY(eval(result, "max(rate)"), .1);
    REFUSED(result, "mean(share)", "dropped"); /* 2 of 4, and 1 of 2 */
}
