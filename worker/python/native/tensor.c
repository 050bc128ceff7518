/* TensorView: the numbers in another library's array, found by DLPack or the buffer protocol. */
#include "worker/python/native/native.h"

#include "common/columns/column.h"
#include "worker/python/native/dlpack.h"

/* CUDA's legacy default stream, as both DLPack and the driver write it. */
enum { LEGACY_STREAM = 1 };

struct tensor {
    PyObject ob_base;
    struct view view;
    PyObject *owner; /* the object viewed, or its capsule, which frees the tensor when it goes */
};

/* The column type for a DLPack type code and a size in bytes, or MUSTER_NULL if there is none. */
static uint32_t column_type_of(unsigned code, size_t size)
{
    static const uint8_t types[][4] = {
        [DL_INT] = {MUSTER_I8, MUSTER_I16, MUSTER_I32, MUSTER_I64},
        [DL_UINT] = {MUSTER_U8, MUSTER_U16, MUSTER_U32, MUSTER_U64},
        [DL_FLOAT] = {MUSTER_NULL, MUSTER_F16, MUSTER_F32, MUSTER_F64},
        [DL_BFLOAT] = {MUSTER_NULL, MUSTER_BF16},
        [DL_BOOL] = {MUSTER_BOOL},
    };
    bool known = code < COUNT_OF(types) && size && size <= 8 && size == floor_power_of_two(size);
    return known ? types[code][__builtin_ctzl(size)] : MUSTER_NULL;
}

/* Sets the view's shape and strides, and whether it is contiguous. `strides` counts in units of
 * `unit` bytes, or is NULL for row-major order. Returns false if the view's element type is
 * unsupported, or it has too many axes. */
static bool set_layout(struct view *view, int ndim, const int64_t *shape, const int64_t *strides,
                       int64_t unit)
{
    if (view->type == MUSTER_NULL || ndim > MUSTER_MAX_DIMS + 1)
        return false;
    view->ndim = ndim;
    view->contiguous = true;
    int64_t dense = (int64_t)type_size(view->type);
    for (int axis = ndim - 1; axis >= 0; axis--) {
        view->shape[axis] = shape[axis];
        view->strides[axis] = strides ? strides[axis] * unit : dense;
        view->contiguous &= shape[axis] == 1 || view->strides[axis] == dense;
        dense *= shape[axis];
    }
    view->contiguous |= dense == 0;
    return true;
}

/* Fills in the view from a DLPack tensor. Returns false if Muster cannot carry its device, type or
 * count of axes. */
static bool view_dlpack(const struct dl_tensor *tensor, struct view *view)
{
    bool host = tensor->device_type == DL_CPU || tensor->device_type == DL_CUDA_HOST;
    if (!host && tensor->device_type != DL_CUDA && tensor->device_type != DL_CUDA_MANAGED)
        return false;
    view->data = tensor->data ? (const uint8_t *)tensor->data + tensor->byte_offset : NULL;
    view->device = host ? -1 : tensor->device_id;
    bool whole_bytes = tensor->lanes == 1 && tensor->bits % 8 == 0;
    view->type = whole_bytes ? column_type_of(tensor->code, tensor->bits / 8) : MUSTER_NULL;
    return set_layout(view, tensor->ndim, tensor->shape, tensor->strides, tensor->bits / 8);
}

/* A type's DLPack C exchange functions, or NULL. Inherited ones are ignored, since a subclass may
 * keep its numbers elsewhere. The last type found is cached, with a reference to it. */
static const struct dl_exchange_api *exchange_api_of(PyTypeObject *type)
{
    static PyTypeObject *last_type;
    static const struct dl_exchange_api *last_api;
    if (type == last_type)
        return last_api;
    if (!PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE))
        return NULL;
    PyObject *capsule = PyDict_GetItemString(type->tp_dict, "__dlpack_c_exchange_api__");
    if (!capsule || !PyCapsule_IsValid(capsule, "dlpack_exchange_api"))
        return NULL;
    const struct dl_exchange_api *api = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    while (api && api->major != DLPACK_MAJOR)
        api = api->older;
    if (!api || !api->borrow_tensor)
        return NULL;
    Py_XSETREF(last_type, (PyTypeObject *)Py_NewRef(type));
    last_api = api;
    return api;
}

/* Fills in the view of an object, with its current CUDA stream if it is on a GPU, through its
 * type's DLPack C exchange functions. Returns whether that worked. */
static bool view_by_exchange(PyObject *object, const struct dl_exchange_api *api, struct view *view)
{
    struct dl_tensor tensor;
    return api->borrow_tensor(object, &tensor) == 0 && view_dlpack(&tensor, view) &&
           (view->device < 0 ||
            api->current_stream(tensor.device_type, tensor.device_id, &view->stream) == 0);
}

/* Fills in the view of an object through Python's buffer protocol, and returns whether that worked.
 * The caller calls view_release either way. */
static bool view_by_buffer(PyObject *object, struct view *view)
{
    Py_buffer *buffer = &view->buffer;
    if (PyObject_GetBuffer(object, buffer, PyBUF_RECORDS_RO) != 0)
        return false;
    const char *format = buffer->format + strspn(buffer->format, "@=<");
    static const char *const letters[] = {
        [DL_INT] = "bhilq", [DL_UINT] = "BHILQ", [DL_FLOAT] = "efd", [DL_BOOL] = "?"};
    view->type = MUSTER_NULL;
    for (unsigned code = 0; format[0] && !format[1] && code < COUNT_OF(letters); code++)
        if (letters[code] && strchr(letters[code], format[0]))
            view->type = column_type_of(code, (size_t)buffer->itemsize);
    view->data = buffer->buf;
    view->device = -1;
    return set_layout(view, buffer->ndim, buffer->shape, buffer->strides, 1);
}

bool view_acquire(PyObject *object, struct view *view)
{
    PyTypeObject *type = Py_TYPE(object);
    if (type == &tensor_type)
        *view = ((struct tensor *)object)->view;
    view->buffer.obj = NULL;
    if (type == &tensor_type)
        return true;
    view->stream = NULL;
    const struct dl_exchange_api *api = exchange_api_of(type);
    /* NumPy's own arrays only: bytes are one value, and a masked array is more than its buffer. */
    bool viewed = api ? view_by_exchange(object, api, view)
                      : strcmp(type->tp_name, "numpy.ndarray") == 0 && view_by_buffer(object, view);
    if (!viewed) {
        PyErr_Clear();
        view_release(view);
    }
    return viewed;
}

void view_release(struct view *view)
{
    if (view->buffer.obj)
        PyBuffer_Release(&view->buffer);
}

/* Calls the object's __dlpack__, and returns its capsule, or NULL with an exception set. That makes
 * `stream`, if given, wait until the tensor is ready. */
static PyObject *export_capsule(PyObject *object, void *stream)
{
    PyObject *method = PyObject_GetAttrString(object, "__dlpack__");
    PyObject *none = PyTuple_New(0);
    PyObject *keywords =
        stream ? Py_BuildValue("{sN}", "stream", PyLong_FromVoidPtr(stream)) : PyDict_New();
    PyObject *version = Py_BuildValue("ii", DLPACK_MAJOR, 0);
    PyObject *capsule = NULL;
    if (method && none && keywords && version &&
        PyDict_SetItemString(keywords, "max_version", version) == 0)
        capsule = PyObject_Call(method, none, keywords);
    if (!capsule && method && none && keywords && PyErr_ExceptionMatches(PyExc_TypeError)) {
        PyErr_Clear(); /* a producer from before DLPack 1.0 */
        if (PyDict_DelItemString(keywords, "max_version") == 0)
            capsule = PyObject_Call(method, none, keywords);
    }
    Py_XDECREF(version);
    Py_XDECREF(keywords);
    Py_XDECREF(none);
    Py_XDECREF(method);
    return capsule;
}

/* Fills in `self->view` through the object's __dlpack__ method, and keeps the capsule in
 * `self->owner`. For a GPU array, `stream` is made to wait for it. Returns false with an exception
 * set. */
static bool view_by_capsule(PyObject *object, void *stream, struct tensor *self)
{
    int device_type = DL_CPU;
    int device_id;
    PyObject *device = PyObject_CallMethod(object, "__dlpack_device__", NULL);
    bool parsed = device && PyArg_ParseTuple(device, "ii", &device_type, &device_id);
    Py_XDECREF(device);
    bool on_device = device_type == DL_CUDA || device_type == DL_CUDA_MANAGED;
    self->view.stream = on_device ? stream : NULL;
    self->owner = parsed ? export_capsule(object, self->view.stream) : NULL;
    if (!self->owner)
        return false;

    const struct dl_tensor *tensor = NULL;
    if (PyCapsule_IsValid(self->owner, "dltensor")) {
        tensor = PyCapsule_GetPointer(self->owner, "dltensor");
    } else {
        const struct dl_versioned_tensor *versioned =
            PyCapsule_GetPointer(self->owner, "dltensor_versioned");
        tensor = versioned && versioned->major == DLPACK_MAJOR ? &versioned->tensor : NULL;
    }
    if (tensor && view_dlpack(tensor, &self->view))
        return true;
    if (!PyErr_Occurred())
        PyErr_SetString(PyExc_TypeError,
                        "Muster carries bools, integers, f16, bf16, f32 and f64, with up to 8 "
                        "dimensions a row, from the host or a CUDA device");
    return false;
}

/* TensorView(object, stream): makes a view of another library's array, with no copy, which keeps
 * the array alive. If a GPU array is exported by __dlpack__, the CUDA stream `stream` is made to
 * wait until the array is ready. */
static PyObject *tensor_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    (void)keywords;
    PyObject *object;
    unsigned long handle = 0;
    if (!PyArg_ParseTuple(arguments, "O|k", &object, &handle))
        return NULL;
    void *stream = (void *)(handle ? handle : LEGACY_STREAM); // NOLINT(performance-no-int-to-ptr)
    struct tensor *self = (struct tensor *)type->tp_alloc(type, 0);
    if (self && view_acquire(object, &self->view))
        self->owner = Py_NewRef(object);
    else if (self && !view_by_capsule(object, stream, self))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void tensor_dealloc(struct tensor *self)
{
    view_release(&self->view);
    Py_XDECREF(self->owner);
    Py_TYPE(self)->tp_free(self);
}

/* TensorView.describe: returns the array's column type, shape, strides in bytes, whether it is
 * contiguous, its CUDA device or -1, and its address. */
static PyObject *tensor_describe(struct tensor *self, PyObject *unused)
{
    (void)unused;
    const struct view *view = &self->view;
    return Py_BuildValue("INNNiN", view->type, list_of_integers(view->shape, (size_t)view->ndim),
                         list_of_integers(view->strides, (size_t)view->ndim),
                         PyBool_FromLong(view->contiguous), view->device,
                         PyLong_FromVoidPtr((void *)view->data));
}

static PyMethodDef methods[] = {{"describe", AS_METHOD(tensor_describe), METH_NOARGS}, {NULL}};

PyTypeObject tensor_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "muster._native.TensorView",
    .tp_basicsize = sizeof(struct tensor),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = tensor_new,
    .tp_dealloc = (destructor)tensor_dealloc,
    .tp_methods = methods,
};
