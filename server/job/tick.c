#include "server/job/tick.h"

#include "server/job/dataset_events.h"
#include "server/job/job_lock.h"
#include "server/job/registry.h"
#include "server/job/retention.h"
#include "server/job/session.h"

enum { TICKS_PER_LEASE = 10 };

/* Whether this process seems to have been suspended until now. While there are workers the ticks
 * are regular, so a late one shows that nothing was running. */
static bool was_suspended(const struct aggregator *aggregator, int64_t now)
{
    return now - aggregator->lease_ms / TICKS_PER_LEASE > aggregator->tick_due_at;
}

int64_t aggregator_lease_end(const struct aggregator *aggregator, int64_t heard_at, int64_t now)
{
    int64_t resumed_at = was_suspended(aggregator, now) ? now : aggregator->resumed_at;
    return MAX(heard_at + aggregator->lease_ms, resumed_at + aggregator->lease_ms / 2);
}

/* Ends the job's disconnected sessions whose workers have been silent for a whole lease. Connected
 * ones are checked by their connections. Returns the time at which to check again, or NEVER. */
static int64_t expire_detached_sessions(struct job *job, int64_t now)
{
    int64_t due = job->sessions.count ? now + job->aggregator->lease_ms / TICKS_PER_LEASE : NEVER;
    for (struct session *session = job->detached, *next; session; session = next) {
        next = session->next;
        int64_t lease_end = aggregator_lease_end(job->aggregator, session->heard_at, now);
        if (now >= lease_end)
            session_expire(session, now);
        else
            due = MIN(due, lease_end);
    }
    return due;
}

/* Whether the dataset is open and some of the ranks that it needs have yet to open it. Their
 * deadlines can move as they connect or leave, so it must be checked regularly. */
static bool awaits_absent_ranks(const struct dataset *dataset)
{
    return dataset_lacks_ranks(dataset) && !dataset_is_closed(dataset);
}

/* Does the timed work for each of the job's datasets that has changed, has a deadline or lacks a
 * rank: gives up on ranks that are late to open it, notes when it closed, and evicts older rows of
 * its name. Takes those with nothing left to await off the job's watch list. Returns the next
 * deadline, or NEVER. */
static int64_t check_watched_datasets(struct job *job, int64_t now)
{
    int64_t due = NEVER;
    for (struct dataset_entry *entry = job->watched; entry;
         entry = entry_next(entry, LIST_WATCHED)) {
        int64_t join_deadline = entry_check_join_deadlines(entry, now);
        due = MIN(due, join_deadline);
        retention_note_times(entry, now);
        entry->name_group->awaits_eviction = true;
    }
    for (struct dataset_entry *entry = job->watched, *next; entry; entry = next) {
        /* Once for each name, however many of its datasets are watched. */
        if (entry->name_group->awaits_eviction)
            retention_evict(entry->name_group, now);
        entry->name_group->awaits_eviction = false;
        int64_t loaded_until = entry->dataset.retention.loaded_until;
        if (loaded_until > now)
            due = MIN(due, loaded_until);
        next = entry_next(entry, LIST_WATCHED);
        entry_set_listed(entry, LIST_WATCHED,
                         loaded_until > now || entry->kept_for_launch ||
                             awaits_absent_ranks(&entry->dataset));
    }
    return due;
}

/* When --expire is to forget the job, or NEVER while it is in use or there is no --expire. Notes
 * `now` as when the job fell idle, if that is new. */
static int64_t job_expiry_time(struct job *job, int64_t now)
{
    int64_t expire_ms = job->aggregator->policy.expire_ms;
    if (job_is_in_use(job))
        return NEVER;
    job->idle_since = MIN(job->idle_since, now);
    return expire_ms ? job->idle_since + expire_ms : NEVER;
}

/* Does the timed work that is due for one job: gives up on silent workers and on ranks that are
 * late to open a dataset, evicts and removes old datasets and launches, and forgets the job once
 * --expire says so. Drops the caller's reference to the job, which it may free. Returns the time at
 * which to call again. */
static int64_t tick_job(struct job *job, int64_t now)
{
    struct aggregator *aggregator = job->aggregator;
    job_lock(job);
    int64_t dues[4] = {expire_detached_sessions(job, now)};
    dues[1] = check_watched_datasets(job, now);
    dues[2] = retention_remove_old(job, now);
    int64_t expires_at = job_expiry_time(job, now);
    dues[3] = expires_at > now ? expires_at : NEVER;
    if (expires_at <= now && aggregator->policy.expiry_removes_datasets)
        retention_remove(job, &(struct attach_request){.name = "", .step = -1}, "--expire",
                         (struct audit_client){0});
    launches_remove_unused(&job->launches);
    bool is_over = expires_at <= now && !job->datasets && !job->sessions.count;
    int64_t idle_since = job->idle_since;
    /* The file goes before the job does, since a new job of that name counts its launches from 1.
     */
    if (is_over && job->launches.newest)
        journal_discard(&job->launches.newest->log, REMOVE_AFTER_UNLOCK);
    job_unlock(job);

    if (!is_over)
        job_unreference(job);
    else if (!registry_remove_idle_job(&aggregator->registry, job, idle_since))
        dues[3] = now + aggregator->lease_ms / TICKS_PER_LEASE; /* someone is looking at it */
    return MIN(MIN(dues[0], dues[1]), MIN(dues[2], dues[3]));
}

int64_t aggregator_tick(struct aggregator *aggregator, int64_t now)
{
    if (was_suspended(aggregator, now))
        aggregator->resumed_at = now;
    int64_t due = NEVER;
    struct registry *registry = &aggregator->registry;
    for (struct job *job = registry_next_job(registry, NULL), *next; job; job = next) {
        next = registry_next_job(registry, job_reference(job));
        int64_t job_due = tick_job(job, now);
        due = MIN(due, job_due);
    }
    aggregator->tick_due_at = due;
    return due;
}
