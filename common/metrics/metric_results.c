#include "common/metrics/metric_results.h"

#include <math.h>
#include <stdlib.h>

#include "common/metrics/engine/run.h"

struct entry {
    struct report report;
    struct muster_error note;
};

struct scorecard {
    struct muster_metric metrics[MAX_METRICS];
    size_t count;
    struct entry entries[];
};

static struct muster_metric score(struct scoring *scoring, struct entry *entry)
{
    struct muster_metric outcome = {.name = scoring->call->name,
                                    .expression = scoring->call->expression,
                                    .note = entry->note.message,
                                    .value = NAN,
                                    .promised_by = -1};
    scoring->report = &entry->report;
    outcome.status = scoring_run(scoring, &entry->note);
    if (outcome.status != 0) {
        error_prefix(&entry->note, "metric \"%s\": ", outcome.name);
        report_free(&entry->report);
        return outcome;
    }
    error_set(&entry->note, 0, "%s", scoring->note);
    const struct muster_value *value = report_find(scoring, MAIN_VALUE);
    if (value && value->ndim == 0)
        outcome.value = *value->data;
    outcome.rows_ignored = scoring->coverage.rows_ignored;
    outcome.rows_used = scoring->dataset->row_count - outcome.rows_ignored;
    outcome.values = (const struct muster_value *)entry->report.values.data;
    outcome.value_count = report_count(&entry->report);
    return outcome;
}

int scorecard_compute(struct metric_call *const *calls, size_t count, const struct table *table,
                      struct pool *pool, struct scorecard **out, struct muster_error *error)
{
    struct scorecard *scorecard = calloc(1, sizeof *scorecard + count * sizeof(struct entry));
    if (!scorecard)
        return FAIL_MEMORY(error);
    scorecard->count = count;
    /* Calls that read the same samples run together: they share a sort, and only one is held. */
    for (size_t first = 0; first < count; first++) {
        struct memo memo = {0};
        for (size_t i = first; i < count; i++) {
            if (scorecard->metrics[i].name ||
                !metric_calls_share(calls[first], calls[i], MEMO_ARGS))
                continue;
            struct scoring scoring = {calls[i], pool, table, .memo = &memo};
            scorecard->metrics[i] = score(&scoring, &scorecard->entries[i]);
        }
        memo_clear(&memo);
    }
    *out = scorecard;
    return 0;
}

const struct muster_metric *scorecard_metrics(const struct scorecard *scorecard)
{
    return scorecard->metrics;
}

void scorecard_free(struct scorecard *scorecard)
{
    for (size_t i = 0; scorecard && i < scorecard->count; i++)
        report_free(&scorecard->entries[i].report);
    free(scorecard);
}
