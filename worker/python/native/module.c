/* The module, its errors, and what the package needs of the process that Python cannot do. */
#include "worker/python/native/native.h"

#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/setting.h"

enum { PARENT_CHECK_MS = 200, CHILD_CHECK_MS = 10 };

PyObject *raise_error(const struct muster_error *error)
{
    if (PyErr_Occurred())
        return NULL;
    PyObject *errors = PyImport_ImportModule("muster._base.errors");
    PyObject *exception =
        errors ? PyObject_CallMethod(errors, "from_status", "iy", error->code, error->message)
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

static PyObject *parse_duration(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *text;
    const char *source;
    int64_t duration_ms;
    struct muster_error error;
    if (!PyArg_ParseTuple(arguments, "ss", &text, &source))
        return NULL;
    if (setting_duration(text, source, 1, &duration_ms, &error) != 0)
        return raise_error(&error);
    return PyFloat_FromDouble(seconds_of(duration_ms));
}

static bool must_fail;

static void fail_if_told(int status, void *unused)
{
    (void)unused;
    if (status == 0 && must_fail) {
        fflush(NULL);
        _exit(EXIT_FAILURE);
    }
}

static PyObject *fail_at_exit(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    must_fail = true;
    Py_RETURN_NONE;
}

struct awaited {
    pid_t child;
    int lifeline;
    int64_t timeout_ms;
};

static void await_child(int status, void *context)
{
    struct awaited awaited = *(const struct awaited *)context;
    free(context);
    fflush(NULL);
    if (status != 0 || write(awaited.lifeline, ".", 1) != 1)
        return;
    for (int64_t deadline = clock_ms() + awaited.timeout_ms; clock_ms() < deadline;) {
        if (waitpid(awaited.child, NULL, WNOHANG) != 0)
            return;
        nanosleep(&(struct timespec){.tv_nsec = CHILD_CHECK_MS * 1000000L}, NULL);
    }
    fputs("muster: stopped the aggregator, though other ranks still needed it; raise "
          "MUSTER_EXIT_TIMEOUT\n",
          stderr);
    _exit(EXIT_FAILURE);
}

static PyObject *await_child_at_exit(PyObject *module, PyObject *arguments)
{
    (void)module;
    struct awaited *awaited = malloc(sizeof *awaited);
    if (!awaited)
        return PyErr_NoMemory();
    if (!PyArg_ParseTuple(arguments, "iil", &awaited->child, &awaited->lifeline,
                          &awaited->timeout_ms)) {
        free(awaited);
        return NULL;
    }
    on_exit(await_child, awaited);
    Py_RETURN_NONE;
}

/* A thread of C, because the Python code may be stuck while it holds the GIL. */
static void *watch_parent(void *parent)
{
    while (getppid() == *(const pid_t *)parent)
        nanosleep(&(struct timespec){.tv_nsec = PARENT_CHECK_MS * 1000000L}, NULL);
    kill(getpgrp() == getpid() ? 0 : getpid(), SIGKILL);
    return NULL;
}

static PyObject *die_with_parent(PyObject *module, PyObject *arguments)
{
    (void)module;
    static pid_t parent;
    pthread_t thread;
    if (!PyArg_ParseTuple(arguments, "i", &parent))
        return NULL;
    errno = pthread_create(&thread, NULL, watch_parent, &parent);
    if (errno)
        return PyErr_SetFromErrno(PyExc_OSError);
    pthread_detach(thread);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"parse_duration", parse_duration, METH_VARARGS},
    {"fail_at_exit", fail_at_exit, METH_NOARGS},
    {"await_child_at_exit", await_child_at_exit, METH_VARARGS},
    {"die_with_parent", die_with_parent, METH_VARARGS},
    {NULL},
};

#pragma GCC visibility push(default)
PyMODINIT_FUNC PyInit__native(void) // NOLINT(bugprone-reserved-identifier): Python's naming
{
    static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "muster._native", NULL, -1,
                                            functions};
    PyTypeObject *const types[] = {&worker_type, &dataset_type, &result_type, &tensor_type,
                                   &memory_type};
    on_exit(fail_if_told, NULL); /* now, so that it runs after the handlers that come later */
    PyObject *module = PyModule_Create(&definition);
    bool made = module && PyModule_AddStringConstant(module, "version", muster_version()) == 0;
    for (size_t i = 0; made && i < COUNT_OF(types); i++)
        made = PyModule_AddType(module, types[i]) == 0;
    if (!made)
        Py_CLEAR(module);
    return module;
}
#pragma GCC visibility pop
