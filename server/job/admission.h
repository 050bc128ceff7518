/* Which launch a process that logs in is part of. */
#ifndef SERVER_JOB_ADMISSION_H
#define SERVER_JOB_ADMISSION_H

#include "server/job/session.h"

/* Not a failure: it cannot be told yet, so the worker is to log in again shortly. */
enum { ADMISSION_POSTPONED = 1 };

/* Adds a rank's new session to its launch, which it creates if need be. A descendant of a process
 * that has the same rank takes on that one's `process`. Returns 0, ADMISSION_POSTPONED or an error.
 * Fails if a named launch has another world size, or if the process could be part of two runs; the
 * latter may also fail the open datasets of an unidentified launch. Needs the job's lock. */
int session_admit(struct session *session, const struct hello *hello, int64_t now,
                  struct muster_error *error);

#endif
