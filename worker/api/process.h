/* The workers of this process: the identity that they share, and what becomes of them in a forked
 * child. */
#ifndef WORKER_API_PROCESS_H
#define WORKER_API_PROCESS_H

#include "worker/api/worker.h"

/* Gives the worker's client this process's random identity, ancestry and command, by which the
 * aggregator tells processes apart, and lists the worker for the fork handlers. The first call
 * makes that identity, reads the ancestry and installs the handlers. */
int process_add_worker(muster_worker *worker, struct muster_error *error);

/* Takes the worker off the fork handlers' list, if it is on it. */
void process_remove_worker(muster_worker *worker);

#endif
