/* DraftFile: a file that takes another's place whole or not at all. Its errors are OSErrors. */
#include "worker/python/native/native.h"

#include <unistd.h>

#include "worker/formats/draft.h"

struct draft_file {
    PyObject ob_base;
    struct draft draft;
    int descriptor; /* -1 once closed */
};

/* DraftFile(path): creates a hidden file that will replace `path` once it is published. */
static PyObject *draft_file_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    (void)keywords;
    PyObject *path;
    if (!PyArg_ParseTuple(arguments, "O&", PyUnicode_FSConverter, &path))
        return NULL;
    struct draft_file *self = (struct draft_file *)type->tp_alloc(type, 0);
    if (self) {
        self->draft.parent = -1;
        PyThreadState *thread = PyEval_SaveThread();
        bool located = draft_locate(&self->draft, PyBytes_AS_STRING(path)) == 0;
        self->descriptor = located ? draft_create_file(&self->draft) : -1;
        PyEval_RestoreThread(thread); /* which preserves errno */
    }
    if (self && self->descriptor < 0) {
        PyErr_SetFromErrno(PyExc_OSError);
        Py_CLEAR(self);
    }
    Py_DECREF(path);
    return (PyObject *)self;
}

/* DraftFile.fileno: the descriptor to write to, or -1 once closed. */
static PyObject *draft_file_fileno(struct draft_file *self, PyObject *unused)
{
    (void)unused;
    return PyLong_FromLong(self->descriptor);
}

/* DraftFile.publish: syncs the file, and gives it its final name, replacing what was there. */
static PyObject *draft_file_publish(struct draft_file *self, PyObject *unused)
{
    (void)unused;
    PyThreadState *thread = PyEval_SaveThread();
    bool published =
        fsync(self->descriptor) == 0 && draft_publish_file(&self->draft, self->descriptor) == 0;
    PyEval_RestoreThread(thread);
    return published ? Py_NewRef(Py_None) : PyErr_SetFromErrno(PyExc_OSError);
}

/* Closes the file, and removes it unless it was published. It may be called again. */
static void close_and_remove_draft(struct draft_file *self)
{
    if (self->descriptor >= 0)
        close(self->descriptor);
    draft_remove_file(&self->draft);
    if (self->draft.parent >= 0)
        close(self->draft.parent);
    self->descriptor = self->draft.parent = -1;
}

/* DraftFile.close: closes the file, and removes it unless it was published. */
static PyObject *draft_file_close(struct draft_file *self, PyObject *unused)
{
    (void)unused;
    close_and_remove_draft(self);
    Py_RETURN_NONE;
}

/* Frees a DraftFile, and removes its file unless that was published. */
static void draft_file_dealloc(struct draft_file *self)
{
    close_and_remove_draft(self);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"fileno", AS_METHOD(draft_file_fileno), METH_NOARGS},
    {"publish", AS_METHOD(draft_file_publish), METH_NOARGS},
    {"close", AS_METHOD(draft_file_close), METH_NOARGS},
    {NULL},
};

PyTypeObject draft_file_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "muster._native.DraftFile",
    .tp_basicsize = sizeof(struct draft_file),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = draft_file_new,
    .tp_dealloc = (destructor)draft_file_dealloc,
    .tp_methods = methods,
};
