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
    size_t calls;         /* under way without the GIL */
    _Atomic bool closing; /* interrupts them */
    uint32_t raised;      /* a bit for each status that Python has been told of */
};

struct dataset {
    PyObject ob_base;
    struct worker *worker;
    muster_dataset *handle;
    PyObject *ids;       /* for pushes that bring none: None, an array, or a reason to go slowly */
    PyObject *spent_ids; /* takes the place of `ids` once they are used, unless it is None */
    long long rows_pushed;
    long long rows_with_own_id;
};

extern PyTypeObject worker_type, dataset_type, result_type, tensor_type, memory_type;

/* module.c */

/* Raises the muster.Error for a status, unless a signal handler has raised already. */
PyObject *raise_error(const struct muster_error *error);
PyObject *raise_invalid(const char *format, ...) PRINTF_LIKE(1);

/* Fills a place in a new list, or drops the list if `item` could not be made. */
void list_put(PyObject **list, size_t index, PyObject *item);
PyObject *list_of_integers(const int64_t *numbers, size_t count);

/* process.c: returns false with an exception set. */
bool add_process_functions(PyObject *module);

/* worker.c */

/* Brackets a call that may wait, during which the GIL is released. */
struct call {
    struct worker *worker;
    PyThreadState *thread;
    struct muster_error error;
};

/* Each returns false with an exception set. */
bool call_begin(struct call *call, struct worker *worker);
bool call_end(struct call *call, int status);

/* Whether a call, which does not hold the GIL, should give up. It takes a struct worker. */
bool worker_is_interrupted(void *context);

#define CALL(call, worker, expression) (call_begin(call, worker) && call_end(call, expression))

/* Reads a list of (name, expression). The strings are borrowed; the caller PyMem_Frees the array.
 */
struct muster_metric_spec *parse_metrics(PyObject *list);

/* tensor.c */

/* An array of numbers, wherever it came from. */
struct view {
    const void *data;
    uint32_t type;
    int ndim;
    int64_t shape[MUSTER_MAX_DIMS + 1];
    int64_t strides[MUSTER_MAX_DIMS + 1]; /* in bytes */
    int64_t steps[MUSTER_MAX_DIMS + 1];   /* room for a column's strides */
    bool contiguous;
    int device; /* the CUDA device, or -1 for the host */
    void *stream;
    Py_buffer buffer; /* held if its `obj` is set */
};

/* Views a Tensor, a torch tensor or a buffer without running Python code. Returns false, with no
 * exception set, for anything else. The object must outlive the view. */
bool view_acquire(PyObject *object, struct view *view);
void view_release(struct view *view);

/* push.c */
PyObject *dataset_push(struct dataset *self, PyObject *const *arguments, Py_ssize_t count,
                       PyObject *names);
PyObject *dataset_push_columns(struct dataset *self, PyObject *arguments);

/* result.c: takes over the handle. */
PyObject *result_wrap(struct worker *worker, muster_result *handle);

/* save.c */
PyObject *save_result(struct worker *worker, muster_result *result, PyObject *arguments);

/* batch.c: takes over the batch. */
PyObject *batch_to_python(struct muster_batch *batch);

#endif
