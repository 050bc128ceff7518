#include "server/dataset/completeness.h"

#include <inttypes.h>

#include "common/base/text.h"

/* What is wrong with a result, and what is merely worth saying. */
struct findings {
    int code; /* of the first problem */
    struct buffer problems;
    struct buffer warnings;
    struct buffer missing_ids;
    struct muster_error verdict;
};

/* Notes a problem that makes the result fail, and returns the text to append its description to. */
static struct buffer *add_problem(struct findings *findings, int code)
{
    findings->code = findings->code ? findings->code : code;
    buffer_separate(&findings->problems, "; ");
    return &findings->problems;
}

/* Begins a warning's line with the dataset's title, and returns the text to
 * append the rest to. */
static struct buffer *add_warning(struct findings *findings, const struct dataset_spec *spec)
{
    buffer_separate(&findings->warnings, "\n");
    buffer_printf(&findings->warnings, "%s: ", spec->title);
    return &findings->warnings;
}

/* Adds a problem, with any missing ids, if the result has not the expected number of rows. */
static void check_row_count(const struct result *result, struct findings *findings)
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
        if (!result->unfinished.text.size && table->mask != SIZE_MAX &&
            !result->spec->from_format_1)
            buffer_printf(text, " (rows that the mask drops do not count)");
        else if (!result->unfinished.text.size)
            buffer_printf(text, " (does the loader or its sampler have drop_last set?)");
    } else if (!table->key_count && table->row_count > expected) {
        buffer_printf(text, " (push an \"id\" column, so that padding can be removed)");
    }
}

/* Whether a result fails because some rows share a key but differ. It does unless on_conflict is
 * "warn". Under the default setting, a dataset stored by release 0.1.0 is allowed as many such rows
 * as its largest push has, for each rank. */
static bool are_conflicts_fatal(const struct result *result)
{
    const struct dataset_spec *spec = result->spec;
    const struct table *table = &result->table;
    if (spec->on_conflict != MUSTER_CONFLICT_AUTO || !spec->from_format_1)
        return spec->on_conflict != MUSTER_CONFLICT_WARN;
    uint32_t largest_push = 0;
    for (size_t i = 0; i < table->chunk_count; i++)
        largest_push = MAX(largest_push, table->chunks[i]->rows);
    return table->conflicts > (int64_t)spec->ranks * largest_push;
}

/* Adds a problem or a warning, as on_conflict says, if rows with the same key differed. */
static void check_conflicts(struct result *result, struct findings *findings)
{
    struct table *table = &result->table;
    if (table->conflicts == 0)
        return;
    bool fatal = are_conflicts_fatal(result);
    struct buffer *text =
        fatal ? add_problem(findings, MUSTER_E_CONFLICT) : add_warning(findings, result->spec);
    buffer_printf(text, "%" PRId64 " row%s had the key of another but differed in %s (%s%s)",
                  table->conflicts, plural((uint64_t)table->conflicts),
                  buffer_text(&table->conflict_columns), table->conflicts > 1 ? "such as " : "",
                  buffer_text(&table->conflict_samples));
    if (!fatal)
        buffer_printf(text, "; the lowest rank's earliest copy was kept");
    else if (table->compares_bits)
        buffer_printf(text, "; give distinct rows distinct keys, or set on_conflict to warn");
    else
        buffer_printf(
            text, ", which neither rounding nor a sampler's padding explains; give distinct rows "
                  "distinct keys: ids that count through the whole dataset and not from 0 on each "
                  "rank, or key=(\"id\", \"attempt\") for several rows of one sample; if they "
                  "are padding, draw the batches through iterate, which marks it; or, if they are "
                  "copies and any will do, set on_conflict to warn");
}

/* Adds a problem if the key columns cannot be used, or if several ranks pushed rows with no key and
 * no expected row count shows that a sampler added no padding. For a dataset stored by release
 * 0.1.0, the latter is only a warning. */
static void check_key(const struct result *result, struct findings *findings)
{
    const struct dataset_spec *spec = result->spec;
    const struct table *table = &result->table;
    if (table->key_error.code) {
        buffer_printf(add_problem(findings, table->key_error.code), "%s", table->key_error.message);
        return;
    }
    if (table->key_count || spec->key.none || spec->ranks == 1 || table->row_count == 0)
        return;
    if (spec->from_format_1)
        buffer_printf(add_warning(findings, spec),
                      "no \"id\" column was pushed, so rows that a sampler repeated as padding "
                      "cannot be removed; push one, or open the dataset with no key");
    else if (result->expected_rows < 0)
        buffer_printf(add_problem(findings, MUSTER_E_INVALID),
                      "its %u ranks pushed no \"id\" column, so rows that a sampler repeated as "
                      "padding would be counted twice; push one, or give expected_rows, or if no "
                      "row is repeated, open it with key=None (in C, no_key)",
                      spec->ranks);
}

/* Adds a problem if the dataset was opened with a mask column (which marks the rows to keep), and
 * has rows, but no push had that column. Its name may be mistaken. */
static void check_mask(const struct result *result, struct findings *findings)
{
    const struct dataset_spec *spec = result->spec;
    const struct table *table = &result->table;
    if (spec->mask[0] && table->mask == SIZE_MAX && table->row_count && !spec->from_format_1 &&
        !result->only_resumed && !table->is_unfinished)
        buffer_printf(add_problem(findings, MUSTER_E_INVALID),
                      "its mask is \"%s\", but no push had that column; correct the name, or push "
                      "the column even when it is true for every row",
                      spec->mask);
}

/* Collects a result's problems and warnings: unfinished ranks, its key and mask, conflicts and the
 * row count. */
static void check_result(struct result *result, struct findings *findings)
{
    const struct dataset_spec *spec = result->spec;
    if (result->unfinished.text.size)
        buffer_printf(add_problem(findings, MUSTER_E_INCOMPLETE), "%s",
                      buffer_text(&result->unfinished.text));
    check_key(result, findings);
    check_mask(result, findings);
    check_conflicts(result, findings);
    check_row_count(result, findings);
    if (findings->code)
        error_set(&findings->verdict, findings->code, "%s is %s: %s", spec->title,
                  findings->code == MUSTER_E_INCOMPLETE ? "incomplete" : "unsound",
                  buffer_text(&findings->problems));
}

/* Makes the result's summary from its table and its problems and warnings. Returns NULL if there is
 * no memory. */
static struct result_summary *summarize_findings(struct result *result, struct findings *findings)
{
    const struct table *table = &result->table;
    const struct unfinished_ranks *unfinished = &result->unfinished;
    struct muster_summary summary = {
        .name = result->spec->name,
        .step = result->spec->step,
        .generation = result->spec->generation,
        .complete = findings->code == 0,
        .problem = findings->verdict.message,
        .warning = buffer_text(&findings->warnings),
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
    return result_summary_new(findings->code, &summary);
}

int result_summarize(struct result *result, struct muster_error *error)
{
    struct findings findings = {0};
    check_result(result, &findings);
    result->summary = summarize_findings(result, &findings);
    struct buffer *buffers[] = {&findings.problems, &findings.warnings, &findings.missing_ids};
    bool failed = !result->summary;
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        failed |= buffers[i]->failed;
        buffer_free(buffers[i]);
    }
    return failed ? FAIL_MEMORY(error) : 0;
}
