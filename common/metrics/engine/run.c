#include "common/metrics/engine/run.h"

#include <math.h>
#include <string.h>

#include "common/base/text.h"
#include "common/columns/json_typed.h"
#include "common/metrics/engine/batch_values.h"
#include "common/metrics/engine/bootstrap.h"
#include "common/metrics/engine/groups.h"
#include "common/metrics/engine/readings.h"

enum {
    RUN_OVERHEAD = 256, /* the cost of an empty run, as a count of numbers read */
    SHOWN_SLICE_BYTES = 40
};

/* Whether the metric, which has just been computed, was asked for a confidence interval with `ci=`
 * and has not produced one by a formula of its own. */
static bool needs_bootstrap(const struct scoring *scoring)
{
    return scoring_has(scoring, ARG_CI) && !report_find(scoring, "low");
}

/* Fails if it would take too much work to compute the metric again on the rows cut into `tables`
 * slices, and if `resampled` on every bootstrap resample of those too. */
static int check_repeated_work(const struct scoring *scoring, size_t tables, bool resampled,
                               struct muster_error *error)
{
    size_t samples = MAX(scoring->coverage.samples, (size_t)scoring->table->row_count);
    size_t classes = MAX(scoring->classes, scoring->width);
    double work = (double)(samples * scoring->width + tables * (classes + RUN_OVERHEAD));
    return scoring_check_work_limit(
        resampled ? work * scoring_option(scoring, ARG_RESAMPLES) : work, error);
}

/* If the metric's value is NaN, attaches a note that says why, unless it has one. If no sample was
 * used, a NaN or absent value gets a note that says so, in place of any other. */
static void explain_nan(struct scoring *scoring)
{
    const struct muster_value *value = report_find(scoring, MAIN_VALUE);
    if (value && (value->ndim > 0 || !isnan(*value->data)))
        return;
    if (scoring->coverage.samples == 0) {
        scoring->note[0] = '\0';
        report_note(scoring, "every row is ignored or empty");
    } else if (value && !scoring->note[0]) {
        report_note(scoring, "infinite inputs leave it undefined");
    }
}

/* Computes the metric on the rows being scored. If its value is NaN, it attaches a note that says
 * why. */
static int compute_and_explain(struct scoring *scoring, struct muster_error *error)
{
    TRY(scoring->call->kind->compute(scoring, error));
    explain_nan(scoring);
    return 0;
}

/* Computes the metric, and any confidence interval, on one slice of the dataset, and adds the
 * values under `label` to the results of `whole`, the computation on all rows. A slice with a
 * remark, such as why it is NaN, is counted in `*slices_with_notes`; only the first remark is
 * kept. */
static int compute_slice(struct scoring *whole, struct table rows, const char *label,
                         size_t *slices_with_notes, struct muster_error *error)
{
    struct sort_cache cache = {0};
    struct scoring slice = scoring_for_rows(whole, &rows, &cache, whole->report);
    slice.slice = label;
    int status = compute_and_explain(&slice, error);
    sort_cache_clear(&cache);
    if (status == 0 && needs_bootstrap(&slice))
        status = bootstrap_rows(&slice, error);

    struct buffer value = {0};
    struct buffer shown = {0};
    text_decode_nuls(&value, label);
    text_escape(&shown, value.data, value.size, SHOWN_SLICE_BYTES);
    buffer_free(&value);
    if (status != 0)
        error_prefix(error, "in slice \"%s\": ", buffer_text(&shown));
    else if (slice.note[0] && ++*slices_with_notes == 1)
        report_note(whole, "in slice \"%s\": %s", buffer_text(&shown), slice.note);
    buffer_free(&shown);
    return status;
}

/* Computes the metric on each slice, the rows that share a value of the `by=` column, and adds the
 * values to its results. Fails first if there are too many slices or too much work. `resampled`
 * says that each slice will be bootstrapped too, which counts as work. */
static int compute_slices(struct scoring *scoring, const struct groups *slices, bool resampled,
                          struct muster_error *error)
{
    const struct muster_field *by = scoring_field(scoring, ARG_BY);
    if (slices->count > MAX_SLICES)
        return FAIL(error, MUSTER_E_LIMIT,
                    "column \"%s\" has %zu distinct values, and by= allows %d slices", by->name,
                    slices->count, MAX_SLICES);
    if (resampled || scoring->classes || scoring->width > 1)
        TRY(check_repeated_work(scoring, slices->count, resampled, error));
    size_t slices_with_notes = 0;
    int status = 0;
    for (size_t i = 0; i < slices->count && status == 0; i++) {
        struct buffer label = {0};
        groups_label(slices, i, &label);
        const char *text = buffer_text(&label);
        /* Equal typed values may differ in their bytes, and unequal ones may read alike. */
        if (label.failed)
            status = FAIL_MEMORY(error);
        else if (by->type == MUSTER_JSON && json_has_typed(label.data, label.size))
            status = FAIL(error, MUSTER_E_INVALID,
                          "column \"%s\" has times or decimals inside JSON; for by=, push them as "
                          "a column of their own",
                          by->name);
        else
            status =
                compute_slice(scoring, groups_rows(slices, i), text, &slices_with_notes, error);
        buffer_free(&label);
    }
    if (slices_with_notes > 1)
        report_note(scoring, "%zu slices in all have such notes", slices_with_notes);
    return status;
}

int scoring_run(struct scoring *scoring, struct muster_error *error)
{
    scoring->table = scoring->dataset;
    if (scoring->table->row_count == 0)
        return scoring->call->kind->is_total
                   ? report_value(scoring, 0, error)
                   : report_undefined(scoring, "there are no rows", error);
    TRY(scoring_bind(scoring, error));
    TRY(readings_choose(scoring, error));
    TRY(batch_values_check(scoring, error));
    TRY(compute_and_explain(scoring, error));
    if (scoring->preview)
        return 0;
    bool resampled = needs_bootstrap(scoring);
    if (resampled) {
        TRY(check_repeated_work(scoring, 1, true, error));
        TRY(bootstrap_rows(scoring, error));
    }
    if (!scoring_has(scoring, ARG_BY))
        return 0;
    struct groups slices = {0};
    int status = groups_build(scoring, ARG_BY, &slices, error);
    if (status == 0)
        status = compute_slices(scoring, &slices, resampled, error);
    groups_free(&slices);
    return status;
}
