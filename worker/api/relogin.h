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

/* Calls `action` with a worker that is logged in, and returns its result. That is `worker`, or the
 * latest one made to replace it after a lost session. If that has lost its session too, this first
 * connects a replacement, and fails if it cannot. If the aggregator refuses the session during the
 * action, it connects a replacement then, and calls `action` once more. */
int worker_act_logged_in(muster_worker *worker, worker_action *action, void *argument,
                         struct muster_error *error);

#endif
