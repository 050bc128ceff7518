#include "common/metrics/json.h"

#include <math.h>
#include <string.h>

struct writing {
    struct emitter *out;
    struct output_limits *limits;
    bool is_curve;
    bool only_numbers;
    bool abridged;
};

static bool is_curve(const char *expression)
{
    const char *suffix = strcasestr(expression, "_curve");
    return suffix && suffix < expression + strcspn(expression, "(");
}

static bool spend(struct writing *writing, double numbers)
{
    struct output_limits *limits = writing->limits;
    bool fits = numbers <= (double)limits->numbers && writing->out->text.size < limits->bytes;
    limits->numbers -= fits ? (size_t)numbers : 0;
    writing->abridged |= !fits;
    return fits;
}

static void emit_doubles(struct emitter *out, const char *key, const double *data, int64_t count)
{
    emit_list(out, key);
    for (int64_t i = 0; i < count; i++)
        emit_double(out, NULL, data[i]);
    emit_list_end(out);
}

/* Every part of a curve keeps the same places. Its thresholds may be one short of its `length`. */
static void emit_thinned(struct writing *writing, const char *key, const struct muster_value *value,
                         int64_t length)
{
    int64_t points = writing->limits->points;
    writing->abridged = true;
    if (!spend(writing, (double)points))
        return;
    emit_list(writing->out, key);
    for (int64_t i = 0; i < points; i++) {
        int64_t place = i * (length - 1) / (points - 1);
        if (place < value->shape[0])
            emit_double(writing->out, NULL, value->data[place]);
    }
    emit_list_end(writing->out);
}

static void emit_value(struct writing *writing, const char *key, const struct muster_value *value,
                       int64_t curve_length)
{
    const int64_t *shape = value->shape;
    if (value->ndim == 0) {
        /* The main number is shown however much else there was. */
        if ((!value->slice && !*value->part) || spend(writing, 1))
            emit_double(writing->out, key, *value->data);
    } else if (value->ndim == 1 && curve_length > writing->limits->points) {
        emit_thinned(writing, key, value, curve_length);
    } else if (value->ndim == 1) {
        if (spend(writing, (double)MAX(shape[0], 1)))
            emit_doubles(writing->out, key, value->data, shape[0]);
    } else if (spend(writing, (double)MAX(shape[0], 1) * (double)MAX(shape[1], 1))) {
        emit_list(writing->out, key);
        for (int64_t row = 0; row < shape[0]; row++)
            emit_doubles(writing->out, NULL, value->data + row * shape[1], shape[1]);
        emit_list_end(writing->out);
    }
}

static bool is_wanted(const struct writing *writing, const struct muster_value *value)
{
    return !writing->only_numbers || value->ndim == 0;
}

/* The members "value" and "parts", from values of one slice, or of none. */
static void emit_values(struct writing *writing, const struct muster_value *first,
                        const struct muster_value *end)
{
    int64_t curve_length = 0;
    bool has_parts = false;
    for (const struct muster_value *value = first; value < end; value++) {
        if (writing->is_curve && value->ndim == 1)
            curve_length = MAX(curve_length, value->shape[0]);
        if (is_wanted(writing, value) && !*value->part)
            emit_value(writing, "value", value, 0);
        has_parts |= is_wanted(writing, value) && *value->part;
    }
    if (!has_parts)
        return;
    emit_object(writing->out, "parts");
    for (const struct muster_value *value = first; value < end; value++)
        if (is_wanted(writing, value) && *value->part)
            emit_value(writing, value->part, value, curve_length);
    emit_object_end(writing->out);
}

/* Values come slice by slice, after those of the whole dataset. */
static const struct muster_value *end_of_slice(const struct muster_value *value,
                                               const struct muster_value *end, const char *slice)
{
    while (value < end &&
           (slice && value->slice ? strcmp(slice, value->slice) == 0 : slice == value->slice))
        value++;
    return value;
}

static void emit_slices(struct writing *writing, const struct muster_value *value,
                        const struct muster_value *end)
{
    emit_object(writing->out, "slices");
    while (value < end && spend(writing, 1)) {
        const struct muster_value *next = end_of_slice(value, end, value->slice);
        emit_object(writing->out, value->slice ? value->slice : "");
        emit_values(writing, value, next);
        emit_object_end(writing->out);
        value = next;
    }
    emit_object_end(writing->out);
}

static void emit_content(struct writing *writing, const struct muster_metric *metric)
{
    if (metric->value_count == 0) { /* as a published metric may be */
        if (!isnan(metric->value))
            emit_double(writing->out, "value", metric->value);
        return;
    }
    const struct muster_value *end = metric->values + metric->value_count;
    const struct muster_value *slices = end_of_slice(metric->values, end, NULL);
    emit_values(writing, metric->values, slices);
    if (slices < end && !writing->only_numbers)
        emit_slices(writing, slices, end);
}

void emit_metric(struct emitter *out, const struct muster_metric *metric,
                 struct output_limits *limits)
{
    struct writing writing = {out, limits, is_curve(metric->expression)};
    emit_object(out, metric->name);
    emit_text(out, "expression", metric->expression);
    emit_text(out, metric->status ? "error" : "note", metric->note);
    if (metric->status == 0) {
        emit_integer(out, "rows_used", metric->rows_used);
        emit_integer(out, "rows_ignored", metric->rows_ignored);
        emit_content(&writing, metric);
    }
    if (metric->status == 0 && *metric->json)
        emit_text(out, "published", metric->json);
    if (writing.abridged)
        emit_bool(out, "abridged", true);
    emit_object_end(out);
}

void emit_metric_briefly(struct emitter *out, const struct muster_metric *metric)
{
    bool has_number = !isnan(metric->value);
    for (size_t i = 0; i < metric->value_count && !metric->values[i].slice; i++)
        has_number |= metric->values[i].ndim == 0;
    if (metric->status != 0 || !has_number)
        return;
    emit_object(out, metric->name);
    emit_content(&(struct writing){out, &UNLIMITED, .only_numbers = true}, metric);
    emit_object_end(out);
}
