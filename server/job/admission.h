/* Which launch a process that logs in is part of. */
#ifndef SERVER_JOB_ADMISSION_H
#define SERVER_JOB_ADMISSION_H

#include "server/job/session.h"

/* Not a failure: it cannot be told yet, so the worker is to log in again shortly. */
enum { ADMISSION_POSTPONED = 1 };

/* Works out which launch (one start of the job's processes) a rank's new session belongs to,
 * creating it if need be, and adds the session to it. A descendant of a process that has the same
 * rank counts as that process. Returns ADMISSION_POSTPONED if the login should be repeated shortly.
 * Fails if the launch's name is in use with another world size, or if the process could be part of
 * two runs, which may also fail the other run's open datasets. Needs the job's lock. */
int session_admit(struct session *session, const struct hello *hello, int64_t now,
                  struct muster_error *error);

#endif
