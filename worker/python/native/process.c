/* What Python cannot do for itself: acting on the exit status, and dying with the parent. */
#include "worker/python/native/native.h"

#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/standard_descriptors.h"

enum { PARENT_CHECK_MS = 200, CHILD_CHECK_MS = 10 };

static bool failure_requested;

/* An exit handler that turns a status of 0 into 1, if fail_at_exit was called. */
static void fail_if_requested(int status, void *unused)
{
    (void)unused;
    if (status == 0 && failure_requested) {
        fflush(NULL);
        _exit(EXIT_FAILURE);
    }
}

/* For Python: makes this process exit with status 1 where it would have exited with 0. */
static PyObject *fail_at_exit(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    failure_requested = true;
    Py_RETURN_NONE;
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

/* An exit handler. If the exit status is 0, asks the aggregator that this process started to stop
 * once no rank needs it, and waits for that. If the wait times out, it prints a message and exits
 * with 1. Frees `context`, a struct awaited_child. */
static void await_child(int status, void *context)
{
    struct awaited_child awaited = *(const struct awaited_child *)context;
    free(context);
    fflush(NULL);
    if (status != 0 || write(awaited.stop_pipe, ".", 1) != 1)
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
        {"report_success", report_success, METH_NOARGS},
        {"await_child_at_exit", await_child_at_exit, METH_VARARGS},
        {"die_with_parent", die_with_parent, METH_VARARGS},
        {"reserve_standard_descriptors", reserve_standard_descriptors, METH_NOARGS},
        {NULL},
    };
    on_exit(fail_if_requested, NULL); /* registered first, so that it runs last */
    return PyModule_AddFunctions(module, functions) == 0;
}
