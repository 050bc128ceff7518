#include "server/job/registry.h"

#include <stdio.h>
#include <utlist.h>

#include "server/base/check.h"
#include "server/job/job_lock.h"
#include "server/job/session.h"

/* Has a new job count in the counters of its name, which this adds if there is room. Needs the
 * registry's lock. Returns false if there is no memory. */
static bool assign_counters(struct registry *registry, struct job *job)
{
    size_t index = 0, count = registry->job_counters_count;
    while (index < count && strcmp(registry->job_counters[index]->job, job->context.name) != 0)
        index++;
    job->counters_index = index;
    if (index == MAX_JOBS_WITH_SERIES)
        return true;
    if (index == count) {
        struct job_counters *added = calloc(1, sizeof *added);
        if (!added)
            return false;
        memcpy(added->job, job->context.name, sizeof added->job);
        registry->job_counters[index] = added;
        registry->job_counters_count++;
    }
    job->context.counters = &registry->job_counters[index]->counters;
    return true;
}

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
                                    .counters = &aggregator->counters,
                                    .max_bytes = aggregator->policy.job_bytes},
                        .launches = {&job->context},
                        .idle_since = NEVER};
    snprintf(job->context.name, sizeof job->context.name, "%s", name);
    if (!assign_counters(&aggregator->registry, job)) {
        free(job);
        return NULL;
    }
    lock_init(&job->lock, LOCK_JOB);
    return job;
}

/* Frees the job, with its sessions, datasets and launches. No other thread may know of the job. Its
 * files stay. */
static void job_free(struct job *job)
{
    CHECK(job->references == 0);
    job_lock(job);
    while (job->sessions)
        session_free(job->sessions);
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
    struct job *job;
    HASH_FIND_STR(registry->jobs_by_name, name, job);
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
    HASH_ADD_STR(aggregator->registry.jobs_by_name, context.name, job);
    if (!HASH_WAS_ADDED(job)) {
        job_free(job);
        return NULL;
    }
    DL_PREPEND(aggregator->registry.jobs, job);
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
    bool removes =
        --job->references == 0 && !job->sessions && !job->datasets && job->idle_since == idle_since;
    if (removes) {
        HASH_DEL(registry->jobs_by_name, job);
        DL_DELETE(registry->jobs, job);
    }
    lock_release(&registry->lock);
    if (removes)
        job_free(job);
    return removes;
}

void registry_free_jobs(struct registry *registry)
{
    HASH_CLEAR(hh, registry->jobs_by_name);
    while (registry->jobs) {
        struct job *job = registry->jobs;
        registry->jobs = job->next;
        job_free(job);
    }
    while (registry->job_counters_count)
        free(registry->job_counters[--registry->job_counters_count]);
}
