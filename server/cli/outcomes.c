#include "server/cli/outcomes.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"

enum { SHOWN_NUMBERS = 12 };

static void print_text(const char *text)
{
    struct buffer shown = {0};
    text_escape(&shown, text, strlen(text), SIZE_MAX);
    fputs(buffer_text(&shown), stdout);
    buffer_free(&shown);
}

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

static bool same_slice(const struct muster_value *a, const struct muster_value *b)
{
    return a->slice && b->slice ? strcmp(a->slice, b->slice) == 0 : a->slice == b->slice;
}

/* A line for the whole dataset, and one for each slice. */
static void print_metric(const struct muster_metric *metric)
{
    printf("%s:", metric->name);
    for (size_t i = 0; i < metric->value_count; i++) {
        const struct muster_value *value = &metric->values[i];
        if (value->slice && (i == 0 || !same_slice(value, value - 1))) {
            fputs("\n  ", stdout);
            print_text(value->slice);
            putchar(':');
        }
        putchar(' ');
        print_text(value->part);
        fputs(*value->part ? "=" : "", stdout);
        print_numbers(value->data, value->shape, value->ndim);
    }
    putchar('\n');
    if (metric->rows_ignored)
        printf("  (rows used %" PRId64 ", ignored %" PRId64 ")\n", metric->rows_used,
               metric->rows_ignored);
    if (*metric->note) {
        fputs("  (", stdout);
        print_text(metric->note);
        puts(")");
    }
}

void outcomes_print(const struct muster_summary *summary)
{
    printf("%s, step %" PRId64 ", generation %" PRId64 ": %" PRId64 " row%s\n", summary->name,
           summary->step, summary->generation, summary->rows, plural((uint64_t)summary->rows));
    for (size_t i = 0; i < summary->metric_count; i++)
        if (summary->metrics[i].status == 0)
            print_metric(&summary->metrics[i]);
}

/* Each of these returns NULL if there is no memory, which jansson's other calls pass on. */
static json_t *or_nothing(json_t *json, int status)
{
    if (status == 0)
        return json;
    json_decref(json);
    return NULL;
}

static json_t *numbers_json(const double *data, const int64_t *shape, uint32_t ndim)
{
    if (ndim == 0 && isinf(*data))
        return json_string(*data > 0 ? "inf" : "-inf");
    if (ndim == 0)
        return isnan(*data) ? json_null() : json_real(*data);
    json_t *list = json_array();
    int status = 0;
    for (int64_t i = 0; i < shape[0] && status == 0; i++)
        status = json_array_append_new(
            list, numbers_json(data + i * (ndim > 1 ? shape[1] : 1), shape + 1, ndim - 1));
    return or_nothing(list, status);
}

static json_t *member(json_t *object, const char *key)
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, json_object());
    return json_object_get(object, key);
}

static int add_value(json_t *metric, const struct muster_value *value)
{
    json_t *owner = value->slice ? member(member(metric, "slices"), value->slice) : metric;
    json_t *numbers = numbers_json(value->data, value->shape, value->ndim);
    return *value->part ? json_object_set_new(member(owner, "parts"), value->part, numbers)
                        : json_object_set_new(owner, "value", numbers);
}

static json_t *metric_json(const struct muster_metric *metric)
{
    if (metric->status != 0)
        return json_pack("{s:s, s:s}", "expression", metric->expression, "error", metric->note);
    json_t *json = json_pack("{s:s, s:s, s:I, s:I}", "expression", metric->expression, "note",
                             metric->note, "rows_used", (json_int_t)metric->rows_used,
                             "rows_ignored", (json_int_t)metric->rows_ignored);
    int status = 0;
    for (size_t i = 0; i < metric->value_count && status == 0; i++)
        status = add_value(json, &metric->values[i]);
    return or_nothing(json, status);
}

int outcomes_print_json(const struct muster_summary *summary, struct muster_error *error)
{
    json_t *json =
        json_pack("{s:s, s:I, s:I, s:b, s:I, s:{}}", "name", summary->name, "step",
                  (json_int_t)summary->step, "generation", (json_int_t)summary->generation,
                  "complete", summary->complete, "rows", (json_int_t)summary->rows, "metrics");
    int status = 0;
    for (size_t i = 0; i < summary->metric_count && status == 0; i++)
        status = json_object_set_new(json_object_get(json, "metrics"), summary->metrics[i].name,
                                     metric_json(&summary->metrics[i]));
    if (status == 0)
        status = json_dumpf(json, stdout, 0);
    json_decref(json);
    if (status != 0 || putchar('\n') == EOF)
        return FAIL(error, MUSTER_E_SYSTEM, "cannot write the result as JSON");
    return 0;
}
