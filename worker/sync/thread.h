/* Starting libworker's threads. */
#ifndef WORKER_SYNC_THREAD_H
#define WORKER_SYNC_THREAD_H

#include <pthread.h>

#include "common/base/error.h"

/* Starts a thread with that name and every signal blocked, so that it takes none of the program's
 * signals. */
int thread_start(pthread_t *thread, const char *name, void *(*body)(void *), void *argument,
                 struct muster_error *error);

#endif
