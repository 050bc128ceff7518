/* What Python cannot do for itself: acting on the exit status, and dying with the parent. */
#include "worker/python/native/native.h"

#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/standard_descriptors.h"

enum { PARENT_CHECK_MS = 200, CHILD_CHECK_MS = 10 };

static bool has_replaced_status; /* the program itself had exited with 0 */
static bool has_failing_code;    /* in the SystemExit that is ending the interpreter */

/* An exit handler that turns a status of 0 into 1. glibc goes on with the handlers that remain,
 * and gives them the new status. */
static void replace_status(int status, void *unused)
{
    (void)unused;
    if (status == 0) {
        has_replaced_status = true;
        exit(EXIT_FAILURE);
    }
}

/* For Python: makes this process exit with status 1 where it would have exited with 0. Call it
 * after closing the workers, so that their exit handler sees that status and reports no success. */
static PyObject *fail_at_exit(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    on_exit(replace_status, NULL);
    Py_RETURN_NONE;
}

/* Gets SystemExit.code. Only an interpreter that is about to exit reads it outside any function. */
static PyObject *get_exit_code(PyObject *exception, void *unused)
{
    (void)unused;
    PyObject *code = ((PySystemExitObject *)exception)->code;
    code = code ? code : Py_None;
    if (!PyEval_GetFrame())
        has_failing_code = PyLong_Check(code) ? PyObject_IsTrue(code) == 1 : code != Py_None;
    return Py_NewRef(code);
}

/* Sets or deletes SystemExit.code. */
static int set_exit_code(PyObject *exception, PyObject *code, void *unused)
{
    (void)unused;
    Py_XSETREF(((PySystemExitObject *)exception)->code, Py_XNewRef(code));
    return 0;
}

#if PY_VERSION_HEX < 0x030C0000
static _PyCFunctionFast plain_sys_exit;

/* sys.exit, which also makes the SystemExit object. Python 3.11 would exit without making one. */
static PyObject *sys_exit(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    plain_sys_exit(module, arguments, count);
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    PyErr_Restore(type, exception, traceback);
    return NULL;
}

/* Puts sys_exit behind sys.exit, under whatever names the program has imported that. */
static void replace_sys_exit(void)
{
    PyMethodDef *method = PyModule_GetDef(PyImport_AddModule("sys"))->m_methods;
    for (; method->ml_name && !plain_sys_exit; method++) {
        if (strcmp(method->ml_name, "exit") == 0 && method->ml_flags == METH_FASTCALL) {
            plain_sys_exit = (_PyCFunctionFast)(void (*)(void))method->ml_meth;
            method->ml_meth = AS_METHOD(sys_exit);
        }
    }
}
#endif

/* For Python: gives SystemExit.code accessors that act as its own did, and note the code with
 * which the interpreter exits. Python has no other way to tell that to an exit handler. */
static PyObject *watch_exit_code(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    static PyGetSetDef accessors = {"code", get_exit_code, set_exit_code, "exception code"};
    PyTypeObject *type = (PyTypeObject *)PyExc_SystemExit;
#if PY_VERSION_HEX >= 0x030C0000
    PyObject *attributes = PyType_GetDict(type);
#else
    replace_sys_exit();
    PyObject *attributes = Py_NewRef(type->tp_dict);
#endif
    PyObject *descriptor = PyDescr_NewGetSet(type, &accessors);
    bool is_set = descriptor && PyDict_SetItemString(attributes, "code", descriptor) == 0;
    PyType_Modified(type);
    Py_XDECREF(descriptor);
    Py_DECREF(attributes);
    return is_set ? Py_NewRef(Py_None) : NULL;
}

/* For Python: whether a SystemExit with a failing code is ending the interpreter. */
static PyObject *exit_code_is_failure(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    return PyBool_FromLong(has_failing_code);
}

/* For Python: calls muster_report_success. */
static PyObject *report_success(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    muster_report_success();
    Py_RETURN_NONE;
}

struct awaited_child {
    pid_t child;
    int stop_pipe; /* a byte on it tells the child to stop once no rank needs it */
    int64_t timeout_ms;
};

/* An exit handler. If the program exits with 0, asks the aggregator that this process started to
 * stop once no rank needs it, and waits for that. If the wait times out, it prints a message and
 * exits with 1. Frees `context`, a struct awaited_child. */
static void await_child(int status, void *context)
{
    struct awaited_child awaited = *(const struct awaited_child *)context;
    free(context);
    fflush(NULL);
    if ((status != 0 && !has_replaced_status) || write(awaited.stop_pipe, ".", 1) != 1)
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

/* For Python: arranges that a successful exit first asks the aggregator that this process started
 * to stop, and waits for it. Takes the aggregator's pid, the descriptor of the pipe that asks it,
 * and a timeout in milliseconds. */
static PyObject *await_child_at_exit(PyObject *module, PyObject *arguments)
{
    (void)module;
    struct awaited_child *awaited = malloc(sizeof *awaited);
    if (!awaited)
        return PyErr_NoMemory();
    if (!PyArg_ParseTuple(arguments, "iil", &awaited->child, &awaited->stop_pipe,
                          &awaited->timeout_ms)) {
        free(awaited);
        return NULL;
    }
    on_exit(await_child, awaited);
    Py_RETURN_NONE;
}

/* A thread that kills this process, and its group if it leads one, once the pid at `parent` is no
 * longer its parent. It is a C thread, because Python code may be stuck while it holds the GIL. */
static void *watch_parent(void *parent)
{
    while (getppid() == *(const pid_t *)parent)
        nanosleep(&(struct timespec){.tv_nsec = PARENT_CHECK_MS * 1000000L}, NULL);
    kill(getpgrp() == getpid() ? 0 : getpid(), SIGKILL);
    return NULL;
}

/* For Python: starts a thread that kills this process, and its process group if it leads one, once
 * the given pid is no longer its parent. */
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

/* For Python: calls standard_descriptors_reserve. */
static PyObject *reserve_standard_descriptors(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    standard_descriptors_reserve();
    Py_RETURN_NONE;
}

bool add_process_functions(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"fail_at_exit", fail_at_exit, METH_NOARGS},
        {"watch_exit_code", watch_exit_code, METH_NOARGS},
        {"exit_code_is_failure", exit_code_is_failure, METH_NOARGS},
        {"report_success", report_success, METH_NOARGS},
        {"await_child_at_exit", await_child_at_exit, METH_VARARGS},
        {"die_with_parent", die_with_parent, METH_VARARGS},
        {"reserve_standard_descriptors", reserve_standard_descriptors, METH_NOARGS},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
