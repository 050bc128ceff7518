/* Raises libworker's errors as the package's exceptions. */
#include "worker/python/native/native.h"

PyObject *raise_error(const struct muster_error *error)
{
    if (PyErr_Occurred())
        return NULL;
    PyObject *errors = PyImport_ImportModule("muster._base.errors");
    PyObject *exception =
        errors ? PyObject_CallMethod(errors, "error_for_status", "iy", error->code, error->message)
               : NULL;
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    Py_XDECREF(errors);
    return NULL;
}

PyObject *raise_invalid(const char *format, ...)
{
    struct muster_error error = {.code = MUSTER_E_INVALID};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error.message, sizeof error.message, format, arguments);
    va_end(arguments);
    return raise_error(&error);
}
