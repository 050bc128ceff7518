/* Metrics from outside the aggregator, and metrics asked for after the seal. */
#include "tests/e2e/cases.h"

/* Waits for the result, but not for its promised metrics. */
static muster_result *await_seal(muster_dataset *dataset)
{
    muster_result *result = NULL;
    OK(muster_wait(dataset, DEADLINE_MS, MUSTER_UNPUBLISHED, &result, &error));
    return result;
}

SERVED(promises, waiters_get_the_value_that_was_published_first, LONG_LEASE)
{
    muster_dataset *ranks[2];
    open_ranks(ranks, 2, MUSTER_OPEN_OPTIONS(AUROC));
    OK(muster_promise(ranks[1], "mine", &error));
    OK(muster_promise(ranks[0], "mine", &error));
    FAILS(muster_promise(ranks[0], "m", &error), MUSTER_E_MISMATCH, "rename one");
    push_sample_rows(ranks[0], 0, 5, true);
    finish_ranks(ranks, 2);
    muster_result *result = await_seal(ranks[0]);
    EQUAL(muster_summary(result)->metrics[1].promised_by, 0);
    FAILS(try_wait(ranks[1], 10), MUSTER_E_TIMEOUT, "metric \"mine\" is being computed");

    OK(muster_publish(result, &(struct muster_metric){"mine", .value = 2, .json = "2"}, &error));
    OK(muster_publish(result, &(struct muster_metric){"mine", .value = 3}, &error));
    muster_result_free(result);
    result = await_result(ranks[1]);
    EXACTLY(metric(result, "m"), SAMPLE_AUROC);
    EXACTLY(metric(result, "mine"), 2);
    SAME_TEXT(muster_summary(result)->metrics[1].json, "2");
    EQUAL(muster_summary(result)->metrics[0].promised_by, -1);
}

SERVED(promises, a_promise_fails_when_its_rank_goes, LONG_LEASE)
{
    muster_worker *keeper = connect_rank(0, 2);
    muster_dataset *ranks[] = {open_on(keeper, "val", NULL),
                               open_on(connect_rank(1, 2), "val", NULL)};
    OK(muster_promise(ranks[0], "mine", &error));
    finish_ranks(ranks, 2);
    OK(try_close(keeper));
    const struct muster_metric *found;
    FAILS(muster_metric(await_result(ranks[1]), "mine", &found, &error), MUSTER_E_DISCONNECTED,
          "rank 0, which had it, has gone");
}

SERVED(promises, further_metrics_need_no_new_pass, LONG_LEASE)
{
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", NULL);
    push_sample_rows(dataset, 0, 5, true);
    finish_ranks(&dataset, 1);
    muster_result *first = await_seal(dataset);
    muster_result *second = NULL;
    FAILS(muster_eval(first, &(struct muster_metric_spec){"m", "auroc(score)"}, 1, DEADLINE_MS,
                      &second, &error),
          MUSTER_E_INVALID, "label");
    OK(muster_eval(first, &(struct muster_metric_spec){"m", "auroc(score, label)"}, 1, DEADLINE_MS,
                   &second, &error));
    muster_result_free(first);
    EXACTLY(metric(second, "m"), SAMPLE_AUROC);
    SAME_TEXT(render(second, "id"), "0 1 2 3 4");
    muster_result_free(second);
}

SERVED(promises, a_later_rank_cannot_give_a_promised_name_to_an_expression, LONG_LEASE)
{
    muster_dataset *dataset = open_on(connect_rank(0, 2), "val", NULL);
    OK(muster_promise(dataset, "m", &error));
    FAILS(muster_open(connect_rank(1, 2), "val", MUSTER_OPEN_OPTIONS(AUROC), &dataset, &error),
          MUSTER_E_MISMATCH, "rename one");
}
