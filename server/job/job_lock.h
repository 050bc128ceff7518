/* Taking and releasing a job's lock. The release carries out the effects of the events that
 * happened to the job's datasets meanwhile: it hands their work to the pool, and wakes their
 * waiters. */
#ifndef SERVER_JOB_JOB_LOCK_H
#define SERVER_JOB_JOB_LOCK_H

#include "server/job/dataset_index.h"

/* Takes the job's lock. The caller must have a reference to the job. */
static inline void job_lock(struct job *job)
{
    lock_acquire(&job->lock);
}

/* Releases the job's lock, and starts the work and wakes the waiters that its datasets' events call
 * for. */
void job_unlock(struct job *job);

/* For a recovery, which takes no request until this returns: loads the rows of a dataset that ranks
 * have open, on this thread. It takes the job's lock. */
int entry_load_now(struct dataset_entry *entry, struct muster_error *error);

#endif
