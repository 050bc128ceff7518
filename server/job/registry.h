/* The aggregator's map of jobs. These take the registry's lock, so no other may be held. */
#ifndef SERVER_JOB_REGISTRY_H
#define SERVER_JOB_REGISTRY_H

#include "server/job/job.h"

/* Gives a reference to the job of that name, or NULL. */
struct job *registry_find_job(struct registry *registry, const char *name);
/* Gives a reference to the job of that name, which it adds if need be. Returns NULL only if there
 * is no memory. */
struct job *registry_find_or_add_job(struct aggregator *aggregator, const char *name);

/* For a walk over all jobs, the newest first: gives a reference to the one after `job`, or to the
 * first if that is NULL, and drops the reference to `job`. */
struct job *registry_next_job(struct registry *registry, struct job *job);

/* Removes and frees the job if it has no session, dataset or reference but the caller's, and has
 * been idle since `idle_since`. The caller's reference is dropped either way. Returns whether the
 * job has gone. */
bool registry_remove_idle_job(struct registry *registry, struct job *job, int64_t idle_since);

/* Frees every job, when no other thread is left. Their files stay. */
void registry_free_jobs(struct registry *registry);

#endif
