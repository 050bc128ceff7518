#include "server/dataset/result.h"

#include <stdlib.h>

#include "common/metrics/metric_results.h"
#include "server/dataset/completeness.h"

struct result *result_reference(struct result *result)
{
    if (result)
        result->references++;
    return result;
}

static void result_free(void *argument)
{
    struct result *result = argument;
    result_summary_unreference(result->summary);
    table_free(&result->table);
    unfinished_ranks_free(&result->unfinished);
    metric_list_free(&result->metrics);
    store_unreference(result->store);
    dataset_spec_unreference(result->spec);
    free(result);
}

void result_unreference(struct result *result)
{
    if (result && --result->references == 0)
        after_unlock(result_free, result);
}

/* Fills in the table with the store's chunks of rows, in the order in which they win duplicates,
 * and a copy of its schema. With `only_resumed` it takes just the chunks carried over from an
 * earlier attempt. Returns false if there is no memory. */
static bool snapshot_rows(struct table *table, const struct store *store, bool only_resumed)
{
    table->schema = calloc(store->schema.count + 1, sizeof *table->schema);
    if (!table->schema ||
        !store_list_by_precedence(store, only_resumed, &table->chunks, &table->chunk_count))
        return false;
    for (; table->schema_count < store->schema.count; table->schema_count++)
        table->schema[table->schema_count] = store->schema.fields[table->schema_count];
    return true;
}

/* Copies the dataset's expected row count, metrics and unfinished ranks into the result. Returns
 * false if there is no memory. */
static bool snapshot_expectations(struct result *result, const struct dataset *dataset)
{
    result->expected_rows = dataset->rows.expected;
    result->metrics = metric_list_copy(&dataset->results.metrics);
    return !result->metrics.text.failed && unfinished_ranks_list(&result->unfinished, dataset);
}

struct result *result_snapshot(struct dataset *dataset, bool only_resumed)
{
    struct result *result = malloc(sizeof *result);
    if (!result)
        return NULL;
    *result = (struct result){.references = 1,
                              .spec = dataset_spec_reference(dataset->spec),
                              .store = store_reference(dataset->rows.store),
                              .dropped_from = dataset->rows.dropped_from,
                              .only_resumed = only_resumed,
                              .expected_rows = -1};
    lock_acquire(&dataset->rows.lock);
    result->rows_digest = dataset->rows.totals.digest;
    bool has_rows = snapshot_rows(&result->table, result->store, only_resumed);
    lock_release(&dataset->rows.lock);
    if (has_rows && (only_resumed || snapshot_expectations(result, dataset)))
        return result;
    result_free(result);
    return NULL;
}

/* Computes parsed metrics on the result's rows, and appends them to `out`, encoded for a reply. */
static int score_calls(const struct result *result, struct metric_call *const *calls, size_t count,
                       struct pool *pool, struct buffer *out, struct muster_error *error)
{
    struct metric_results *results;
    TRY(metric_results_compute(calls, count, &result->table, pool, &results, error));
    struct codec codec = codec_writer(out);
    metrics_codec(&codec, metric_results_list(results), &count);
    metric_results_free(results);
    return out->failed ? FAIL_MEMORY(error) : 0;
}

int result_score(const struct result *result, const struct metric_list *metrics, struct pool *pool,
                 struct buffer *out, struct muster_error *error)
{
    struct metric_call *parsed = calloc(metrics->count + 1, sizeof *parsed);
    struct metric_call *calls[MAX_METRICS];
    int status = parsed ? 0 : FAIL_MEMORY(error);
    for (size_t i = 0, at = 0; i < metrics->count && status == 0; i++) {
        struct muster_metric_spec spec = metric_list_next(metrics, &at);
        calls[i] = &parsed[i];
        status = metric_parse(&spec, calls[i], error);
        /* A metric that is asked for later has today's reading. */
        calls[i]->from_format_1 = result->spec->from_format_1 && metrics == &result->metrics;
    }
    if (status == 0)
        status = score_calls(result, calls, metrics->count, pool, out, error);
    free(parsed);
    return status;
}

/* The real monotonic clock, in seconds. Whatever the aggregator decides goes by the time that it is
 * told, so that a simulation can be replayed; this is only for the stats. */
static double clock_seconds(void)
{
    return (double)clock_ns() / 1e9;
}

int result_build(struct result *result, struct pool *pool, struct muster_error *error)
{
    /* Until then their bytes could change, or vanish, after they were checked. */
    store_sync(result->store);
    TRY(store_check_writes(result->store, result->dropped_from, error));
    double began_at = clock_seconds();
    const struct dataset_spec *spec = result->spec;
    struct table *table = &result->table;
    table->compares_bits = spec->on_conflict != MUSTER_CONFLICT_AUTO || spec->from_format_1;
    table->trusts_repeated_values = spec->from_format_1;
    table->has_several_ranks = spec->ranks > 1;
    table->is_unfinished = result->only_resumed || result->unfinished.text.size > 0;
    TRY(table_build(table, &spec->key, pool, error));
    TRY(result_summarize(result, error));
    double assembled_at = clock_seconds();
    TRY(result_score(result, &result->metrics, pool, &result->summary->encoded, error));
    result->summary->assembly_seconds = assembled_at - began_at;
    result->summary->metric_seconds = clock_seconds() - assembled_at;
    return 0;
}
