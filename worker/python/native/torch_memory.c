/* Checks that the memory which torch exports through DLPack holds a tensor's values. */
#include "worker/python/native/native.h"

#include <dlfcn.h>

#include "common/columns/column.h"

/* A getter of torch's stable C interface, which costs far less than a tensor's Python methods. It
 * takes the address of an at::Tensor, which is one pointer, and returns 0 if it succeeds. */
typedef int32_t tensor_getter(void **tensor, int64_t *out);

static struct {
    PyObject *is_neg, *cdata; /* the names of a tensor's attributes */
    tensor_getter *storage_size, *storage_offset;
} torch;

/* Finds the getters in the torch that the process has loaded, and returns whether it has both. */
static bool find_getters(void)
{
    void *library = torch.storage_size ? NULL : dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    if (library) {
        *(void **)&torch.storage_size = dlsym(library, "aoti_torch_get_storage_size");
        *(void **)&torch.storage_offset = dlsym(library, "aoti_torch_get_storage_offset");
    }
    return torch.storage_size && torch.storage_offset;
}

/* Whether the storage of the torch tensor whose `_cdata` is `tensor` is known to exist and to have
 * all the bytes of the view. */
static bool is_inside_storage(void *tensor, const struct view *view)
{
    int64_t size;
    int64_t offset;
    if (!tensor || !find_getters() || torch.storage_size(&tensor, &size) != 0 ||
        torch.storage_offset(&tensor, &offset) != 0)
        return false;
    int64_t element = (int64_t)type_size(view->type);
    int64_t end = (offset + 1) * element;
    for (int axis = 0; axis < view->ndim; axis++)
        end += (view->shape[axis] - 1) * view->strides[axis];
    /* torch adds the offset even to a NULL address. */
    return end <= size && (uintptr_t)view->data > (uintptr_t)(offset * element);
}

bool view_holds_values(PyObject *object, const struct view *view)
{
    if (view->buffer.obj)
        return true;
    torch.cdata = torch.cdata ? torch.cdata : PyUnicode_InternFromString("_cdata");
    torch.is_neg = torch.is_neg ? torch.is_neg : PyUnicode_InternFromString("is_neg");
    PyObject *cdata = torch.cdata && torch.is_neg ? PyObject_GetAttr(object, torch.cdata) : NULL;
    PyObject *negated = cdata ? PyObject_CallMethodNoArgs(object, torch.is_neg) : NULL;
    bool of_other_library = !cdata && PyErr_ExceptionMatches(PyExc_AttributeError);
    bool holds = negated == Py_False && is_inside_storage(PyLong_AsVoidPtr(cdata), view);
    PyErr_Clear();
    Py_XDECREF(negated);
    Py_XDECREF(cdata);
    return holds || of_other_library;
}
