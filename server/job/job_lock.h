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

/* Releases the job's lock. For each dataset that changed while it was held, also starts any
 * background work that it needs, and wakes the clients that wait for it. */
void job_unlock(struct job *job);

/* Loads the rows of a dataset from the journal on this thread, and returns when that is done. It is
 * for datasets that ranks have open during a recovery, when no request is being served. Takes the
 * job's lock. */
int entry_load_now(struct dataset_entry *entry, struct muster_error *error);

#endif
