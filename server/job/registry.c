#include "server/job/registry.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/list.h"
#include "server/base/check.h"
#include "server/job/job_lock.h"
#include "server/job/session.h"

static struct job *job_new(struct aggregator *aggregator, const char *name)
{
    struct job *job = malloc(sizeof *job);
    if (!job)
        return NULL;
    *job = (struct job){.aggregator = aggregator,
                        .context = {.lease_ms = aggregator->lease_ms,
                                    .epoch_ms = aggregator->epoch_ms,
                                    .disk = aggregator->disk,
                                    .journal = aggregator->journal,
                                    .totals = &aggregator->counters,
                                    .max_bytes = aggregator->policy.job_bytes},
                        .launches = {&job->context},
                        .idle_since = NEVER};
    snprintf(job->context.name, sizeof job->context.name, "%s", name);
    lock_init(&job->lock, LOCK_JOB);
    return job;
}

/* Frees the job, with its sessions, datasets and launches. No other thread may know of the job. Its
 * files stay. */
static void job_free(struct job *job)
{
    CHECK(job->references == 0);
    job_lock(job);
    while (job->sessions.count)
        session_free(hash_table_oldest(&job->sessions));
    job_unlock(job);
    while (job->datasets)
        job_unlist_dataset(job->datasets);
    launches_free(&job->launches);
    lock_destroy(&job->lock);
    free(job);
}

/* Gives a reference to the job of that name, or NULL. Needs the registry's lock. */
static struct job *look_up_job(const struct registry *registry, const char *name)
{
    struct job *job = hash_table_find(&registry->jobs_by_name, name, strlen(name));
    return job ? job_reference(job) : NULL;
}

struct job *registry_find_job(struct registry *registry, const char *name)
{
    lock_acquire(&registry->lock);
    struct job *job = look_up_job(registry, name);
    lock_release(&registry->lock);
    return job;
}

/* Adds a new job to the registry, whose lock it needs. Returns a reference, or NULL if there is no
 * memory. */
static struct job *add_job(struct aggregator *aggregator, const char *name)
{
    struct job *job = job_new(aggregator, name);
    if (!job)
        return NULL;
    hash_table_add(&aggregator->registry.jobs_by_name, &job->in_table, job, job->context.name,
                   strlen(job->context.name));
    DOUBLY_PREPEND(aggregator->registry.jobs, job);
    return job_reference(job);
}

struct job *registry_find_or_add_job(struct aggregator *aggregator, const char *name)
{
    lock_acquire(&aggregator->registry.lock);
    struct job *job = look_up_job(&aggregator->registry, name);
    if (!job)
        job = add_job(aggregator, name);
    lock_release(&aggregator->registry.lock);
    return job;
}

struct job *registry_next_job(struct registry *registry, struct job *job)
{
    lock_acquire(&registry->lock);
    struct job *next = job ? job->next : registry->jobs;
    if (next)
        job_reference(next);
    if (job)
        job_unreference(job);
    lock_release(&registry->lock);
    return next;
}

bool registry_remove_idle_job(struct registry *registry, struct job *job, int64_t idle_since)
{
    lock_acquire(&registry->lock);
    /* A first reference is taken only under the registry's lock. So with none left, no thread can
     * be using the job, and its members can be read without its lock. */
    bool removes = --job->references == 0 && !job->sessions.count && !job->datasets &&
                   job->idle_since == idle_since;
    if (removes) {
        hash_table_remove(&registry->jobs_by_name, &job->in_table);
        DOUBLY_REMOVE(registry->jobs, job);
    }
    lock_release(&registry->lock);
    if (removes)
        job_free(job);
    return removes;
}

void registry_free_jobs(struct registry *registry)
{
    while (registry->jobs) {
        struct job *job = registry->jobs;
        registry->jobs = job->next;
        hash_table_remove(&registry->jobs_by_name, &job->in_table);
        job_free(job);
    }
}
