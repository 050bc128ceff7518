/* A result's rows as an Arrow C stream, which keeps its WorkerHandle from being freed. */
#include "worker/python/native/native.h"

#define STREAM_CAPSULE "arrow_array_stream"

/* The private data of an exported stream. */
struct held_stream {
    struct ArrowArrayStream fetched; /* libworker's, which the callbacks pass their calls to */
    PyObject *worker;
};

/* The stream of libworker's that is behind an exported one. */
static struct ArrowArrayStream *fetched_of(const struct ArrowArrayStream *stream)
{
    return &((struct held_stream *)stream->private_data)->fetched;
}

static int get_schema(struct ArrowArrayStream *stream, struct ArrowSchema *out)
{
    return fetched_of(stream)->get_schema(fetched_of(stream), out);
}

static int get_next(struct ArrowArrayStream *stream, struct ArrowArray *out)
{
    return fetched_of(stream)->get_next(fetched_of(stream), out);
}

static const char *get_last_error(struct ArrowArrayStream *stream)
{
    return fetched_of(stream)->get_last_error(fetched_of(stream));
}

/* Drops a reference to a Python object. Needs the GIL. */
static int drop_reference(void *object)
{
    Py_DECREF((PyObject *)object);
    return 0;
}

/* Releases an exported stream, on any thread. One that lacks the GIL could deadlock if it waited,
 * so it leaves the worker's reference to the main thread or, if that queue is full, to the exit. */
static void release(struct ArrowArrayStream *stream)
{
    struct held_stream *held = stream->private_data;
    held->fetched.release(&held->fetched);
    if (Py_IsInitialized() && PyGILState_Check())
        drop_reference(held->worker);
    else if (Py_IsInitialized())
        Py_AddPendingCall(drop_reference, held->worker);
    free(held);
    stream->release = NULL;
}

/* A capsule's destructor: releases and frees the Arrow stream in it. */
static void free_stream(PyObject *capsule)
{
    struct ArrowArrayStream *stream = PyCapsule_GetPointer(capsule, STREAM_CAPSULE);
    if (stream->release) /* unless a consumer has moved it out */
        stream->release(stream);
    free(stream);
}

PyObject *export_stream(struct worker *worker, muster_result *result)
{
    struct held_stream *held = malloc(sizeof *held);
    struct ArrowArrayStream *stream = calloc(1, sizeof *stream);
    PyObject *capsule = held && stream ? PyCapsule_New(stream, STREAM_CAPSULE, free_stream) : NULL;
    if (!capsule) {
        free(stream);
        free(held);
        return PyErr_NoMemory();
    }
    struct call call;
    if (!CALL(&call, worker, muster_fetch(result, &held->fetched, &call.error))) {
        Py_DECREF(capsule);
        free(held);
        return NULL;
    }
    held->worker = Py_NewRef(worker);
    *stream = (struct ArrowArrayStream){get_schema, get_next, get_last_error, release, held};
    return capsule;
}
