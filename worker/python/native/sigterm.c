/* Puts off the default action of SIGTERM while Python saves files, and names the files that are
 * unsaved when the process ends. The deadline is kept by a C thread, because Python code may be
 * stuck while it holds the GIL. Python's `signal` module goes on showing the default action. */
#include "worker/python/native/native.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

/* Python has this long to answer, which is less than the grace of the usual launchers. */
enum { ANSWER_MS = 3000, DRAFT_WAIT_MS = 1000 };

static struct {
    _Atomic pid_t process;    /* that all this is for, since a fork inherits it */
    _Atomic bool defers;      /* there is something to wait for */
    _Atomic bool has_arrived; /* SIGTERM has, and the process is yet to die of it */
    _Atomic int64_t grace_ms; /* which Python asked for when it answered */
    _Atomic int held;         /* threads between sigterm_hold and sigterm_release */
    _Atomic bool is_dying;    /* so that no more may hold */
    char *_Atomic unsaved;    /* the lines to print if the process ends now, or NULL */
    sem_t arrival;            /* posted by the handler, and again by each thread that it wakes */
} sigterm;

/* Prints and forgets the lines that name unsaved files. Returns whether there were any. */
static bool print_unsaved(void)
{
    char *lines = atomic_exchange(&sigterm.unsaved, NULL);
    if (!lines)
        return false;
    dprintf(STDERR_FILENO, "%s", lines);
    free(lines);
    return true;
}

/* Ends the process by the default action of SIGTERM. It is safe in a signal handler. */
static void die(void)
{
    sigset_t only_sigterm;
    sigemptyset(&only_sigterm);
    sigaddset(&only_sigterm, SIGTERM);
    signal(SIGTERM, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &only_sigterm, NULL);
    raise(SIGTERM);
}

/* Sleeps for that long, whatever signals come. */
static void sleep_through_signals(int64_t duration_ms)
{
    struct timespec left = {duration_ms / 1000, duration_ms % 1000 * 1000000};
    while (nanosleep(&left, &left) != 0)
        continue;
}

void sigterm_hold(void)
{
    sigterm.held++;
    if (sigterm.is_dying && sigterm.process == getpid()) {
        sigterm.held--;
        sleep_through_signals(ANSWER_MS);
        die();
    }
}

void sigterm_release(void)
{
    sigterm.held--;
}

/* Names the unsaved files and ends the process, if SIGTERM has been put off. */
static void die_if_deferred(void)
{
    if (sigterm.process == getpid() && sigterm.has_arrived) {
        sigterm.is_dying = true;
        for (int waited_ms = 0; sigterm.held > 0 && waited_ms < DRAFT_WAIT_MS; waited_ms++)
            sleep_through_signals(1);
        print_unsaved();
        die();
    }
}

/* Whether SIGTERM has that handler now. */
static bool is_handled_by(void (*handler)(int))
{
    struct sigaction action;
    return sigaction(SIGTERM, NULL, &action) == 0 && action.sa_handler == handler;
}

/* The handler of SIGTERM. It does nothing when a handler that has replaced it calls it. */
static void on_sigterm(int number)
{
    (void)number;
    if (!is_handled_by(on_sigterm))
        return;
    if (sigterm.process != getpid() ||
        !(sigterm.defers || sigterm.held > 0 || sigterm.has_arrived)) {
        die();
    } else if (!atomic_exchange(&sigterm.has_arrived, true)) {
        sem_post(&sigterm.arrival);
    }
}

/* Waits until SIGTERM has been put off. */
static void await_arrival(void)
{
    while (sem_wait(&sigterm.arrival) != 0)
        continue;
    sem_post(&sigterm.arrival);
}

/* A thread that ends the process if Python does not answer SIGTERM, or outlasts its grace. If the
 * saving is slow it names the files early, since SIGKILL may come first. */
static void *keep_deadline(void *unused)
{
    (void)unused;
    await_arrival();
    sleep_through_signals(ANSWER_MS);
    if (sigterm.grace_ms > ANSWER_MS) {
        char *none = NULL;
        char *lines = atomic_exchange(&sigterm.unsaved, NULL);
        if (lines)
            dprintf(STDERR_FILENO, "muster: still saving after SIGTERM. If killed now:\n%s", lines);
        if (!atomic_compare_exchange_strong(&sigterm.unsaved, &none, lines))
            free(lines);
        sleep_through_signals(sigterm.grace_ms - ANSWER_MS);
    }
    die_if_deferred();
    return NULL;
}

/* An exit handler: dies of a SIGTERM that was put off, and fails a process that still has unsaved
 * files, as when Ctrl-C has cut Python's exit handler short. */
static void check_at_exit(int status, void *unused)
{
    (void)unused;
    die_if_deferred();
    if (sigterm.process == getpid() && print_unsaved() && status == 0)
        exit(EXIT_FAILURE);
}

/* For Python: sets whether SIGTERM is to be put off, and the lines that name the unsaved files. */
static PyObject *set_unsaved(PyObject *module, PyObject *arguments)
{
    (void)module;
    int defers;
    const char *lines;
    if (!PyArg_ParseTuple(arguments, "py", &defers, &lines))
        return NULL;
    free(atomic_exchange(&sigterm.unsaved, *lines ? strdup(lines) : NULL));
    sigterm.defers = defers;
    Py_RETURN_NONE;
}

/* For Python: handles SIGTERM, if it has its default action. A thread then has to call
 * await_sigterm. */
static PyObject *defer_sigterm(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    if (sigterm.process != getpid()) {
        sigterm.has_arrived = sigterm.is_dying = false;
        sigterm.held = 0;
        sigterm.grace_ms = 0;
        sem_init(&sigterm.arrival, 0, 0);
        pthread_t thread;
        errno = pthread_create(&thread, NULL, keep_deadline, NULL);
        if (errno)
            return PyErr_SetFromErrno(PyExc_OSError);
        pthread_detach(thread);
        on_exit(check_at_exit, NULL);
        sigterm.process = getpid();
    }
    /* The default action does not end a container's first process. */
    if (is_handled_by(SIG_DFL) && getpid() != 1)
        sigaction(SIGTERM, &(struct sigaction){.sa_handler = on_sigterm, .sa_flags = SA_RESTART},
                  NULL);
    Py_RETURN_NONE;
}

/* For Python: waits until SIGTERM has been put off, and then asks for the given milliseconds. */
static PyObject *await_sigterm(PyObject *module, PyObject *arguments)
{
    (void)module;
    int64_t grace_ms;
    if (!PyArg_ParseTuple(arguments, "l", &grace_ms))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    await_arrival();
    PyEval_RestoreThread(thread);
    sigterm.grace_ms = grace_ms;
    Py_RETURN_NONE;
}

/* For Python: calls die_if_deferred. */
static PyObject *obey_sigterm(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    die_if_deferred();
    Py_RETURN_NONE;
}

/* For Python: if SIGTERM has been put off, stops the calling thread until the process dies. */
static PyObject *stop_if_terminated(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    if (sigterm.has_arrived && sigterm.process == getpid()) {
        PyEval_SaveThread();
        for (;;)
            pause();
    }
    Py_RETURN_NONE;
}

bool add_sigterm_functions(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"set_unsaved", set_unsaved, METH_VARARGS},
        {"defer_sigterm", defer_sigterm, METH_NOARGS},
        {"await_sigterm", await_sigterm, METH_VARARGS},
        {"obey_sigterm", obey_sigterm, METH_NOARGS},
        {"stop_if_terminated", stop_if_terminated, METH_NOARGS},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
