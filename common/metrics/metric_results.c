#include "common/metrics/metric_results.h"

#include <math.h>
#include <stdlib.h>

#include "common/metrics/engine/run.h"

/* The memory that one metric's result points into. */
struct metric_storage {
    struct report report;
    struct muster_error note;
};

struct metric_results {
    struct muster_metric metrics[MAX_METRICS];
    size_t count;
    struct metric_storage storage[];
};

/* Computes one metric, and returns its result, which holds the error if it failed. The result's
 * values and note point into `storage`. */
static struct muster_metric compute_result(struct scoring *scoring, struct metric_storage *storage)
{
    struct muster_metric result = {.name = scoring->call->name,
                                   .expression = scoring->call->expression,
                                   .note = storage->note.message,
                                   .value = NAN,
                                   .promised_by = -1};
    scoring->report = &storage->report;
    result.status = scoring_run(scoring, &storage->note);
    if (result.status != 0) {
        error_prefix(&storage->note, "metric \"%s\": ", result.name);
        report_free(&storage->report);
        return result;
    }
    error_set(&storage->note, 0, "%s", scoring->note);
    const struct muster_value *value = report_find(scoring, MAIN_VALUE);
    if (value && value->ndim == 0)
        result.value = *value->data;
    result.rows_ignored = scoring->coverage.rows_ignored;
    result.rows_used = scoring->dataset->row_count - result.rows_ignored;
    result.values = (const struct muster_value *)storage->report.values.data;
    result.value_count = report_value_count(&storage->report);
    return result;
}

int metric_results_compute(struct metric_call *const *calls, size_t count,
                           const struct table *table, struct pool *pool,
                           struct metric_results **out, struct muster_error *error)
{
    struct metric_results *results =
        calloc(1, sizeof *results + count * sizeof(struct metric_storage));
    if (!results)
        return FAIL_MEMORY(error);
    results->count = count;
    /* Calls that read the same samples run one after another, so that they share a sort and only
     * one sort is in memory. */
    for (size_t first = 0; first < count; first++) {
        struct sort_cache cache = {0};
        for (size_t i = first; i < count; i++) {
            if (results->metrics[i].name ||
                !metric_calls_agree_on(calls[first], calls[i], SORT_CACHE_ARGS))
                continue;
            struct scoring scoring = {calls[i], pool, table, .cache = &cache};
            results->metrics[i] = compute_result(&scoring, &results->storage[i]);
        }
        sort_cache_clear(&cache);
    }
    *out = results;
    return 0;
}

const struct muster_metric *metric_results_list(const struct metric_results *results)
{
    return results->metrics;
}

void metric_results_free(struct metric_results *results)
{
    for (size_t i = 0; results && i < results->count; i++)
        report_free(&results->storage[i].report);
    free(results);
}
