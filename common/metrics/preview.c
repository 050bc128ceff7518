#include "common/metrics/preview.h"

#include <stdlib.h>

#include "common/columns/number.h"
#include "common/metrics/engine/run.h"

/* These bound what a dataset's pushes spend on previews. */
enum {
    MAX_LAYOUTS = 32,
    LAYOUTS_WITH_VALUES = 4, /* of later ones, only the types and shapes are checked */
    MAX_ATTEMPTS = 256,      /* counting pushes whose first rows are all dropped */
    MAX_COMPARED_AXES = 32,
    MAX_PREVIEW_ROWS = 1024,
    WANTED_ELEMENTS = 1 << 14, /* of the widest column, unless two rows have more */
    MAX_READ_ELEMENTS = 1 << 20
};

struct preview {
    uint64_t layouts[MAX_LAYOUTS]; /* the digests of those that have been checked */
    size_t layout_count;
    size_t attempts;
    size_t count;
    struct metric_call calls[]; /* that have not failed */
};

int preview_new(const struct muster_metric_spec *metrics, size_t count, struct preview **out,
                struct muster_error *error)
{
    struct preview *preview = calloc(1, sizeof *preview + count * sizeof preview->calls[0]);
    if (!preview)
        return FAIL_MEMORY(error);
    for (size_t i = 0; i < count; i++)
        preview->count += metric_parse(&metrics[i], &preview->calls[preview->count], NULL) == 0;
    *out = preview;
    return 0;
}

void preview_free(struct preview *preview)
{
    free(preview);
}

static uint64_t add_to_digest(uint64_t digest, uint64_t word)
{
    digest = (digest ^ word) * 0x9E3779B97F4A7C15U;
    return digest ^ digest >> 32;
}

/* A digest of a push's layout: its columns, their types, and which of their axes have equal sizes.
 * Batches that are each padded to a length of their own thus have one layout. */
static uint64_t digest_layout(const struct admitted_push *push)
{
    int64_t sizes[MAX_COMPARED_AXES] = {0, 1};
    size_t size_count = 2;
    uint64_t digest = 1 + (push->rows > 1);
    for (size_t i = 0; i < push->count; i++) {
        const struct column *column = &push->columns[i];
        digest =
            add_to_digest(digest, (uint64_t)push->fields[i] << 24 | (uint64_t)column->type << 16 |
                                      (uint64_t)column->flags << 8 | column->ndim);
        for (size_t axis = 0; axis < column->ndim && !(column->flags & MUSTER_RAGGED); axis++) {
            size_t equal = 0;
            while (equal < size_count && sizes[equal] != column->shape[axis])
                equal++;
            if (equal == size_count && size_count < COUNT_OF(sizes))
                sizes[size_count++] = column->shape[axis];
            digest = add_to_digest(digest, equal);
        }
    }
    return digest;
}

/* How many of a push's first rows to try the metrics on. It is 0 if the mask is on a GPU, where it
 * may drop any of them. */
static int64_t count_rows_to_try(const struct admitted_push *push)
{
    int64_t widest = 1;
    for (size_t i = 0; i < push->count; i++) {
        const struct field *field = &push->schema->fields[push->fields[i]];
        if ((field->is_mask || field->is_padding) && push->columns[i].flags & MUSTER_DEVICE)
            return 0;
        widest = MAX(widest, push->columns[i].elements / push->rows);
    }
    return MIN(MIN(push->rows, MAX_PREVIEW_ROWS), MAX(WANTED_ELEMENTS / widest, 2));
}

static bool has_only_finite_numbers(const struct column *column)
{
    double values[256];
    size_t total = type_is_float(column->type) ? (size_t)column->elements : 0;
    for (size_t first = 0; first < total; first += COUNT_OF(values)) {
        size_t count = MIN(COUNT_OF(values), total - first);
        numbers_to_doubles(column->type, column->data + first * type_size(column->type), count,
                           values);
        for (size_t i = 0; i < count; i++)
            if (!isfinite(values[i]))
                return false;
    }
    return true;
}

/* How much a table of one push tells of a metric's columns. Each includes those before it. */
enum evidence { SHOWS_NAMES, SHOWS_SHAPES, SHOWS_VALUES };

/* Finds how much the table tells of the metric's columns. Empty or missing values have no telling
 * shape. Values count only if `with_values`, and they are few, all there, finite and on the host.
 */
static enum evidence find_evidence(const struct metric_call *call, const struct table *table,
                                   bool with_values)
{
    for (enum argument argument = 0; argument < COLUMN_ARGUMENT_COUNT; argument++) {
        int32_t field = table_find_field(table, call->columns[argument]);
        if (field < 0)
            continue;
        const struct column *column = chunk_column(table->chunks[0], table->sources[field].field);
        if (column->type != MUSTER_DICT && (table->fields[field].has_missing || !column->elements))
            return SHOWS_NAMES;
        with_values = with_values && !(column->flags & MUSTER_DEVICE) && !column->element_valid &&
                      column->elements <= MAX_READ_ELEMENTS && has_only_finite_numbers(column);
    }
    return with_values ? SHOWS_VALUES : SHOWS_SHAPES;
}

/* The tables of one push, and what to do with them. */
struct trial {
    struct pool *pool;
    struct push_table shapes; /* its numbers are zeros */
    struct push_table values; /* empty unless `with_values` */
    bool with_values;
};

/* Runs a metric on a table of one push, and returns its status. */
static int run_metric(const struct metric_call *call, const struct trial *trial, bool shapes_only,
                      struct muster_error *error)
{
    struct sort_cache cache = {0};
    struct report report = {0};
    struct scoring scoring = {call,
                              trial->pool,
                              shapes_only ? &trial->shapes.table : &trial->values.table,
                              .preview = true,
                              .shapes_only = shapes_only,
                              .cache = &cache,
                              .report = &report};
    int status = scoring_run(&scoring, error);
    sort_cache_clear(&cache);
    report_free(&report);
    return status;
}

/* Whether the push shows that the metric fails. If so, `error` says why. */
static bool metric_fails(const struct metric_call *call, const struct trial *trial,
                         struct muster_error *error)
{
    const struct push_table *table = trial->with_values ? &trial->values : &trial->shapes;
    enum evidence evidence = find_evidence(call, &table->table, trial->with_values);
    int status = run_metric(call, trial, evidence != SHOWS_VALUES, error);
    return status == MUSTER_E_NOT_FOUND ||
           (evidence != SHOWS_NAMES && (status == MUSTER_E_INVALID || status == MUSTER_E_LIMIT));
}

/* Tries each metric on the push's tables, and drops those that fail from the preview. Appends their
 * errors to `failures`. */
static void try_metrics(struct preview *preview, struct trial *trial, struct buffer *failures)
{
    struct muster_error *errors = calloc(preview->count, sizeof *errors);
    if (!errors)
        return;
    bool any_fails = false;
    for (size_t i = 0; i < preview->count; i++) {
        if (!metric_fails(&preview->calls[i], trial, &errors[i]))
            errors[i].code = 0;
        any_fails |= errors[i].code != 0;
    }
    /* An axis of size 1 does not count as one, unless later rows have other sizes. */
    bool may_vary = any_fails && push_table_vary_unit_axes(&trial->shapes);
    if (may_vary)
        push_table_vary_unit_axes(&trial->values);
    size_t kept = 0;
    for (size_t i = 0; i < preview->count; i++) {
        const struct metric_call *call = &preview->calls[i];
        struct muster_error second = {0};
        if (errors[i].code && (!may_vary || metric_fails(call, trial, &second))) {
            buffer_separate(failures, "; also ");
            buffer_printf(failures, "metric \"%s\": %s", call->name, errors[i].message);
        } else if (kept++ != i) {
            preview->calls[kept - 1] = *call;
        }
    }
    preview->count = kept;
    free(errors);
}

/* Tries the metrics on the push's first rows, and appends their errors to `failures`. Returns false
 * if there were no rows to try them on. */
static bool try_push(struct preview *preview, const struct admitted_push *push,
                     struct buffer *failures)
{
    int64_t rows = count_rows_to_try(push);
    struct trial trial = {pool_new(0), .with_values = preview->layout_count < LAYOUTS_WITH_VALUES};
    struct muster_error ignored;
    bool has_rows = rows && trial.pool &&
                    push_table_build(push, rows, true, trial.pool, &trial.shapes, &ignored) == 0 &&
                    trial.shapes.table.row_count > 0 &&
                    (!trial.with_values ||
                     push_table_build(push, rows, false, trial.pool, &trial.values, &ignored) == 0);
    if (has_rows)
        try_metrics(preview, &trial, failures);
    push_table_free(&trial.shapes);
    push_table_free(&trial.values);
    pool_free(trial.pool);
    return has_rows;
}

int preview_push(struct preview *preview, const struct admitted_push *push,
                 struct muster_error *error)
{
    if (!preview->count || preview->layout_count == MAX_LAYOUTS ||
        preview->attempts == MAX_ATTEMPTS)
        return 0;
    uint64_t layout = digest_layout(push);
    for (size_t i = 0; i < preview->layout_count; i++)
        if (preview->layouts[i] == layout)
            return 0;
    preview->attempts++;
    struct buffer failures = {0};
    if (try_push(preview, push, &failures))
        preview->layouts[preview->layout_count++] = layout;
    int status = failures.size ? FAIL(error, MUSTER_E_METRIC, "%s", buffer_text(&failures)) : 0;
    buffer_free(&failures);
    return status;
}
