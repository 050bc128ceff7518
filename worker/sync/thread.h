/* Starting libworker's threads, and deadlines for pthread's timed waits. */
#ifndef WORKER_SYNC_THREAD_H
#define WORKER_SYNC_THREAD_H

#include <pthread.h>

#include "common/base/error.h"

/* Starts a thread with that name and every signal blocked, so that it takes none of the program's
 * signals. */
int thread_start(pthread_t *thread, const char *name, void *(*body)(void *), void *argument,
                 struct muster_error *error);

/* The time on `clock` that lies delay_ms ahead. */
struct timespec time_from_now(clockid_t clock, int64_t delay_ms);

#endif
