#include "server/dataset/result.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "common/metrics/metric_results.h"

struct result_summary *result_summary_new(int code, const char *problem)
{
    size_t size = strlen(problem) + 1;
    struct result_summary *outcome = malloc(sizeof *outcome + size);
    if (outcome) {
        *outcome = (struct result_summary){.references = 1, .code = code};
        memcpy(outcome->problem, problem, size);
    }
    return outcome;
}

struct result_summary *result_summary_reference(struct result_summary *outcome)
{
    if (outcome)
        outcome->references++;
    return outcome;
}

void result_summary_unreference(struct result_summary *outcome)
{
    if (!outcome || --outcome->references > 0)
        return;
    buffer_free(&outcome->encoded);
    free(outcome);
}

struct result *result_reference(struct result *result)
{
    if (result)
        result->references++;
    return result;
}

static void result_free(struct result *result)
{
    result_summary_unreference(result->outcome);
    table_free(&result->table);
    unfinished_ranks_free(&result->unfinished);
    buffer_free(&result->metrics);
    store_unreference(result->store);
    dataset_unreference(result->dataset);
    free(result);
}

void result_unreference(struct result *result)
{
    if (result && --result->references == 0)
        result_free(result);
}

static bool take_rows(struct table *table, const struct store *store, bool only_resumed)
{
    table->schema = calloc(store->schema.count + 1, sizeof *table->schema);
    if (!table->schema ||
        !store_rank_chunks(store, only_resumed, &table->chunks, &table->chunk_count))
        return false;
    for (; table->schema_count < store->schema.count; table->schema_count++)
        table->schema[table->schema_count] = store->schema.fields[table->schema_count];
    return true;
}

static bool take_terms(struct result *result, const struct dataset *dataset)
{
    result->expected_rows = dataset->expected_rows;
    result->metric_count = dataset->metric_count;
    buffer_append(&result->metrics, dataset->metrics.data, dataset->metrics.size);
    return !result->metrics.failed && unfinished_ranks_take(&result->unfinished, dataset);
}

struct result *result_snapshot(struct dataset *dataset, bool only_resumed)
{
    struct result *result = malloc(sizeof *result);
    if (!result)
        return NULL;
    *result = (struct result){.references = 1,
                              .dataset = dataset_reference(dataset),
                              .store = store_reference(dataset->store),
                              .rows_digest = dataset->rows_digest,
                              .expected_rows = -1};
    if ((only_resumed || take_terms(result, dataset)) &&
        take_rows(&result->table, dataset->store, only_resumed))
        return result;
    result_free(result);
    return NULL;
}

/* What is wrong with a result, and what is merely worth saying. */
struct findings {
    int code; /* of the first problem */
    struct buffer problems;
    struct buffer warnings;
    struct buffer warning_codes; /* uint32_t */
    struct buffer missing_ids;
    struct muster_error verdict;
};

static struct buffer *add_problem(struct findings *findings, int code)
{
    findings->code = findings->code ? findings->code : code;
    buffer_separate(&findings->problems, "; ");
    return &findings->problems;
}

static struct buffer *add_warning(struct findings *findings, const struct dataset *dataset,
                                  uint32_t code)
{
    buffer_append(&findings->warning_codes, &code, sizeof code);
    buffer_separate(&findings->warnings, "\n");
    buffer_printf(&findings->warnings, "%s: ", dataset->title);
    return &findings->warnings;
}

static void judge_count(const struct result *result, struct findings *findings)
{
    const struct table *table = &result->table;
    int64_t expected = result->expected_rows;
    if (expected < 0 || expected == table->row_count)
        return;
    struct buffer *text = add_problem(findings, MUSTER_E_INCOMPLETE);
    buffer_printf(text, "it has %" PRId64 " %srow%s, not the %" PRId64 " expected",
                  table->row_count, table->key_count ? "distinct " : "",
                  plural((uint64_t)table->row_count), expected);
    table_missing_ids(table, expected, &findings->missing_ids);
    size_t count = findings->missing_ids.size / sizeof(int64_t);
    if (count) {
        buffer_printf(text, ": missing id%s ", plural(count));
        text_list_numbers(text, (const int64_t *)findings->missing_ids.data, count,
                          (size_t)(expected - table->row_count));
        if (!result->unfinished.text.size)
            buffer_printf(text, " (does the loader or its sampler have drop_last set?)");
    } else if (!table->key_count && table->row_count > expected) {
        buffer_printf(text, " (push an \"id\" column, so that padding can be removed)");
    }
}

static void judge_conflicts(struct result *result, struct findings *findings)
{
    struct table *table = &result->table;
    if (table->conflicts == 0)
        return;
    const struct dataset *dataset = result->dataset;
    uint32_t largest_push = 0;
    for (size_t i = 0; i < table->chunk_count; i++)
        largest_push = MAX(largest_push, table->chunks[i]->rows);
    bool beyond_padding = table->conflicts > (int64_t)dataset->ranks * largest_push;
    bool fatal = dataset->on_conflict == MUSTER_CONFLICT_ERROR ||
                 (dataset->on_conflict == MUSTER_CONFLICT_AUTO && beyond_padding);

    struct buffer *text = fatal ? add_problem(findings, MUSTER_E_CONFLICT)
                                : add_warning(findings, dataset, MUSTER_WARNING_CONFLICTS);
    buffer_printf(text, "%" PRId64 " row%s had the key of another but differed in %s (%s%s)",
                  table->conflicts, plural((uint64_t)table->conflicts),
                  buffer_text(&table->conflict_columns), table->conflicts > 1 ? "such as " : "",
                  buffer_text(&table->conflict_samples));
    buffer_printf(text, fatal ? "; give distinct rows distinct keys, or set on_conflict to warn"
                              : "; the lowest rank's earliest copy was kept");
}

static void judge(struct result *result, struct findings *findings)
{
    const struct dataset *dataset = result->dataset;
    const struct table *table = &result->table;
    if (result->unfinished.text.size)
        buffer_printf(add_problem(findings, MUSTER_E_INCOMPLETE), "%s",
                      buffer_text(&result->unfinished.text));
    if (table->key_error.code)
        buffer_printf(add_problem(findings, table->key_error.code), "%s", table->key_error.message);
    else if (!table->key_count && !dataset->key.none && dataset->ranks > 1 && table->row_count)
        buffer_printf(add_warning(findings, dataset, MUSTER_WARNING_NO_KEY),
                      "no \"id\" column was pushed, so rows that a sampler repeated as padding "
                      "cannot be removed; push one, or open the dataset with no key");
    judge_conflicts(result, findings);
    judge_count(result, findings);
    if (findings->code)
        error_set(&findings->verdict, findings->code, "%s is %s: %s", dataset->title,
                  findings->code == MUSTER_E_INCOMPLETE ? "incomplete" : "unsound",
                  buffer_text(&findings->problems));
}

static void encode(struct result *result, struct findings *findings)
{
    const struct table *table = &result->table;
    const struct unfinished_ranks *unfinished = &result->unfinished;
    struct muster_summary summary = {
        .name = result->dataset->name,
        .step = result->dataset->step,
        .generation = result->dataset->generation,
        .complete = findings->code == 0,
        .problem = findings->verdict.message,
        .warning = buffer_text(&findings->warnings),
        .warning_count = findings->warning_codes.size / sizeof(uint32_t),
        .warning_codes = (const uint32_t *)findings->warning_codes.data,
        .rows = table->row_count,
        .duplicates = table->duplicates,
        .conflicts = table->conflicts,
        .missing_rank_count = unfinished->missing.size / sizeof(int64_t),
        .missing_ranks = (const int64_t *)unfinished->missing.data,
        .pending_rank_count = unfinished->pending.size / sizeof(int64_t),
        .pending_ranks = (const int64_t *)unfinished->pending.data,
        .missing_id_count = findings->missing_ids.size / sizeof(int64_t),
        .missing_ids = (const int64_t *)findings->missing_ids.data,
        .field_count = table->field_count,
        .fields = table->fields,
    };
    struct codec codec = codec_writer(&result->outcome->encoded);
    summary_codec(&codec, &summary);
    result->outcome->summary_size = result->outcome->encoded.size;
}

static int conclude(struct result *result, struct findings *findings, struct muster_error *error)
{
    result->outcome = result_summary_new(findings->code, findings->verdict.message);
    if (!result->outcome)
        return FAIL_MEMORY(error);
    encode(result, findings);
    bool failed = findings->problems.failed || findings->warnings.failed ||
                  findings->warning_codes.failed || findings->missing_ids.failed;
    return failed ? FAIL_MEMORY(error) : 0;
}

static int score_calls(const struct result *result, struct metric_call *const *calls, size_t count,
                       struct pool *pool, struct buffer *out, struct muster_error *error)
{
    struct scorecard *scorecard;
    TRY(scorecard_compute(calls, count, &result->table, pool, &scorecard, error));
    struct codec codec = codec_writer(out);
    metrics_codec(&codec, scorecard_metrics(scorecard), &count);
    scorecard_free(scorecard);
    return out->failed ? FAIL_MEMORY(error) : 0;
}

int result_score(const struct result *result, const uint8_t *metrics, size_t count,
                 struct pool *pool, struct buffer *out, struct muster_error *error)
{
    struct metric_call *parsed = calloc(count + 1, sizeof *parsed);
    struct metric_call *calls[MAX_METRICS];
    int status = parsed ? 0 : FAIL_MEMORY(error);
    for (size_t i = 0; i < count && status == 0; i++) {
        struct muster_metric_spec spec = metric_spec_next(&metrics);
        calls[i] = &parsed[i];
        status = metric_parse(&spec, calls[i], error);
    }
    if (status == 0)
        status = score_calls(result, calls, count, pool, out, error);
    free(parsed);
    return status;
}

/* The core is told the time for all that it decides. This is only ever shown. */
static double stopwatch(void)
{
    return (double)clock_ns() / 1e9;
}

int result_build(struct result *result, struct pool *pool, struct muster_error *error)
{
    double began_at = stopwatch();
    TRY(table_build(&result->table, &result->dataset->key, pool, error));
    struct findings findings = {0};
    judge(result, &findings);
    int status = conclude(result, &findings, error);
    buffer_free(&findings.problems);
    buffer_free(&findings.warnings);
    buffer_free(&findings.warning_codes);
    buffer_free(&findings.missing_ids);
    TRY(status);
    double assembled_at = stopwatch();
    TRY(result_score(result, result->metrics.data, result->metric_count, pool,
                     &result->outcome->encoded, error));
    result->outcome->assembly_seconds = assembled_at - began_at;
    result->outcome->metric_seconds = stopwatch() - assembled_at;
    return 0;
}
