/* The thread that steps a worker's client. It sleeps until a socket, a caller or its timer wakes
 * it. */
#ifndef WORKER_API_PROGRESS_H
#define WORKER_API_PROGRESS_H

#include "worker/api/worker.h"

/* Creates the worker's wake_fd and starts its progress thread, which runs until the client ends. */
int progress_start(muster_worker *worker, struct muster_error *error);

#endif
