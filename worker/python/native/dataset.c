/* DatasetHandle: a muster_dataset, which muster.Dataset holds. */
#include "worker/python/native/native.h"

#include <structmember.h>

#include "common/base/limits.h"

/* Makes a DatasetHandle, which owns `handle`. Frees `handle` if that fails. */
static PyObject *dataset_wrap(struct worker *worker, muster_dataset *handle)
{
    struct dataset *self = (struct dataset *)dataset_type.tp_alloc(&dataset_type, 0);
    if (!self) {
        muster_dataset_free(handle);
        return NULL;
    }
    self->worker = (struct worker *)Py_NewRef(worker);
    self->handle = handle;
    const struct muster_dataset_info *info = muster_dataset_info(handle);
    self->step = info->step;
    self->generation = info->generation;
    self->opened_first = info->leads;
    self->inherits_promises = info->inherits_promises;
    self->ids = (struct push_ids *)PyType_GenericNew(&push_ids_type, NULL, NULL);
    if (self->ids)
        self->ids->fast_rows = -1;
    else
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* The type's tp_traverse: visits the Python function that converts a DatasetHandle's pushes, which
 * may lead, through a user's loader, back to the handle. */
static int dataset_traverse(struct dataset *self, visitproc visit, void *arg)
{
    Py_VISIT(self->slow_push);
    return 0;
}

/* The type's tp_clear: drops a DatasetHandle's reference to the Python function that converts
 * pushes, for the garbage collector to break a cycle. */
static int dataset_clear(struct dataset *self)
{
    Py_CLEAR(self->slow_push);
    return 0;
}

/* Frees a DatasetHandle, and its muster_dataset unless closing the worker already has. */
static void dataset_dealloc(struct dataset *self)
{
    PyObject_GC_UnTrack(self);
    if (self->worker->handle)
        muster_dataset_free(self->handle);
    Py_DECREF(self->worker);
    Py_XDECREF(self->ids);
    Py_XDECREF(self->slow_push);
    Py_TYPE(self)->tp_free(self);
}

/* Sets the key columns in muster_open's options from a tuple of names, or None for no key. `names`
 * is the storage for the array, and borrows the tuple's text. On failure, returns false with an
 * exception set. */
static bool parse_key(PyObject *key, const char **names, struct muster_open_options *options)
{
    options->no_key = key == Py_None;
    options->key_count = options->no_key ? 0 : (size_t)PyTuple_Size(key);
    options->key = options->key_count ? names : NULL;
    for (size_t i = 0; !PyErr_Occurred() && i < MIN(options->key_count, MAX_KEY_COLUMNS); i++)
        PyArg_Parse(PyTuple_GET_ITEM(key, i), "s", &names[i]);
    return !PyErr_Occurred();
}

/* DatasetHandle.open: joins a dataset as one of its ranks, and returns a new handle. */
static PyObject *dataset_open(PyObject *unused, PyObject *arguments, PyObject *keywords)
{
    (void)unused;
    struct worker *worker;
    static char *names[] = {"worker", "name",  "metrics",     "key",
                            "step",   "ranks", "on_conflict", "join_timeout_ms",
                            "resume", "mask",  NULL};
    struct muster_open_options options = {.struct_size = sizeof options};
    const char *name;
    PyObject *metrics;
    PyObject *key;
    const char *key_names[MAX_KEY_COLUMNS];
    int resume = 0;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O!sO!OliIl|pz", names, &worker_type,
                                     &worker, &name, &PyList_Type, &metrics, &key, &options.step,
                                     &options.ranks, &options.on_conflict, &options.join_timeout_ms,
                                     &resume, &options.mask) ||
        !parse_key(key, key_names, &options))
        return NULL;
    options.resume = resume;
    options.has_step = options.step >= 0;
    options.step = MAX(options.step, 0);
    struct muster_metric_spec *specs = parse_metrics(metrics);
    options.metrics = specs;
    options.metric_count = (size_t)PyList_GET_SIZE(metrics);
    muster_dataset *handle = NULL;
    struct call call;
    bool opened = specs && CALL(&call, worker,
                                muster_open(worker->handle, name, &options, &handle, &call.error));
    PyMem_Free(specs);
    return opened ? dataset_wrap(worker, handle) : NULL;
}

/* DatasetHandle.attach: finds a dataset by name, step and generation, and returns a new handle for
 * reading it. */
static PyObject *dataset_attach(PyObject *unused, PyObject *arguments)
{
    (void)unused;
    struct worker *worker;
    const char *name;
    int64_t step;
    int64_t generation;
    muster_dataset *handle = NULL;
    struct call call;
    if (!PyArg_ParseTuple(arguments, "O!sll", &worker_type, &worker, &name, &step, &generation) ||
        !CALL(&call, worker,
              muster_attach(worker->handle, name, step, generation, &handle, &call.error)))
        return NULL;
    return dataset_wrap(worker, handle);
}

/* Returns a new reference to None if `succeeded`, and otherwise NULL, for an exception that is
 * already set. */
static PyObject *none_if(bool succeeded)
{
    return succeeded ? Py_NewRef(Py_None) : NULL;
}

/* DatasetHandle.expect: sets how many rows the whole dataset is expected to have. */
static PyObject *dataset_expect(struct dataset *self, PyObject *argument)
{
    int64_t rows;
    struct call call;
    return none_if(PyArg_Parse(argument, "l", &rows) &&
                   CALL(&call, self->worker, muster_expect(self->handle, rows, &call.error)));
}

/* DatasetHandle.expect_samples: sends the aggregator a digest of the list of samples that the ranks
 * divide among them, for it to check that all ranks have the same list. */
static PyObject *dataset_expect_samples(struct dataset *self, PyObject *argument)
{
    const char *digest;
    struct call call;
    return none_if(
        PyArg_Parse(argument, "s", &digest) &&
        CALL(&call, self->worker, muster_expect_samples(self->handle, digest, &call.error)));
}

/* DatasetHandle.promise: says that this rank will compute and publish the metric of that name. */
static PyObject *dataset_promise(struct dataset *self, PyObject *argument)
{
    const char *name;
    struct call call;
    return none_if(PyArg_Parse(argument, "s", &name) &&
                   CALL(&call, self->worker, muster_promise(self->handle, name, &call.error)));
}

/* DatasetHandle.flush: waits, up to a timeout in milliseconds, until the aggregator has stored this
 * dataset's pushes. */
static PyObject *dataset_flush(struct dataset *self, PyObject *argument)
{
    int64_t timeout_ms;
    struct call call;
    return none_if(PyArg_Parse(argument, "l", &timeout_ms) &&
                   CALL(&call, self->worker, muster_flush(self->handle, timeout_ms, &call.error)));
}

/* DatasetHandle.finish: says that this rank has no more rows, without waiting. */
static PyObject *dataset_finish(struct dataset *self, PyObject *unused)
{
    (void)unused;
    struct call call;
    return none_if(CALL(&call, self->worker, muster_finish(self->handle, &call.error)));
}

/* DatasetHandle.abort: ends this rank's part of the dataset as failed, for the reason given. */
static PyObject *dataset_abort(struct dataset *self, PyObject *argument)
{
    const char *reason;
    struct call call;
    return none_if(PyArg_Parse(argument, "y", &reason) &&
                   CALL(&call, self->worker, muster_abort(self->handle, reason, &call.error)));
}

/* DatasetHandle.wait: waits for every rank to finish and for the metrics, and returns a
 * ResultHandle. `partial` accepts an incomplete result; `unpublished` does not wait for the metrics
 * that ranks compute themselves. */
static PyObject *dataset_wait(struct dataset *self, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"timeout_ms", "partial", "unpublished", NULL};
    int64_t timeout_ms;
    int partial = 0;
    int unpublished = 0;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "l|pp", names, &timeout_ms, &partial,
                                     &unpublished))
        return NULL;
    uint32_t flags = (partial ? MUSTER_PARTIAL : 0) | (unpublished ? MUSTER_UNPUBLISHED : 0);
    muster_result *result = NULL;
    struct call call;
    if (!CALL(&call, self->worker,
              muster_wait(self->handle, timeout_ms, flags, &result, &call.error)))
        return NULL;
    return result_wrap(self->worker, result);
}

/* DatasetHandle.progress: returns the counts of rows, absent ranks and open ranks. Takes a timeout
 * in milliseconds. */
static PyObject *dataset_progress(struct dataset *self, PyObject *argument)
{
    int64_t timeout_ms;
    struct muster_progress progress;
    struct call call;
    if (!PyArg_Parse(argument, "l", &timeout_ms) ||
        !CALL(&call, self->worker,
              muster_progress(self->handle, timeout_ms, &progress, &call.error)))
        return NULL;
    return Py_BuildValue("lII", progress.rows, progress.absent_ranks, progress.open_ranks);
}

/* DatasetHandle.resumed_rows: returns a ResultHandle of the rows that were carried over from an
 * earlier run, by opening with resume=True. Takes a timeout in milliseconds. */
static PyObject *dataset_resumed_rows(struct dataset *self, PyObject *argument)
{
    int64_t timeout_ms;
    muster_result *result = NULL;
    struct call call;
    if (!PyArg_Parse(argument, "l", &timeout_ms) ||
        !CALL(&call, self->worker, muster_kept(self->handle, timeout_ms, &result, &call.error)))
        return NULL;
    return result_wrap(self->worker, result);
}

/* DatasetHandle.claim_partial: waits for a turn to write a failed dataset's rows, and returns a
 * ResultHandle of them. Takes an enum muster_claim and a timeout in milliseconds. */
static PyObject *dataset_claim_partial(struct dataset *self, PyObject *arguments)
{
    uint32_t claim;
    int64_t timeout_ms;
    muster_result *result = NULL;
    struct call call;
    if (!PyArg_ParseTuple(arguments, "Il", &claim, &timeout_ms) ||
        !CALL(&call, self->worker,
              muster_claim_partial(self->handle, claim, timeout_ms, &result, &call.error)))
        return NULL;
    return result_wrap(self->worker, result);
}

/* DatasetHandle.note_partial: returns the note that says where a failed dataset's rows are. Takes a
 * timeout in milliseconds and, to end a claim first, its ResultHandle and a new note or None. */
static PyObject *dataset_note_partial(struct dataset *self, PyObject *arguments)
{
    int64_t timeout_ms;
    struct result *claimed = NULL;
    const char *note = NULL;
    char latest[MUSTER_NOTE_SIZE];
    struct call call;
    if (!PyArg_ParseTuple(arguments, "l|O!z", &timeout_ms, &result_type, &claimed, &note) ||
        !CALL(&call, self->worker,
              muster_note_partial(self->handle, claimed ? claimed->handle : NULL, note, timeout_ms,
                                  latest, &call.error)))
        return NULL;
    return PyUnicode_DecodeUTF8(latest, (Py_ssize_t)strlen(latest), "backslashreplace");
}

static PyMethodDef methods[] = {
    {"push", AS_METHOD(dataset_push), METH_FASTCALL | METH_KEYWORDS,
     "push($self, columns=None, /, **named)\n--\n\n"
     "Adds a batch of rows, given as a mapping or as keywords.\n\n"
     "Each value holds one entry for each row: a tensor, an array, a list, or a dict of those.\n"
     "Numbers, strings and 0-d tensors repeat for every row. Everything is copied, so it may be\n"
     "reused. It waits only if the aggregator has fallen so far behind that this rank's send\n"
     "buffer is full. A push that fails leaves nothing behind."},
    {"open", AS_METHOD(dataset_open), METH_STATIC | METH_VARARGS | METH_KEYWORDS},
    {"attach", dataset_attach, METH_STATIC | METH_VARARGS},
    {"push_columns", AS_METHOD(dataset_push_columns), METH_VARARGS},
    {"expect", AS_METHOD(dataset_expect), METH_O},
    {"expect_samples", AS_METHOD(dataset_expect_samples), METH_O},
    {"promise", AS_METHOD(dataset_promise), METH_O},
    {"flush", AS_METHOD(dataset_flush), METH_O},
    {"finish", AS_METHOD(dataset_finish), METH_NOARGS},
    {"abort", AS_METHOD(dataset_abort), METH_O},
    {"progress", AS_METHOD(dataset_progress), METH_O},
    {"resumed_rows", AS_METHOD(dataset_resumed_rows), METH_O},
    {"claim_partial", AS_METHOD(dataset_claim_partial), METH_VARARGS},
    {"note_partial", AS_METHOD(dataset_note_partial), METH_VARARGS},
    {"wait", AS_METHOD(dataset_wait), METH_VARARGS | METH_KEYWORDS},
    {NULL},
};

static PyMemberDef members[] = {
    {"step", T_LONGLONG, offsetof(struct dataset, step), READONLY},
    {"generation", T_LONGLONG, offsetof(struct dataset, generation), READONLY},
    {"opened_first", T_BOOL, offsetof(struct dataset, opened_first), READONLY},
    {"inherits_promises", T_BOOL, offsetof(struct dataset, inherits_promises), READONLY},
    {"ids", T_OBJECT_EX, offsetof(struct dataset, ids), READONLY},
    {"slow_push", T_OBJECT_EX, offsetof(struct dataset, slow_push)},
    {"rows_pushed", T_LONGLONG, offsetof(struct dataset, rows_pushed), READONLY},
    {"rows_with_own_id", T_LONGLONG, offsetof(struct dataset, rows_with_own_id), READONLY},
    {"empty_pushes", T_LONGLONG, offsetof(struct dataset, empty_pushes), READONLY},
    {NULL},
};

PyTypeObject dataset_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "muster._native.DatasetHandle",
    .tp_basicsize = sizeof(struct dataset),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_traverse = (traverseproc)dataset_traverse,
    .tp_clear = (inquiry)dataset_clear,
    .tp_dealloc = (destructor)dataset_dealloc,
    .tp_methods = methods,
    .tp_members = members,
};
