/* The fast path of `push`. Contiguous tensors and plain numbers under plain names go straight to
 * muster_push. All else goes to the dataset's `slow_push`, which converts it or raises an error. */
#include "worker/python/native/native.h"

#include "common/columns/schema.h"

enum { MAX_FAST_COLUMNS = 16, UNKNOWN_ROWS = -1 };

/* A GPU's copy engines take a pitched copy row by row, which is slow for rows much below this. */
enum { MIN_PITCHED_ROW_BYTES = 1024 };

/* What one column's pointers point into, for the length of the push. */
struct column_storage {
    struct view view;
    PyObject *gathered; /* a contiguous copy of the tensor, or NULL */
    union {
        int64_t integer;
        double real;
        uint8_t truth;
    } scalar;
};

struct fast_push {
    int64_t rows;
    size_t count;
    bool has_id;
    struct muster_column columns[MAX_FAST_COLUMNS];
    struct column_storage storage[MAX_FAST_COLUMNS];
};

/* Fills in a column that repeats one Python bool, int or float, whose value goes in `storage`.
 * Returns false for any other value, or an int that overflows i64. */
static bool describe_scalar(PyObject *value, struct column_storage *storage,
                            struct muster_column *column)
{
    int overflow = 0;
    column->data = &storage->scalar;
    column->flags = MUSTER_REPEAT;
    if (PyBool_Check(value)) {
        column->type = MUSTER_BOOL;
        storage->scalar.truth = value == Py_True;
    } else if (PyLong_CheckExact(value)) {
        column->type = MUSTER_I64;
        column->flags |= MUSTER_WIDEN;
        storage->scalar.integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    } else if (PyFloat_CheckExact(value)) {
        column->type = MUSTER_F64;
        storage->scalar.real = PyFloat_AS_DOUBLE(value);
    }
    return column->type != MUSTER_NULL && !overflow;
}

/* Converts a tensor's byte strides to the element strides of a column whose rows have `ndim` axes.
 * Returns them, stored in the view. Leading axes that the tensor lacks, as when it is a single row,
 * have length 1 and get a stride of 0. */
static const int64_t *column_strides(struct view *view, uint32_t ndim)
{
    int64_t element = (int64_t)type_size(view->type);
    int axes = (int)MIN(ndim + 1, COUNT_OF(view->column_strides));
    int lacking = axes - view->ndim;
    for (int axis = 0; axis < axes; axis++)
        view->column_strides[axis] = axis < lacking ? 0 : view->strides[axis - lacking] / element;
    return view->column_strides;
}

/* Points the column at the view's data, and at its stream and strides if it is on a GPU. */
static void set_column_data(struct view *view, struct muster_column *column)
{
    column->data = view->data;
    if (view->device < 0)
        return;
    column->flags |= MUSTER_DEVICE;
    column->stream = view->stream;
    if (!view->contiguous)
        column->strides = column_strides(view, column->ndim);
}

/* Whether a single memcpy or pitched CUDA copy can read the array: it is contiguous or, on a GPU, a
 * slice such as x[:, -1, :]. */
static bool takes_one_copy(const struct view *view)
{
    if (view->contiguous)
        return true;
    bool dense_rows =
        view->ndim == 1 || (view->ndim == 2 && view->strides[1] == (int64_t)type_size(view->type));
    return view->device >= 0 && view->strides[0] > 0 && dense_rows;
}

/* Has the tensor's own library gather a GPU slice of narrow rows, such as probs[:, 1], and views
 * the copy instead. A tensor that cannot do that keeps its view. Returns false if the push must be
 * left to Python code, or an exception such as KeyboardInterrupt is set. */
static bool gather_narrow_rows(PyObject *value, struct column_storage *storage)
{
    struct view *view = &storage->view;
    if (view->contiguous ||
        (view->ndim == 2 && view->shape[1] * view->strides[1] >= MIN_PITCHED_ROW_BYTES))
        return true;
    storage->gathered = PyObject_CallMethod(value, "contiguous", NULL);
    if (storage->gathered)
        return view_acquire(storage->gathered, view) && view->contiguous;
    if (!PyErr_ExceptionMatches(PyExc_Exception))
        return false;
    PyErr_Clear();
    return true;
}

/* Acquires a view of a tensor, points the column at it, and sets the push's count of rows if that
 * is unknown. Returns false if the tensor needs converting, or its count of rows differs. The
 * caller releases the storage either way. */
static bool describe_tensor(struct fast_push *push, PyObject *value, struct column_storage *storage,
                            struct muster_column *column)
{
    struct view *view = &storage->view;
    if (!view_acquire(value, view) || !takes_one_copy(view) || !view_holds_values(value, view) ||
        !gather_narrow_rows(value, storage))
        return false;
    column->type = view->type;
    column->flags = view->ndim ? 0 : MUSTER_REPEAT;
    column->ndim = view->ndim ? (uint32_t)view->ndim - 1 : 0;
    set_column_data(view, column);
    if (view->ndim == 0)
        return true;
    column->shape = view->shape + 1;
    push->rows = push->rows == UNKNOWN_ROWS ? view->shape[0] : push->rows;
    return push->rows == view->shape[0];
}

/* Adds a number or a tensor to the push as a column. Returns false if the push must be left to
 * Python code: it has too many columns, or the value needs converting or differs in its count of
 * rows. */
static bool add_column(struct fast_push *push, const char *name, PyObject *value)
{
    if (push->count == MAX_FAST_COLUMNS)
        return false;
    struct column_storage *storage = &push->storage[push->count];
    struct muster_column *column = &push->columns[push->count++];
    *column = (struct muster_column){.name = name};
    storage->view.buffer.obj = NULL;
    storage->gathered = NULL;
    if (PyLong_Check(value) || PyFloat_Check(value))
        return describe_scalar(value, storage, column);
    return describe_tensor(push, value, storage, column);
}

/* Adds a user's `key` and `value` to the push as a column, and notes whether it is the "id" column.
 * Returns false if the push must be left to Python code: the name needs escaping, or the value
 * converting. */
static bool add_named_column(struct fast_push *push, PyObject *key, PyObject *value)
{
    Py_ssize_t size = 0;
    const char *name = PyUnicode_Check(key) ? PyUnicode_AsUTF8AndSize(key, &size) : NULL;
    if (!name || strcspn(name, ".\\") != (size_t)size) {
        PyErr_Clear();
        return false;
    }
    push->has_id |= strcmp(name, DEFAULT_KEY) == 0;
    return add_column(push, name, value);
}

/* Adds a column to the push for each item of the dict `mapping`, and for each keyword in `names`
 * and `values`; either may be NULL. Returns false if there are none, or Python code must convert
 * one. */
static bool add_arguments(struct fast_push *push, PyObject *mapping, PyObject *names,
                          PyObject *const *values)
{
    PyObject *key;
    PyObject *value;
    for (Py_ssize_t at = 0; mapping && PyDict_Next(mapping, &at, &key, &value);)
        if (!add_named_column(push, key, value))
            return false;
    for (Py_ssize_t i = 0; names && i < PyTuple_GET_SIZE(names); i++)
        if (!add_named_column(push, PyTuple_GET_ITEM(names, i), values[i]))
            return false;
    return push->count > 0;
}

/* Adds the sample ids of the loader's current batch, if there are any, as the push's first column,
 * "id", and their origin. Returns false if Python code must look at the push, as when the ids are
 * used up, or needed but absent. The caller releases `*array`, a new reference to the ids. */
static bool add_batch_ids(struct fast_push *push, const struct push_ids *ids, PyObject **array)
{
    if (ids->used)
        return false;
    if (!ids->array || ids->array == Py_None)
        return !ids->needs_id;
    *array = Py_NewRef(ids->array);
    if (!add_column(push, DEFAULT_KEY, *array))
        return false;
    struct muster_column id = push->columns[push->count - 1];
    memmove(push->columns + 1, push->columns, (push->count - 1) * sizeof id);
    push->columns[0] = id;
    return !ids->origin || ids->origin == Py_None || add_column(push, ORIGIN_COLUMN, ids->origin);
}

/* Pushes the columns to the dataset, and updates the handle's counts of rows. `has_own_id` says
 * that the user gave an "id" column; if not, and the current batch's sample ids serve only one
 * push, it marks them as used. Returns None, or NULL with an exception set; the rows count even
 * so if that is a MetricError. */
static PyObject *send_columns(struct dataset *self, int64_t rows,
                              const struct muster_column *columns, size_t count, bool has_own_id)
{
    struct call call;
    call.error.code = 0;
    bool succeeded = CALL(&call, self->worker,
                          muster_push(self->handle, rows, columns, count, NULL, &call.error));
    if (!succeeded && call.error.code != MUSTER_E_METRIC)
        return NULL;
    self->rows_pushed += rows;
    self->empty_pushes += !rows && (has_own_id || !self->ids->single_use);
    self->ids->has_ids |= rows && (has_own_id || (self->ids->array && self->ids->array != Py_None));
    if (has_own_id)
        self->rows_with_own_id += rows;
    else if (rows && self->ids->single_use)
        self->ids->used = true;
    return succeeded ? Py_NewRef(Py_None) : NULL;
}

/* Hands a push that needs converting to the Python function in self->slow_push, with the same
 * vectorcall arguments, and returns its outcome. Raises Invalid if the handle has no such
 * function. */
static PyObject *call_slow_push(struct dataset *self, PyObject *const *arguments, Py_ssize_t count,
                                PyObject *names)
{
    if (!self->slow_push)
        return raise_invalid("this handle takes only contiguous tensors and plain numbers");
    PyObject *method = PyMethod_New(self->slow_push, (PyObject *)self);
    PyObject *outcome =
        method ? PyObject_Vectorcall(method, arguments, (size_t)count, names) : NULL;
    Py_XDECREF(method);
    return outcome;
}

PyObject *dataset_push(struct dataset *self, PyObject *const *arguments, Py_ssize_t count,
                       PyObject *names)
{
    struct fast_push push;
    push.rows = UNKNOWN_ROWS;
    push.count = 0;
    push.has_id = false;
    /* These references keep everything alive while the GIL is released. */
    PyObject *ids = NULL;
    PyObject *mapping =
        count == 1 && PyDict_CheckExact(arguments[0]) ? PyDict_Copy(arguments[0]) : NULL;
    bool fast = (count == 0 || mapping) &&
                add_arguments(&push, mapping, names, arguments + count) &&
                (push.has_id || add_batch_ids(&push, self->ids, &ids));
    int64_t rows = push.rows == UNKNOWN_ROWS ? 1 : push.rows;
    fast = fast && (self->ids->fast_rows < 0 || rows == self->ids->fast_rows);
    PyObject *outcome =
        fast ? send_columns(self, rows, push.columns, push.count, push.has_id) : NULL;
    for (size_t i = 0; i < push.count; i++) {
        view_release(&push.storage[i].view);
        Py_XDECREF(push.storage[i].gathered);
    }
    Py_XDECREF(mapping);
    Py_XDECREF(ids);
    return fast || PyErr_Occurred() ? outcome : call_slow_push(self, arguments, count, names);
}

enum { DATA, SHAPE, OFFSETS, VALID, ELEMENT_VALID, PARTS };

/* Fills in `column` from a Python tuple of name, type, flags, ndim, five arrays (data, shape,
 * offsets, valid and element_valid) and the logical type. Each array must be None or of the right
 * size. The caller releases their `views`. On failure, returns false with an exception set. */
static bool parse_column(PyObject *tuple, struct muster_column *column, struct view *views)
{
    PyObject *parts[PARTS];
    if (!PyArg_ParseTuple(tuple, "sIIIOOOOOz", &column->name, &column->type, &column->flags,
                          &column->ndim, &parts[DATA], &parts[SHAPE], &parts[OFFSETS],
                          &parts[VALID], &parts[ELEMENT_VALID], &column->logical_type))
        return false;
    for (size_t i = 0; i < PARTS; i++) {
        views[i].device = -1;
        if (parts[i] != Py_None &&
            !(view_acquire(parts[i], &views[i]) && (views[i].contiguous || views[i].device >= 0)))
            return raise_invalid("column \"%s\" is not contiguous; make it so", column->name);
    }
    set_column_data(&views[DATA], column);
    column->shape = views[SHAPE].data;
    column->offsets = views[OFFSETS].data;
    column->valid = views[VALID].data;
    column->element_valid = views[ELEMENT_VALID].data;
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
    bool parsed = (columns && views) || PyErr_NoMemory();
    for (size_t i = 0; parsed && columns && views && i < count; i++)
        parsed = parse_column(PyList_GET_ITEM(list, i), &columns[i], views + i * PARTS);
    PyObject *outcome = parsed ? send_columns(self, rows, columns, count, has_own_id) : NULL;
    for (size_t i = 0; views && i < count * PARTS; i++)
        view_release(&views[i]);
    PyMem_Free(views);
    PyMem_Free(columns);
    return outcome;
}
