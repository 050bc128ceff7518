/* A batch of fetched rows, as pieces of memory that NumPy can wrap without a copy. */
#include "worker/python/native/native.h"

#include "common/columns/column.h"

struct memory {
    PyObject ob_base;
    PyObject *batch; /* a capsule */
    const void *bytes;
    size_t size;
};

/* Python's buffer protocol for a Memory object: exposes its piece of a fetched batch, with no
 * copy. */
static int memory_get_buffer(struct memory *self, Py_buffer *buffer, int flags)
{
    return PyBuffer_FillInfo(buffer, (PyObject *)self, (void *)self->bytes, (Py_ssize_t)self->size,
                             0, flags);
}

/* Frees a Memory object, and drops its reference to the fetched batch. */
static void memory_dealloc(struct memory *self)
{
    Py_DECREF(self->batch);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject memory_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "muster._native.Memory",
    .tp_basicsize = sizeof(struct memory),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)memory_dealloc,
    .tp_as_buffer = &(PyBufferProcs){(getbufferproc)memory_get_buffer},
};

/* A buffer object over `bytes`, which keeps the batch alive; or None if `bytes` is NULL. */
static PyObject *memory_or_none(PyObject *batch, const void *bytes, size_t size)
{
    if (!bytes)
        Py_RETURN_NONE;
    struct memory *memory = PyObject_New(struct memory, &memory_type);
    if (memory) {
        memory->batch = Py_NewRef(batch);
        memory->bytes = bytes;
        memory->size = size;
    }
    return (PyObject *)memory;
}

/* Returns a tuple of a fetched column's five buffers: data, row shapes, string offsets, and the
 * validity of rows and of elements. Each is None, or a buffer object that keeps the capsule `batch`
 * alive. On failure, returns NULL with an exception set. */
static PyObject *column_to_python(PyObject *batch, const struct muster_column *given, int64_t rows)
{
    struct column column = column_view(given);
    struct muster_error error;
    if (column_measure(&column, rows, &error) != 0)
        return raise_error(&error);
    bool ragged = given->flags & MUSTER_RAGGED;
    return Py_BuildValue(
        "NNNNN", memory_or_none(batch, given->data, column_data_size(&column)),
        memory_or_none(batch, ragged ? given->shape : NULL, (size_t)rows * given->ndim * 8),
        memory_or_none(batch, given->offsets, ((size_t)column.elements + 1) * 8),
        memory_or_none(batch, given->valid, (size_t)rows),
        memory_or_none(batch, given->element_valid, (size_t)column.elements));
}

/* A capsule's destructor: frees the muster_batch in it. */
static void free_batch(PyObject *capsule)
{
    muster_batch_free(PyCapsule_GetPointer(capsule, NULL));
}

PyObject *batch_to_python(struct muster_batch *batch)
{
    PyObject *capsule = PyCapsule_New(batch, NULL, free_batch);
    if (!capsule) {
        muster_batch_free(batch);
        return NULL;
    }
    PyObject *columns = PyList_New((Py_ssize_t)batch->column_count);
    for (size_t i = 0; columns && i < batch->column_count; i++)
        list_put(&columns, i, column_to_python(capsule, &batch->columns[i], batch->rows));
    PyObject *pair = Py_BuildValue("lN", batch->rows, columns);
    Py_DECREF(capsule);
    return pair;
}
