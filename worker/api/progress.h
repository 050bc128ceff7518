/* The thread that steps a worker's client. It sleeps until a socket, a caller or its timer wakes
 * it. */
#ifndef WORKER_API_PROGRESS_H
#define WORKER_API_PROGRESS_H

#include "worker/api/worker.h"

/* Starts the worker's background thread, which does all its network I/O until the client ends, and
 * creates the eventfd that wakes that thread. */
int progress_start(muster_worker *worker, struct muster_error *error);

#endif
