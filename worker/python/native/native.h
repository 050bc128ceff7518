/* muster._native: libworker's handles as Python objects. muster/_native.pyi describes them. */
#ifndef NATIVE_NATIVE_H
#define NATIVE_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <muster/worker.h>
#include <stdatomic.h>

#include "common/base/base.h"

/* Python's tables hold every kind of method as one type. */
#define AS_METHOD(function) ((PyCFunction)(void (*)(void))(function))

struct worker {
    PyObject ob_base;
    muster_worker *handle; /* NULL once closed, which frees its datasets too */
    unsigned long main_thread;
    size_t active_calls;      /* calls into libworker that are running without the GIL */
    _Atomic bool closing;     /* makes those calls give up */
    uint32_t raised_statuses; /* a bit for each status that has been raised in Python */
};

/* The ids for a push that has no "id" column. Either object may be NULL or None. */
struct push_ids {
    PyObject ob_base;
    PyObject *array;       /* the current batch's ids */
    PyObject *why_unknown; /* a reason, which Python has yet to warn of */
    bool single_use;       /* only one push may take `array` */
    bool used;             /* that one push has been made */
};

struct dataset {
    PyObject ob_base;
    struct worker *worker;
    muster_dataset *handle;
    long long step;
    long long generation;
    bool opened_first;
    struct push_ids *ids;
    PyObject *slow_push; /* takes this object and the arguments that the fast path cannot handle */
    long long rows_pushed;
    long long rows_with_own_id;
};

extern PyTypeObject worker_type, dataset_type, push_ids_type, result_type, tensor_type, memory_type,
    draft_file_type;

/* errors.c */

/* Raises the muster.Error for a status, unless a signal handler has raised already. */
PyObject *raise_error(const struct muster_error *error);
PyObject *raise_invalid(const char *format, ...) PRINTF_LIKE(1);

/* lists.c */

/* Sets an item of a new list. If `item` is NULL, frees the list and sets it to NULL. */
void list_put(PyObject **list, size_t index, PyObject *item);
PyObject *list_of_integers(const int64_t *numbers, size_t count);

/* constants.c and process.c: each returns false with an exception set. */
bool add_constants(PyObject *module);
bool add_process_functions(PyObject *module);

/* worker.c */

/* A call into libworker. The GIL is released from call_begin to call_end. */
struct call {
    struct worker *worker;
    PyThreadState *thread;
    struct muster_error error;
};

/* Each returns false with an exception set. */
bool call_begin(struct call *call, struct worker *worker);
bool call_end(struct call *call, int status);

/* Whether a waiting call should give up, because the worker is closing or a signal handler raised.
 * `context` is a struct worker. The caller must not hold the GIL. */
bool worker_is_interrupted(void *context);

#define CALL(call, worker, expression) (call_begin(call, worker) && call_end(call, expression))

/* Reads a list of (name, expression). The strings are borrowed; the caller PyMem_Frees the array.
 */
struct muster_metric_spec *parse_metrics(PyObject *list);

/* tensor.c */

/* The type, layout and address of an array of numbers that another library owns. */
struct view {
    const void *data;
    uint32_t type;
    int ndim;
    int64_t shape[MUSTER_MAX_DIMS + 1];
    int64_t strides[MUSTER_MAX_DIMS + 1];        /* in bytes */
    int64_t column_strides[MUSTER_MAX_DIMS + 1]; /* storage for muster_column's `strides` */
    bool contiguous;
    int device; /* the CUDA device, or -1 for the host */
    void *stream;
    Py_buffer buffer; /* held if its `obj` is set */
};

/* Views a TensorView, a torch tensor or a buffer without running Python code. Returns false, with
 * no exception set, for anything else. The object must outlive the view. */
bool view_acquire(PyObject *object, struct view *view);
void view_release(struct view *view);

/* push.c: DatasetHandle's `push` and `push_columns`. */
PyObject *dataset_push(struct dataset *self, PyObject *const *arguments, Py_ssize_t count,
                       PyObject *names);
PyObject *dataset_push_columns(struct dataset *self, PyObject *arguments);

/* result.c: makes a ResultHandle, which owns `handle`. Frees `handle` if that fails. */
PyObject *result_wrap(struct worker *worker, muster_result *handle);

/* save.c: ResultHandle's `write`. */
PyObject *save_result(struct worker *worker, muster_result *result, PyObject *arguments);

/* batch.c: makes what ResultHandle's `read` returns, which owns `batch`. */
PyObject *batch_to_python(struct muster_batch *batch);

#endif
