/* Ends the process from another thread while the main thread is in a step that may be long, and
 * that need not be finished. The journal is as whole after that as after a kill. */
#ifndef SERVER_CLI_EXIT_GUARD_H
#define SERVER_CLI_EXIT_GUARD_H

#include <pthread.h>

#include "common/base/error.h"

struct exit_guard {
    /* Set by the caller. */
    int signals;    /* a signalfd of the signals that end the process, or -1 */
    int timeout_ms; /* after which the process ends, or -1 */
    int status;     /* to exit with, or -1 for 128 plus the signal's number */

    int cancelled; /* an eventfd */
    pthread_t thread;
};

/* Starts a thread that exits the process at one of the guard's signals, or at its timeout. */
int exit_guard_start(struct exit_guard *guard, struct muster_error *error);

/* Ends the thread of a guard that has started, so that the process goes on. */
void exit_guard_cancel(struct exit_guard *guard);

#endif
