#include "common/metrics/json.h"

#include <math.h>
#include <string.h>

#include "common/base/text.h"

struct metric_writer {
    struct emitter *out;
    struct output_limits *limits;
    bool is_curve;
    bool only_numbers;
    bool abridged;
};

/* Whether the expression calls a metric whose name ends in _curve. */
static bool is_curve(const char *expression)
{
    const char *suffix = strcasestr(expression, "_curve");
    return suffix && suffix < expression + strcspn(expression, "(");
}

/* Deducts `numbers` from how many more numbers the JSON may hold, and returns true. If they do not
 * fit, or the JSON has reached its limit on bytes, it only marks the output as abridged, and
 * returns false. */
static bool reserve_numbers(struct metric_writer *writer, double numbers)
{
    struct output_limits *limits = writer->limits;
    bool fits = numbers <= (double)limits->numbers && writer->out->text.size < limits->bytes;
    limits->numbers -= fits ? (size_t)numbers : 0;
    writer->abridged |= !fits;
    return fits;
}

/* Writes the numbers as a JSON list. */
static void emit_doubles(struct emitter *out, const char *key, const double *data, int64_t count)
{
    emit_list(out, key);
    for (int64_t i = 0; i < count; i++)
        emit_double(out, NULL, data[i]);
    emit_list_end(out);
}

/* Writes one array of a long curve, such as a ROC curve's "fpr", as a JSON list of evenly spaced
 * points, if the output limits allow, and marks the output as abridged. `length` is that of the
 * curve's longest array, so that all its arrays keep the same points; thresholds may be one
 * short. */
static void emit_thinned(struct metric_writer *writer, const char *key,
                         const struct muster_value *value, int64_t length)
{
    int64_t points = writer->limits->points;
    writer->abridged = true;
    if (!reserve_numbers(writer, (double)points))
        return;
    emit_list(writer->out, key);
    for (int64_t i = 0; i < points; i++) {
        int64_t position = i * (length - 1) / (points - 1);
        if (position < value->shape[0])
            emit_double(writer->out, NULL, value->data[position]);
    }
    emit_list_end(writer->out);
}

/* Writes one number, vector or matrix of a metric as JSON, if the output limits allow. For a vector
 * of a curve, `curve_length` is the curve's number of points, and it is subsampled if those are too
 * many. Otherwise `curve_length` is 0. */
static void emit_value(struct metric_writer *writer, const char *key,
                       const struct muster_value *value, int64_t curve_length)
{
    const int64_t *shape = value->shape;
    if (value->ndim == 0) {
        /* The main number is shown however much else there was. */
        if ((!value->slice && !*value->part) || reserve_numbers(writer, 1))
            emit_double(writer->out, key, *value->data);
    } else if (value->ndim == 1 && curve_length > writer->limits->points) {
        emit_thinned(writer, key, value, curve_length);
    } else if (value->ndim == 1) {
        if (reserve_numbers(writer, (double)MAX(shape[0], 1)))
            emit_doubles(writer->out, key, value->data, shape[0]);
    } else if (reserve_numbers(writer, (double)MAX(shape[0], 1) * (double)MAX(shape[1], 1))) {
        emit_list(writer->out, key);
        for (int64_t row = 0; row < shape[0]; row++)
            emit_doubles(writer->out, NULL, value->data + row * shape[1], shape[1]);
        emit_list_end(writer->out);
    }
}

/* Whether a metric's value belongs in the JSON: always, unless the writer wants only scalars and
 * this is an array. */
static bool is_wanted(const struct metric_writer *writer, const struct muster_value *value)
{
    return !writer->only_numbers || value->ndim == 0;
}

/* Writes a metric's values from `first` up to `end`, all of one slice or of the whole dataset, as
 * JSON: the main one as "value", and named ones, such as "low", in the object "parts". */
static void emit_values(struct metric_writer *writer, const struct muster_value *first,
                        const struct muster_value *end)
{
    int64_t curve_length = 0;
    bool has_parts = false;
    for (const struct muster_value *value = first; value < end; value++) {
        if (writer->is_curve && value->ndim == 1)
            curve_length = MAX(curve_length, value->shape[0]);
        if (is_wanted(writer, value) && !*value->part)
            emit_value(writer, "value", value, 0);
        has_parts |= is_wanted(writer, value) && *value->part;
    }
    if (!has_parts)
        return;
    emit_object(writer->out, "parts");
    for (const struct muster_value *value = first; value < end; value++)
        if (is_wanted(writer, value) && *value->part)
            emit_value(writer, value->part, value, curve_length);
    emit_object_end(writer->out);
}

/* Returns the first value from `value` on that does not belong to `slice`, or else `end`. `slice`
 * is NULL for the whole dataset. A metric's values are grouped by slice. */
static const struct muster_value *end_of_slice(const struct muster_value *value,
                                               const struct muster_value *end, const char *slice)
{
    while (value < end &&
           (slice && value->slice ? strcmp(slice, value->slice) == 0 : slice == value->slice))
        value++;
    return value;
}

/* Writes the JSON member "slices" from a metric's values `value` up to `end`, with an object for
 * each slice of the dataset, for as many as the output limits allow. */
static void emit_slices(struct metric_writer *writer, const struct muster_value *value,
                        const struct muster_value *end)
{
    emit_object(writer->out, "slices");
    while (value < end && reserve_numbers(writer, 1)) {
        const struct muster_value *next = end_of_slice(value, end, value->slice);
        struct buffer label = {0};
        text_decode_nuls(&label, value->slice ? value->slice : "");
        emit_object_with_sized_key(writer->out, label.data, label.size);
        writer->out->text.failed |= label.failed;
        buffer_free(&label);
        emit_values(writer, value, next);
        emit_object_end(writer->out);
        value = next;
    }
    emit_object_end(writer->out);
}

/* Writes a metric's values on the whole dataset as JSON members, and then those on each slice,
 * unless the writer wants only scalars. */
static void emit_all_values(struct metric_writer *writer, const struct muster_metric *metric)
{
    if (metric->value_count == 0) { /* as a published metric may be */
        if (!isnan(metric->value))
            emit_double(writer->out, "value", metric->value);
        return;
    }
    const struct muster_value *end = metric->values + metric->value_count;
    const struct muster_value *slices = end_of_slice(metric->values, end, NULL);
    emit_values(writer, metric->values, slices);
    if (slices < end && !writer->only_numbers)
        emit_slices(writer, slices, end);
}

void emit_metric(struct emitter *out, const struct muster_metric *metric,
                 struct output_limits *limits)
{
    struct metric_writer writer = {out, limits, is_curve(metric->expression)};
    emit_object(out, metric->name);
    emit_text(out, "expression", metric->expression);
    emit_text(out, metric->status ? "error" : "note", metric->note);
    if (metric->status == 0) {
        emit_integer(out, "rows_used", metric->rows_used);
        emit_integer(out, "rows_ignored", metric->rows_ignored);
        emit_all_values(&writer, metric);
    }
    if (metric->status == 0 && *metric->json)
        emit_text(out, "published", metric->json);
    if (writer.abridged)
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
    emit_all_values(&(struct metric_writer){out, &UNLIMITED, .only_numbers = true}, metric);
    emit_object_end(out);
}
