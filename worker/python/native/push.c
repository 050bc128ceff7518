/* The hot path. Contiguous tensors and plain numbers under plain names go straight to muster_push.
 * For anything else, or anything wrong, Python's _push_any prepares the columns or explains. */
#include "worker/python/native/native.h"

#include "common/columns/schema.h"

enum { QUICK_COLUMNS = 16, UNKNOWN_ROWS = -1 };

/* What one column borrows. */
struct loan {
    struct view view;
    union {
        int64_t integer;
        double real;
        uint8_t truth;
    } scalar;
};

struct quick_push {
    int64_t rows;
    size_t count;
    bool has_id;
    struct muster_column columns[QUICK_COLUMNS];
    struct loan loans[QUICK_COLUMNS];
};

static bool adopt_scalar(PyObject *value, struct loan *loan, struct muster_column *column)
{
    int overflow = 0;
    column->data = &loan->scalar;
    column->flags = MUSTER_REPEAT;
    if (PyBool_Check(value)) {
        column->type = MUSTER_BOOL;
        loan->scalar.truth = value == Py_True;
    } else if (PyLong_CheckExact(value)) {
        column->type = MUSTER_I64;
        column->flags |= MUSTER_WIDEN;
        loan->scalar.integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    } else if (PyFloat_CheckExact(value)) {
        column->type = MUSTER_F64;
        loan->scalar.real = PyFloat_AS_DOUBLE(value);
    }
    return column->type != MUSTER_NULL && !overflow;
}

/* A tensor that is one row, or alone in a list, lacks the column's outer axes, which have length 1.
 */
static const int64_t *column_steps(struct view *view, uint32_t ndim)
{
    int64_t element = (int64_t)type_size(view->type);
    int axes = (int)MIN(ndim + 1, COUNT_OF(view->steps));
    int lacking = axes - view->ndim;
    for (int axis = 0; axis < axes; axis++)
        view->steps[axis] = axis < lacking ? 0 : view->strides[axis - lacking] / element;
    return view->steps;
}

static void point_at(struct view *view, struct muster_column *column)
{
    column->data = view->data;
    if (view->device < 0)
        return;
    column->flags |= MUSTER_DEVICE;
    column->stream = view->stream;
    if (!view->contiguous)
        column->strides = column_steps(view, column->ndim);
}

/* On a GPU, slices such as x[:, 1] and x[:, -1, :] take one copy, as contiguous tensors do. */
static bool takes_one_copy(const struct view *view)
{
    if (view->contiguous)
        return true;
    bool dense_rows =
        view->ndim == 1 || (view->ndim == 2 && view->strides[1] == (int64_t)type_size(view->type));
    return view->device >= 0 && view->strides[0] > 0 && dense_rows;
}

/* torch may negate lazily, as for the imaginary part of a conjugate, and DLPack cannot say so. */
static bool may_be_negated(PyObject *value, const struct view *view)
{
    static PyObject *is_neg;
    if (view->buffer.obj || !type_is_float(view->type))
        return false;
    is_neg = is_neg ? is_neg : PyUnicode_InternFromString("is_neg");
    PyObject *answer = is_neg ? PyObject_CallMethodNoArgs(value, is_neg) : NULL;
    PyErr_Clear();
    Py_XDECREF(answer);
    return answer == Py_True;
}

static bool adopt_tensor(struct quick_push *push, PyObject *value, struct view *view,
                         struct muster_column *column)
{
    if (!view_acquire(value, view) || !takes_one_copy(view) || may_be_negated(value, view))
        return false;
    column->type = view->type;
    column->flags = view->ndim ? 0 : MUSTER_REPEAT;
    column->ndim = view->ndim ? (uint32_t)view->ndim - 1 : 0;
    point_at(view, column);
    if (view->ndim == 0)
        return true;
    column->shape = view->shape + 1;
    push->rows = push->rows == UNKNOWN_ROWS ? view->shape[0] : push->rows;
    return push->rows == view->shape[0];
}

static bool adopt(struct quick_push *push, const char *name, PyObject *value)
{
    if (push->count == QUICK_COLUMNS)
        return false;
    struct loan *loan = &push->loans[push->count];
    struct muster_column *column = &push->columns[push->count++];
    *column = (struct muster_column){.name = name};
    loan->view.buffer.obj = NULL;
    if (PyLong_Check(value) || PyFloat_Check(value))
        return adopt_scalar(value, loan, column);
    return adopt_tensor(push, value, &loan->view, column);
}

static bool adopt_named(struct quick_push *push, PyObject *key, PyObject *value)
{
    Py_ssize_t size = 0;
    const char *name = PyUnicode_Check(key) ? PyUnicode_AsUTF8AndSize(key, &size) : NULL;
    if (!name || strcspn(name, ".\\") != (size_t)size) {
        PyErr_Clear();
        return false;
    }
    push->has_id |= strcmp(name, DEFAULT_KEY) == 0;
    return adopt(push, name, value);
}

static bool adopt_all(struct quick_push *push, PyObject *mapping, PyObject *names,
                      PyObject *const *values, PyObject *ids)
{
    PyObject *key;
    PyObject *value;
    for (Py_ssize_t at = 0; mapping && PyDict_Next(mapping, &at, &key, &value);)
        if (!adopt_named(push, key, value))
            return false;
    for (Py_ssize_t i = 0; names && i < PyTuple_GET_SIZE(names); i++)
        if (!adopt_named(push, PyTuple_GET_ITEM(names, i), values[i]))
            return false;
    if (push->count == 0 || push->has_id || ids == Py_None)
        return push->count > 0;
    if (!adopt(push, DEFAULT_KEY, ids))
        return false;
    struct muster_column id = push->columns[push->count - 1];
    memmove(push->columns + 1, push->columns, (push->count - 1) * sizeof id);
    push->columns[0] = id;
    return true;
}

static PyObject *send_columns(struct dataset *self, int64_t rows,
                              const struct muster_column *columns, size_t count, bool has_own_id)
{
    struct call call;
    if (!CALL(&call, self->worker,
              muster_push(self->handle, rows, columns, count, NULL, &call.error)))
        return NULL;
    self->rows_pushed += rows;
    if (has_own_id)
        self->rows_with_own_id += rows;
    else if (rows && self->spent_ids != Py_None)
        Py_XSETREF(self->ids, Py_XNewRef(self->spent_ids));
    Py_RETURN_NONE;
}

PyObject *dataset_push(struct dataset *self, PyObject *const *arguments, Py_ssize_t count,
                       PyObject *names)
{
    struct quick_push push;
    push.rows = UNKNOWN_ROWS;
    push.count = 0;
    push.has_id = false;
    /* These references keep everything alive while the GIL is released. */
    PyObject *ids = Py_NewRef(self->ids ? self->ids : Py_None);
    PyObject *mapping =
        count == 1 && PyDict_CheckExact(arguments[0]) ? PyDict_Copy(arguments[0]) : NULL;
    bool quick =
        (count == 0 || mapping) && adopt_all(&push, mapping, names, arguments + count, ids);
    PyObject *outcome = NULL;
    if (quick)
        outcome = send_columns(self, push.rows == UNKNOWN_ROWS ? 1 : push.rows, push.columns,
                               push.count, push.has_id);
    for (size_t i = 0; i < push.count; i++)
        view_release(&push.loans[i].view);
    Py_XDECREF(mapping);
    Py_DECREF(ids);
    if (quick || PyErr_Occurred())
        return outcome;

    PyObject *slow = PyObject_GetAttrString((PyObject *)self, "_push_any");
    outcome = slow ? PyObject_Vectorcall(slow, arguments, (size_t)count, names) : NULL;
    Py_XDECREF(slow);
    return outcome;
}

enum { DATA, SHAPE, OFFSETS, VALID, PARTS };

/* The parts are None, or arrays of the right sizes. Those on the host are contiguous. */
static bool adopt_prepared(PyObject *prepared, struct muster_column *column, struct view *views)
{
    PyObject *parts[PARTS];
    if (!PyArg_ParseTuple(prepared, "sIIIOOOO", &column->name, &column->type, &column->flags,
                          &column->ndim, &parts[DATA], &parts[SHAPE], &parts[OFFSETS],
                          &parts[VALID]))
        return false;
    for (size_t i = 0; i < PARTS; i++) {
        views[i].device = -1;
        if (parts[i] != Py_None &&
            !(view_acquire(parts[i], &views[i]) && (views[i].contiguous || views[i].device >= 0)))
            return raise_invalid("column \"%s\" is not contiguous; make it so", column->name);
    }
    point_at(&views[DATA], column);
    column->shape = views[SHAPE].data;
    column->offsets = views[OFFSETS].data;
    column->valid = views[VALID].data;
    return true;
}

PyObject *dataset_push_columns(struct dataset *self, PyObject *arguments)
{
    int64_t rows;
    PyObject *list;
    int has_own_id;
    if (!PyArg_ParseTuple(arguments, "lO!p", &rows, &PyList_Type, &list, &has_own_id))
        return NULL;
    size_t count = (size_t)PyList_GET_SIZE(list);
    struct muster_column *columns = PyMem_Calloc(count, sizeof *columns);
    struct view *views = PyMem_Calloc(count * PARTS, sizeof *views);
    bool adopted = (columns && views) || PyErr_NoMemory();
    for (size_t i = 0; adopted && columns && views && i < count; i++)
        adopted = adopt_prepared(PyList_GET_ITEM(list, i), &columns[i], views + i * PARTS);
    PyObject *outcome = adopted ? send_columns(self, rows, columns, count, has_own_id) : NULL;
    for (size_t i = 0; views && i < count * PARTS; i++)
        view_release(&views[i]);
    PyMem_Free(views);
    PyMem_Free(columns);
    return outcome;
}
