/* PushIds: what Python tells the fast path of `push` about the current batch. */
#include "worker/python/native/native.h"

#include <structmember.h>

static void push_ids_dealloc(struct push_ids *self)
{
    Py_XDECREF(self->array);
    Py_XDECREF(self->origin);
    Py_TYPE(self)->tp_free(self);
}

static PyMemberDef members[] = {
    {"array", T_OBJECT, offsetof(struct push_ids, array)},
    {"origin", T_OBJECT, offsetof(struct push_ids, origin)},
    {"fast_rows", T_LONGLONG, offsetof(struct push_ids, fast_rows)},
    {"needs_id", T_BOOL, offsetof(struct push_ids, needs_id)},
    {"single_use", T_BOOL, offsetof(struct push_ids, single_use)},
    {"used", T_BOOL, offsetof(struct push_ids, used)},
    {"has_ids", T_BOOL, offsetof(struct push_ids, has_ids), READONLY},
    {NULL},
};

PyTypeObject push_ids_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "muster._native.PushIds",
    .tp_basicsize = sizeof(struct push_ids),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = (destructor)push_ids_dealloc,
    .tp_members = members,
};
