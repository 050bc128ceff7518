/* How a program's worker goes on after it has lost its session, as by missing a lease.
 *
 * Its datasets and results cannot go on, so they stay with the ended worker, and fail. New ones
 * belong to a successor: another worker, with the same settings, of which the program never knows.
 */
#ifndef WORKER_API_RELOGIN_H
#define WORKER_API_RELOGIN_H

#include "worker/api/worker.h"

/* Something that needs a session, but no handle of an earlier one. */
typedef int worker_action(muster_worker *worker, void *argument, struct muster_error *error);

/* Calls `action` on the worker's newest successor, or on itself if it has none, and returns the
 * result. If that worker has lost its session, it first connects a new successor, and fails if it
 * cannot within one lease period. If the aggregator refuses the session during the action, it
 * connects one then, and calls `action` once more. */
int worker_act_logged_in(muster_worker *worker, worker_action *action, void *argument,
                         struct muster_error *error);

#endif
