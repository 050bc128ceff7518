/* WorkerHandle: one connection to an aggregator, and how calls on it release the GIL. */
#include "worker/python/native/native.h"

/* How long `close` waits for other threads' calls, which check `closing` ten times a second. */
enum { INTERRUPT_TIMEOUT_MS = 5000 };

bool call_begin(struct call *call, struct worker *worker)
{
    if (!worker || !worker->handle || worker->closing) {
        raise_error(&(struct muster_error){MUSTER_E_DISCONNECTED, "this worker has been closed"});
        return false;
    }
    worker->active_calls++;
    call->worker = worker;
    call->thread = PyEval_SaveThread();
    return true;
}

bool call_end(struct call *call, int status)
{
    PyEval_RestoreThread(call->thread);
    call->worker->active_calls--;
    if (status == 0)
        return true;
    call->worker->raised_statuses |= 1U << -status % 32;
    raise_error(&call->error);
    return false;
}

/* Python runs signal handlers on its main thread alone. One that raises leaves its exception set.
 */
bool worker_is_interrupted(void *context)
{
    const struct worker *self = context;
    if (self->closing || PyThread_get_thread_ident() != self->main_thread)
        return self->closing;
    PyGILState_STATE gil = PyGILState_Ensure();
    bool raised = PyErr_CheckSignals() != 0;
    PyGILState_Release(gil);
    return raised;
}

/* WorkerHandle(...): connects to the aggregator and logs in, with the GIL released. */
static PyObject *worker_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {
        "main_thread",        "address", "token",     "rank", "world_size", "reader",
        "connect_timeout_ms", "launch",  "launch_id", NULL};
    struct muster_options options = {.struct_size = sizeof options,
                                     .interrupted = worker_is_interrupted};
    unsigned long main_thread;
    int reader = 0;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "k|zziiplzz", names, &main_thread,
                                     &options.address, &options.token, &options.rank,
                                     &options.world_size, &reader, &options.connect_timeout_ms,
                                     &options.launch, &options.launch_id))
        return NULL;
    struct worker *self = (struct worker *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->main_thread = main_thread;
    options.reader = reader;
    options.context = self;

    struct call call = {self, PyEval_SaveThread()};
    self->active_calls++;
    if (!call_end(&call, muster_connect(&options, &self->handle, &call.error)))
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* Interrupts the calls into libworker that other threads are making on this worker, which is about
 * to be closed, and waits a few seconds for them with the GIL released. Returns whether all
 * ended. */
static bool interrupt_active_calls(struct worker *self)
{
    self->closing = true;
    for (int64_t deadline = clock_ms() + INTERRUPT_TIMEOUT_MS;
         self->active_calls && clock_ms() < deadline;) {
        PyThreadState *thread = PyEval_SaveThread();
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        PyEval_RestoreThread(thread);
    }
    self->closing = false;
    return self->active_calls == 0;
}

/* WorkerHandle.close: interrupts other threads' calls, waits up to a timeout for the pushes to be
 * stored, and disconnects. A kind of failure that an earlier call has raised, other than a timeout,
 * is not raised again. */
static PyObject *worker_close(struct worker *self, PyObject *arguments)
{
    int64_t timeout_ms;
    if (!PyArg_ParseTuple(arguments, "l", &timeout_ms))
        return NULL;
    if (!interrupt_active_calls(self))
        return raise_invalid("cannot close the worker while another thread is using it");
    if (self->host)
        Py_RETURN_NONE;
    muster_worker *handle = self->handle;
    self->handle = NULL;
    struct muster_error error;
    PyThreadState *thread = PyEval_SaveThread();
    int status = muster_close(handle, timeout_ms, &error);
    PyEval_RestoreThread(thread);
    bool already_raised = status != MUSTER_E_TIMEOUT && self->raised_statuses & 1U << -status % 32;
    if (status != 0 && (!already_raised || PyErr_Occurred()))
        return raise_error(&error);
    Py_RETURN_NONE;
}

/* WorkerHandle.stay_connected: has `close` only interrupt other threads' calls. The connection, and
 * a reference to `host`, then last until no dataset or result refers to the worker. */
static PyObject *worker_stay_connected(struct worker *self, PyObject *host)
{
    Py_XSETREF(self->host, Py_NewRef(host));
    Py_RETURN_NONE;
}

/* Frees a WorkerHandle, closing its connection without waiting if that is still open. */
static void worker_dealloc(struct worker *self)
{
    self->closing = true;
    muster_close(self->handle, 0, NULL);
    Py_XDECREF(self->host);
    Py_TYPE(self)->tp_free(self);
}

/* WorkerHandle.stats: returns the worker's muster_stats as a dict. */
static PyObject *worker_stats(struct worker *self, PyObject *unused)
{
    (void)unused;
    struct call call;
    struct muster_stats stats = {.struct_size = sizeof stats};
    if (!CALL(&call, self, muster_stats(self->handle, &stats, &call.error)))
        return NULL;
#define STAT(name) #name, stats.name
    return Py_BuildValue(
        "{ss si si ss ss sk sk sk sk sk sk sk sk ss ss sk ss ss ss ss sk}", STAT(job), STAT(rank),
        STAT(world_size), STAT(transport), STAT(transport_notes), STAT(ring_size), STAT(pushes),
        STAT(rows), STAT(bytes), STAT(unacknowledged_bytes), STAT(stalls), STAT(stalled_ms),
        STAT(reconnects), STAT(gpu_path), STAT(gpu_notes), STAT(gpu_ring_size),
        STAT(transport_warning), STAT(nic), STAT(gid), STAT(aggregator_nic), STAT(failovers));
}

struct muster_metric_spec *parse_metrics(PyObject *list)
{
    struct muster_metric_spec *specs = PyMem_Calloc((size_t)PyList_GET_SIZE(list), sizeof *specs);
    if (!specs)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; specs && i < PyList_GET_SIZE(list); i++) {
        if (!PyArg_ParseTuple(PyList_GET_ITEM(list, i), "ss", &specs[i].name,
                              &specs[i].expression)) {
            PyMem_Free(specs);
            return NULL;
        }
    }
    return specs;
}

static PyMethodDef methods[] = {
    {"close", AS_METHOD(worker_close), METH_VARARGS},
    {"stay_connected", AS_METHOD(worker_stay_connected), METH_O},
    {"stats", AS_METHOD(worker_stats), METH_NOARGS},
    {NULL},
};

PyTypeObject worker_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "muster._native.WorkerHandle",
    .tp_basicsize = sizeof(struct worker),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = worker_new,
    .tp_dealloc = (destructor)worker_dealloc,
    .tp_methods = methods,
};
