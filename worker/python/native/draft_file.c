/* DraftFile: a file that takes another's place whole or not at all. */
#include "worker/python/native/native.h"

#include "worker/formats/draft.h"

struct draft_file {
    PyObject ob_base;
    struct draft draft;
};

/* DraftFile(path): makes the path's directory, and prepares to replace the file. */
static PyObject *draft_file_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    (void)keywords;
    PyObject *path;
    if (!PyArg_ParseTuple(arguments, "O&", PyUnicode_FSConverter, &path))
        return NULL;
    struct draft_file *self = (struct draft_file *)type->tp_alloc(type, 0);
    if (self) {
        self->draft = (struct draft)DRAFT_INIT;
        struct muster_error error;
        PyThreadState *thread = PyEval_SaveThread();
        int status = draft_locate(&self->draft, PyBytes_AS_STRING(path), &error);
        PyEval_RestoreThread(thread);
        if (status != 0) {
            raise_error(&error);
            Py_CLEAR(self);
        }
    }
    Py_DECREF(path);
    return (PyObject *)self;
}

/* DraftFile.check: raises unless the file could be written and renamed. */
static PyObject *draft_file_check(struct draft_file *self, PyObject *unused)
{
    (void)unused;
    struct muster_error error;
    PyThreadState *thread = PyEval_SaveThread();
    sigterm_hold();
    int status = draft_check(&self->draft, &error);
    sigterm_release();
    PyEval_RestoreThread(thread);
    return status == 0 ? Py_NewRef(Py_None) : raise_error(&error);
}

/* DraftFile.restrict: narrows the draft's permissions to those of the file of that name in its
 * directory, or for None makes it private. */
static PyObject *draft_file_restrict(struct draft_file *self, PyObject *name)
{
    if (name == Py_None) {
        self->draft.permissions.kind = PERMISSIONS_PRIVATE;
        Py_RETURN_NONE;
    }
    const char *bytes = PyBytes_AsString(name);
    if (!bytes)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    permissions_narrow_to(&self->draft.permissions, self->draft.parent, bytes);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

/* DraftFile.create: creates the draft, and returns its descriptor and whether it can seek. */
static PyObject *draft_file_create(struct draft_file *self, PyObject *unused)
{
    (void)unused;
    struct muster_error error;
    PyThreadState *thread = PyEval_SaveThread();
    int status = draft_create_file(&self->draft, &error);
    PyEval_RestoreThread(thread);
    if (status != 0)
        return raise_error(&error);
    return Py_BuildValue("iN", self->draft.file, PyBool_FromLong(self->draft.can_seek));
}

/* DraftFile.sync: syncs the file. */
static PyObject *draft_file_sync(struct draft_file *self, PyObject *unused)
{
    (void)unused;
    struct muster_error error;
    PyThreadState *thread = PyEval_SaveThread();
    int status = draft_sync_file(&self->draft, &error);
    PyEval_RestoreThread(thread);
    return status == 0 ? Py_NewRef(Py_None) : raise_error(&error);
}

/* DraftFile.publish: gives the synced file its final name. */
static PyObject *draft_file_publish(struct draft_file *self, PyObject *arguments)
{
    const char *old_name;
    if (!PyArg_ParseTuple(arguments, "y", &old_name))
        return NULL;
    struct muster_error error;
    PyThreadState *thread = PyEval_SaveThread();
    sigterm_hold();
    int status = draft_publish_file(&self->draft, *old_name ? old_name : NULL, &error);
    sigterm_release();
    PyEval_RestoreThread(thread);
    return status == 0 ? Py_NewRef(Py_None) : raise_error(&error);
}

/* DraftFile.close: closes the file, and removes it unless it was published or kept. */
static PyObject *draft_file_close(struct draft_file *self, PyObject *unused)
{
    (void)unused;
    draft_close(&self->draft);
    Py_RETURN_NONE;
}

/* Frees a DraftFile, and removes its file unless that was published or kept. */
static void draft_file_dealloc(struct draft_file *self)
{
    draft_close(&self->draft);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"check", AS_METHOD(draft_file_check), METH_NOARGS},
    {"restrict", AS_METHOD(draft_file_restrict), METH_O},
    {"create", AS_METHOD(draft_file_create), METH_NOARGS},
    {"sync", AS_METHOD(draft_file_sync), METH_NOARGS},
    {"publish", AS_METHOD(draft_file_publish), METH_VARARGS},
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
