#include "worker/cli/print_metrics.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/base/text.h"
#include "common/metrics/json.h"

enum { SHOWN_NUMBERS = 12 };

/* Prints text with its control characters as \xNN. */
static void print_escaped(const char *text)
{
    struct buffer shown = {0};
    text_escape(&shown, text, strlen(text), SIZE_MAX);
    fputs(buffer_text(&shown), stdout);
    buffer_free(&shown);
}

/* Prints the label of a slice with its control characters as \xNN, and its backslashes doubled. */
static void print_slice_label(const char *label)
{
    struct buffer value = {0};
    struct buffer shown = {0};
    text_decode_nuls(&value, label);
    text_escape_reversibly(&shown, value.data, value.size);
    fputs(buffer_text(&shown), stdout);
    buffer_free(&shown);
    buffer_free(&value);
}

/* Prints a number, a vector or a matrix, with at most SHOWN_NUMBERS along each axis. */
static void print_numbers(const double *data, const int64_t *shape, uint32_t ndim)
{
    if (ndim == 0) {
        printf("%.10g", isnan(*data) ? NAN : *data);
        return;
    }
    putchar('[');
    for (int64_t i = 0; i < MIN(shape[0], SHOWN_NUMBERS); i++) {
        fputs(i ? ", " : "", stdout);
        print_numbers(data + i * (ndim > 1 ? shape[1] : 1), shape + 1, ndim - 1);
    }
    if (shape[0] > SHOWN_NUMBERS)
        printf(", and %" PRId64 " more", shape[0] - SHOWN_NUMBERS);
    putchar(']');
}

/* Whether two values of a metric are for the same group of rows, as its `by=` argument divides
 * them, or both for the whole dataset. */
static bool same_slice(const struct muster_value *a, const struct muster_value *b)
{
    return a->slice && b->slice ? strcmp(a->slice, b->slice) == 0 : a->slice == b->slice;
}

/* Prints one metric: a line with its values for the whole dataset, a line for each group of rows
 * that `by=` made, and then any count of ignored rows and any note. */
static void print_metric(const struct muster_metric *metric)
{
    print_escaped(metric->name);
    putchar(':');
    for (size_t i = 0; i < metric->value_count; i++) {
        const struct muster_value *value = &metric->values[i];
        if (value->slice && (i == 0 || !same_slice(value, value - 1))) {
            fputs("\n  ", stdout);
            print_slice_label(value->slice);
            putchar(':');
        }
        putchar(' ');
        print_escaped(value->part);
        fputs(*value->part ? "=" : "", stdout);
        print_numbers(value->data, value->shape, value->ndim);
    }
    putchar('\n');
    if (metric->rows_ignored)
        printf("  (rows used %" PRId64 ", ignored %" PRId64 ")\n", metric->rows_used,
               metric->rows_ignored);
    if (*metric->note)
        text_print_line(stdout, "  (%s)", metric->note);
}

void print_metrics_text(const struct muster_summary *summary)
{
    text_print_line(stdout, "%s, step %" PRId64 ", generation %" PRId64 ": %" PRId64 " row%s",
                    summary->name, summary->step, summary->generation, summary->rows,
                    plural((uint64_t)summary->rows));
    for (size_t i = 0; i < summary->metric_count; i++)
        if (summary->metrics[i].status == 0)
            print_metric(&summary->metrics[i]);
}

int print_metrics_json(const struct muster_summary *summary, struct muster_error *error)
{
    struct emitter out = {0};
    emit_object(&out, NULL);
    emit_text(&out, "name", summary->name);
    emit_integer(&out, "step", summary->step);
    emit_integer(&out, "generation", summary->generation);
    emit_bool(&out, "complete", summary->complete);
    emit_integer(&out, "rows", summary->rows);
    emit_object(&out, "metrics");
    for (size_t i = 0; i < summary->metric_count; i++)
        emit_metric(&out, &summary->metrics[i], &UNLIMITED);
    emit_object_end(&out);
    emit_object_end(&out);
    const char *text = buffer_text(&out.text);
    bool printed = !out.text.failed && puts(text) >= 0;
    buffer_free(&out.text);
    return printed ? 0 : FAIL(error, MUSTER_E_SYSTEM, "cannot write the result as JSON");
}
