#include "server/job/aggregator.h"

#include "server/dataset/unfinished_ranks.h"
#include "server/job/dataset_events.h"
#include "server/job/handle.h"
#include "server/job/job_lock.h"
#include "server/job/registry.h"
#include "server/job/session.h"

int aggregator_init(struct aggregator *aggregator, struct muster_error *error)
{
    lock_init(&aggregator->registry.lock, LOCK_REGISTRY);
    nic_counters_init(&aggregator->nics);
    spill_file_init(&aggregator->spill_file, aggregator->disk);
    aggregator->tick_due_at = NEVER;
    aggregator->resumed_at = INT64_MIN;
    return aggregator->random_bytes(&aggregator->identity, sizeof aggregator->identity, error);
}

void aggregator_free(struct aggregator *aggregator)
{
    registry_free_jobs(&aggregator->registry);
    lock_destroy(&aggregator->registry.lock);
    nic_counters_destroy(&aggregator->nics);
}

void aggregator_begin_leases(struct aggregator *aggregator, int64_t now)
{
    for (struct job *job = NULL; (job = registry_next_job(&aggregator->registry, job));) {
        job_lock(job);
        for (struct session *session = job_newest_session(job); session;
             session = session_next(session)) {
            session->worker->contact_at = session->heard_at = now;
            if (session->launch)
                session->launch->disconnected_at = now;
        }
        job_unlock(job);
    }
    waker_wake(aggregator->ticker);
}

/* Fails the metrics that the session's rank has promised and not published. */
static void abandon_promises(const struct session *session)
{
    for (const struct handle *handle = handle_first(session); handle; handle = handle_next(handle))
        if (handle->participant)
            entry_abandon_promises(handle->entry, handle->participant);
}

void aggregator_end_block(struct aggregator *aggregator, uint32_t pid)
{
    for (struct job *job = NULL; (job = registry_next_job(&aggregator->registry, job));) {
        job_lock(job);
        job->context.awaits_no_ranks = true;
        for (const struct session *session = job_newest_session(job); session;
             session = session_next(session))
            if (session->worker->status.pid == pid)
                abandon_promises(session);
        job_unlock(job);
    }
    waker_wake(aggregator->ticker);
}

bool aggregator_drain(struct aggregator *aggregator)
{
    bool connected = false;
    aggregator->draining = true;
    for (struct job *job = NULL; (job = registry_next_job(&aggregator->registry, job));) {
        job_lock(job);
        for (const struct session *session = job_newest_session(job); session;
             session = session_next(session))
            connected |= session->waker && !session->read_only;
        job_unlock(job);
    }
    return connected;
}

/* Appends to `why` one reason that the job still needs the aggregator: an open dataset, or a worker
 * that has not closed. Appends nothing if there is none. */
static void describe_need(const struct job *job, struct buffer *why)
{
    for (const struct dataset_entry *entry = job->datasets; entry;
         entry = entry_next(entry, LIST_ALL)) {
        if (!dataset_is_closed(&entry->dataset)) {
            struct unfinished_ranks unfinished = {0};
            unfinished_ranks_list(&unfinished, &entry->dataset);
            buffer_printf(why, "in %s, %s", entry->dataset.spec->title,
                          buffer_text(&unfinished.text));
            unfinished_ranks_free(&unfinished);
            return;
        }
    }
    /* A reader that has lost its connection is an evaluator that a metric has killed. */
    const struct session *session = job_newest_session(job);
    while (session && !session->launch && (!session->waker || session->read_only))
        session = session_next(session);
    if (session)
        buffer_printf(why, "pid %u on %s has not closed its worker", session->worker->status.pid,
                      session->worker->status.host);
}

/* Appends to `why` one of the job's closed datasets that still lacks metrics, if it has any. */
static void describe_scoring(const struct job *job, struct buffer *why)
{
    for (const struct dataset_entry *entry = job->datasets; entry && !why->size;
         entry = entry_next(entry, LIST_ALL))
        if (entry->dataset.state == DATASET_SCORING ||
            entry->dataset.state == DATASET_AWAITING_CLIENT)
            buffer_printf(why, "%s is being scored or saved", entry->dataset.spec->title);
}

/* Calls `describe` on each job, under its lock, until one appends to `why`. Returns whether one
 * did. */
static bool describe_any_job(struct aggregator *aggregator,
                             void (*describe)(const struct job *job, struct buffer *why),
                             struct buffer *why)
{
    for (struct job *job = NULL; (job = registry_next_job(&aggregator->registry, job));) {
        job_lock(job);
        if (!why->size)
            describe(job, why);
        job_unlock(job);
    }
    return why->size || why->failed;
}

bool aggregator_is_needed(struct aggregator *aggregator, struct buffer *why)
{
    return describe_any_job(aggregator, describe_need, why);
}

bool aggregator_is_scoring(struct aggregator *aggregator, struct buffer *why)
{
    return describe_any_job(aggregator, describe_scoring, why);
}
