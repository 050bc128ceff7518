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
    PyObject *host;           /* see WorkerHandle.stay_connected; or NULL */
};

/* The current batch's ids for a push that has no "id" column, and which pushes Python must see. */
struct push_ids {
    PyObject ob_base;
    PyObject *array;     /* the ids; NULL or None if there are none */
    PyObject *origin;    /* an int for ORIGIN_COLUMN, to go with `array`; or NULL or None */
    long long fast_rows; /* a push of any other count of rows takes the slow path; -1 for any */
    bool needs_id;       /* so does one with no "id" column, if there is no `array` */
    bool single_use;     /* only one push may take `array` */
    bool used;           /* that one push has been made */
    bool has_ids;        /* some rows of the dataset were pushed with ids */
};

struct dataset {
    PyObject ob_base;
    struct worker *worker;
    muster_dataset *handle;
    long long step;
    long long generation;
    bool opened_first, inherits_promises;
    struct push_ids *ids;
    PyObject *slow_push; /* takes this object and the arguments that the fast path cannot handle */
    long long rows_pushed;
    long long rows_with_own_id;
    long long empty_pushes; /* of no rows, where a sample need not make exactly one */
};

/* A ResultHandle. */
struct result {
    PyObject ob_base;
    struct worker *worker;
    muster_result *handle;
};

extern PyTypeObject worker_type, dataset_type, push_ids_type, result_type, tensor_type, memory_type,
    draft_file_type;

/* errors.c */

/* Raises the muster.Error for a status, unless a signal handler has raised already. Returns
 * NULL. */
PyObject *raise_error(const struct muster_error *error);

/* Raises the muster.Error for MUSTER_E_INVALID, with a formatted message. Returns NULL. */
PyObject *raise_invalid(const char *format, ...) PRINTF_LIKE(1);

/* lists.c */

/* Stores `item` at `index` of a new list, which takes over the reference. If `item` is NULL, it
 * frees the list and sets `*list` to NULL. */
void list_put(PyObject **list, size_t index, PyObject *item);

/* A new Python list of the numbers, or NULL with an exception set. */
PyObject *list_of_integers(const int64_t *numbers, size_t count);

/* constants.c: adds libworker's enums, file formats, version and limits to the module. Returns
 * false with an exception set. */
bool add_constants(PyObject *module);

/* encryption.c: adds the functions of public-key encryption to the module. Returns false with an
 * exception set. */
bool add_encryption_functions(PyObject *module);

/* process.c: adds the functions that act at exit or on the parent's death to the module.
 * Returns false with an exception set. */
bool add_process_functions(PyObject *module);

/* sigterm.c: adds the functions that put off SIGTERM. Returns false with an exception set. */
bool add_sigterm_functions(PyObject *module);

/* sigterm.c: between these two, a SIGTERM that Muster handles waits up to a second, so that it
 * leaves no hidden file behind. Call them without the GIL. */
void sigterm_hold(void);
void sigterm_release(void);

/* worker.c */

/* A call into libworker. The GIL is released from call_begin to call_end. */
struct call {
    struct worker *worker;
    PyThreadState *thread;
    struct muster_error error;
};

/* Releases the GIL for a call into libworker. Returns false, with an exception set and the GIL
 * still held, if the worker is closed or closing. */
bool call_begin(struct call *call, struct worker *worker);

/* Takes the GIL back after a call into libworker. Unless `status` is 0, raises the call's error and
 * returns false. */
bool call_end(struct call *call, int status);

/* Whether a waiting call should give up, because the worker is closing or a signal handler raised.
 * `context` is a struct worker. The caller must not hold the GIL. */
bool worker_is_interrupted(void *context);

#define CALL(call, worker, expression) (call_begin(call, worker) && call_end(call, expression))

/* Converts a Python list of metrics' (name, expression) pairs to a new array, which borrows the
 * strings and which the caller frees with PyMem_Free. On failure, returns NULL with an exception
 * set. */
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

/* Fills in the view of a TensorView, a torch tensor or a NumPy array, without running Python code.
 * Returns false, with no exception set, for anything else. The object must outlive the view, which
 * the caller passes to view_release. */
bool view_acquire(PyObject *object, struct view *view);

/* Releases the Python buffer that the view holds, if it holds one. */
void view_release(struct view *view);

/* torch_memory.c: whether the memory in an object's view holds the object's values. A torch
 * tensor's may not, and DLPack cannot say so: it may be negated lazily, or its storage freed,
 * shrunk or never allocated. Sets no exception. */
bool view_holds_values(PyObject *object, const struct view *view);

/* DatasetHandle.push, in push.c: pushes a batch of rows, given as a mapping or as keywords, by
 * Python's vectorcall convention. If any value needs converting, it hands the whole push to Python
 * code. */
PyObject *dataset_push(struct dataset *self, PyObject *const *arguments, Py_ssize_t count,
                       PyObject *names);

/* DatasetHandle.push_columns, in push.c: pushes columns that Python has already converted. */
PyObject *dataset_push_columns(struct dataset *self, PyObject *arguments);

/* result.c: makes a ResultHandle, which owns `handle`. Frees `handle` if that fails. */
PyObject *result_wrap(struct worker *worker, muster_result *handle);

/* save.c: writes all of a result's rows to an open file. `arguments` are those of
 * ResultHandle.write: the format's name, the file's descriptor, and its name for messages. */
PyObject *save_result(struct worker *worker, muster_result *result, PyObject *arguments);

/* stream.c: returns a capsule with an Arrow C stream of a result's rows, which keeps `worker`. */
PyObject *export_stream(struct worker *worker, muster_result *result);

/* batch.c: converts fetched rows to (row count, list of each column's buffers), with no copy. The
 * buffers own `batch`, which is freed at once on failure. */
PyObject *batch_to_python(struct muster_batch *batch);

#endif
