/* Builds Python lists. */
#include "worker/python/native/native.h"

void list_put(PyObject **list, size_t index, PyObject *item)
{
    if (item)
        PyList_SET_ITEM(*list, (Py_ssize_t)index, item);
    else
        Py_CLEAR(*list);
}

PyObject *list_of_integers(const int64_t *numbers, size_t count)
{
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++)
        list_put(&list, i, PyLong_FromLong(numbers[i]));
    return list;
}
