/* ResultHandle: a muster_result, which muster.Result and muster.Table hold. */
#include "worker/python/native/native.h"

#include "common/base/limits.h"
#include "common/base/text.h"
#include "common/columns/column.h"
#include "common/columns/logical.h"

PyObject *result_wrap(struct worker *worker, muster_result *handle)
{
    struct result *self = PyObject_New(struct result, &result_type);
    if (!self) {
        muster_result_free(handle);
        return NULL;
    }
    self->worker = (struct worker *)Py_NewRef(worker);
    self->handle = handle;
    return (PyObject *)self;
}

static void result_dealloc(struct result *self)
{
    muster_result_free(self->handle);
    Py_DECREF(self->worker);
    Py_TYPE(self)->tp_free(self);
}

/* Returns a C string as a str, or None for NULL. Invalid UTF-8 is escaped, since the text may have
 * been truncated, or come from another process. */
static PyObject *text_to_python(const char *text)
{
    return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace")
                : Py_NewRef(Py_None);
}

/* Converts the label of a slice to a str, or NULL to None. */
static PyObject *slice_to_python(const char *label)
{
    if (!label)
        return Py_NewRef(Py_None);
    struct buffer value = {0};
    text_decode_nuls(&value, label);
    PyObject *text = value.failed
                         ? PyErr_NoMemory()
                         : PyUnicode_DecodeUTF8((const char *)value.data, (Py_ssize_t)value.size,
                                                "backslashreplace");
    buffer_free(&value);
    return text;
}

/* Converts a metric's result to a dict of its name, status, note and values. */
static PyObject *metric_to_python(const struct muster_metric *metric)
{
    PyObject *values = PyList_New((Py_ssize_t)metric->value_count);
    for (size_t i = 0; values && i < metric->value_count; i++) {
        const struct muster_value *value = &metric->values[i];
        Py_ssize_t size = shape_elements(value->shape, value->ndim) * (Py_ssize_t)sizeof(double);
        list_put(&values, i,
                 Py_BuildValue("NNNy#", text_to_python(value->part), slice_to_python(value->slice),
                               list_of_integers(value->shape, value->ndim), value->data, size));
    }
    return Py_BuildValue("{sN sN si sN sd sl sl sN sN si}", "name", text_to_python(metric->name),
                         "expression", text_to_python(metric->expression), "status", metric->status,
                         "note", text_to_python(metric->note), "value", metric->value, "rows_used",
                         metric->rows_used, "rows_ignored", metric->rows_ignored, "values", values,
                         "json", text_to_python(metric->json), "promised_by", metric->promised_by);
}

/* ResultHandle.summary: returns a dict of the result's counts, fields, metrics and warnings. */
static PyObject *result_summary(struct result *self, PyObject *unused)
{
    (void)unused;
    const struct muster_summary *summary = muster_summary(self->handle);
    PyObject *fields = PyList_New((Py_ssize_t)summary->field_count);
    for (size_t i = 0; fields && i < summary->field_count; i++) {
        const struct muster_field *field = &summary->fields[i];
        char type[LOGICAL_TEXT_BYTES];
        list_put(&fields, i,
                 Py_BuildValue("NINiNkzs", text_to_python(field->name), field->type,
                               list_of_integers(field->shape, field->ndim), field->parent,
                               PyBool_FromLong(field->has_missing), field->flags,
                               field->logical_type,
                               logical_describe(field->logical_type, field->type, type)));
    }
    PyObject *metrics = PyList_New((Py_ssize_t)summary->metric_count);
    for (size_t i = 0; metrics && i < summary->metric_count; i++)
        list_put(&metrics, i, metric_to_python(&summary->metrics[i]));

#define TEXT(name) #name, text_to_python(summary->name)
#define NUMBER(name) #name, summary->name
#define NUMBERS(one) #one "s", list_of_integers(summary->one##s, summary->one##_count)
    return Py_BuildValue("{sN sN sN sl sl sl sl sl sN sN sN sN sN sN}", TEXT(name), TEXT(problem),
                         TEXT(warning), NUMBER(step), NUMBER(generation), NUMBER(rows),
                         NUMBER(duplicates), NUMBER(conflicts), NUMBERS(missing_rank),
                         NUMBERS(pending_rank), NUMBERS(missing_id), "complete",
                         PyBool_FromLong(summary->complete), "fields", fields, "metrics", metrics);
}

/* ResultHandle.read: fetches one batch of the listed fields from a given row on. Returns the row
 * count and each column's buffers. */
static PyObject *result_read(struct result *self, PyObject *arguments)
{
    int64_t first_row;
    PyObject *list;
    if (!PyArg_ParseTuple(arguments, "lO!", &first_row, &PyList_Type, &list))
        return NULL;
    uint32_t fields[MAX_COLUMNS];
    size_t count = MIN((size_t)PyList_GET_SIZE(list), MAX_COLUMNS);
    for (size_t i = 0; i < count; i++)
        if (!PyArg_Parse(PyList_GET_ITEM(list, i), "I", &fields[i]))
            return NULL;
    struct muster_batch *batch = NULL;
    struct call call;
    if (!CALL(&call, self->worker,
              muster_read(self->handle, first_row, fields, count, &batch, &call.error)))
        return NULL;
    return batch_to_python(batch);
}

/* ResultHandle.write: writes all of the result's rows to an open file, in the named format. */
static PyObject *result_write(struct result *self, PyObject *arguments)
{
    return save_result(self->worker, self->handle, arguments);
}

/* ResultHandle.__arrow_c_stream__: returns the result's rows as a capsule with an Arrow C stream.
 * The Arrow PyCapsule protocol lets a producer ignore the requested schema. */
static PyObject *result_stream(struct result *self, PyObject *arguments, PyObject *keywords)
{
    (void)arguments, (void)keywords;
    return export_stream(self->worker, self->handle);
}

/* ResultHandle.eval: has the aggregator compute further metrics on the same rows, and returns a new
 * ResultHandle with those. */
static PyObject *result_eval(struct result *self, PyObject *arguments)
{
    PyObject *list;
    int64_t timeout_ms;
    if (!PyArg_ParseTuple(arguments, "O!l", &PyList_Type, &list, &timeout_ms))
        return NULL;
    struct muster_metric_spec *specs = parse_metrics(list);
    size_t count = (size_t)PyList_GET_SIZE(list);
    muster_result *further = NULL;
    struct call call;
    bool done =
        specs && CALL(&call, self->worker,
                      muster_eval(self->handle, specs, count, timeout_ms, &further, &call.error));
    PyMem_Free(specs);
    return done ? result_wrap(self->worker, further) : NULL;
}

/* A published metric's parts serve only the dashboard. Its JSON has the whole value. */
enum { MAX_PUBLISHED_PARTS = 64 };

/* Converts a Python list of a metric's (name, number) pairs, or NULL for none, to up to
 * MAX_PUBLISHED_PARTS entries of `parts`, and sets `*count`. The entries borrow the names, and
 * point into `numbers`. On failure, returns false with an exception set. */
static bool parse_parts(PyObject *list, struct muster_value *parts, double *numbers, size_t *count)
{
    *count = list ? (size_t)PyList_GET_SIZE(list) : 0;
    *count = MIN(*count, MAX_PUBLISHED_PARTS);
    for (size_t i = 0; i < *count; i++) {
        parts[i] = (struct muster_value){.data = &numbers[i]};
        if (!PyArg_ParseTuple(PyList_GET_ITEM(list, i), "sd", &parts[i].part, &numbers[i]))
            return false;
    }
    return true;
}

/* ResultHandle.publish: sends the aggregator the value, or the error, of a metric that was computed
 * in Python, for every reader of the result to get. */
static PyObject *result_publish(struct result *self, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"name", "value", "json", "parts", "error", NULL};
    struct muster_value parts[MAX_PUBLISHED_PARTS];
    double numbers[MAX_PUBLISHED_PARTS];
    struct muster_metric metric = {
        .value = Py_NAN, .rows_used = muster_summary(self->handle)->rows, .values = parts};
    PyObject *list = NULL;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "s|dsO!y", names, &metric.name,
                                     &metric.value, &metric.json, &PyList_Type, &list,
                                     &metric.note) ||
        !parse_parts(list, parts, numbers, &metric.value_count))
        return NULL;
    metric.status = metric.note ? MUSTER_E_INVALID : 0;
    struct call call;
    if (!CALL(&call, self->worker, muster_publish(self->handle, &metric, &call.error)))
        return NULL;
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"summary", AS_METHOD(result_summary), METH_NOARGS},
    {"read", AS_METHOD(result_read), METH_VARARGS},
    {"write", AS_METHOD(result_write), METH_VARARGS},
    {"__arrow_c_stream__", AS_METHOD(result_stream), METH_VARARGS | METH_KEYWORDS},
    {"eval", AS_METHOD(result_eval), METH_VARARGS},
    {"publish", AS_METHOD(result_publish), METH_VARARGS | METH_KEYWORDS},
    {NULL},
};

PyTypeObject result_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "muster._native.ResultHandle",
    .tp_basicsize = sizeof(struct result),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)result_dealloc,
    .tp_methods = methods,
};
