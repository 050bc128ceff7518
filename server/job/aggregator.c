#include "server/job/aggregator.h"

#include <stdio.h>
#include <stdlib.h>

#include "server/job/retention.h"
#include "server/job/session.h"

enum { TICKS_PER_LEASE = 10 };

int aggregator_init(struct aggregator *aggregator, struct muster_error *error)
{
    pthread_mutex_init(&aggregator->lock, NULL);
    aggregator->tick_due_at = NEVER;
    aggregator->resumed_at = INT64_MIN;
    return aggregator->random_bytes(&aggregator->identity, sizeof aggregator->identity, error);
}

void job_free(struct job *job)
{
    while (job->sessions)
        session_free(job->sessions);
    datasets_free(job->datasets);
    datasets_free(job->removed);
    launches_free(job->launches);
    free(job);
}

void aggregator_free(struct aggregator *aggregator)
{
    while (aggregator->jobs) {
        struct job *job = aggregator->jobs;
        aggregator->jobs = job->next;
        job_free(job);
    }
    pthread_mutex_destroy(&aggregator->lock);
}

struct job *aggregator_job(struct aggregator *aggregator, const char *name)
{
    struct job *job = aggregator->jobs;
    while (job && strcmp(job->name, name) != 0)
        job = job->next;
    if (job)
        return job;
    job = calloc(1, sizeof *job);
    if (job) {
        snprintf(job->name, sizeof job->name, "%s", name);
        job->aggregator = aggregator;
        job->idle_since = NEVER;
        job->next = aggregator->jobs;
        aggregator->jobs = job;
    }
    return job;
}

/* While there are workers the ticks are regular, so a late one shows that nothing was running. */
static bool has_overslept(const struct aggregator *aggregator, int64_t now)
{
    return now - aggregator->lease_ms / TICKS_PER_LEASE > aggregator->tick_due_at;
}

int64_t aggregator_lease_end(const struct aggregator *aggregator, int64_t heard_at, int64_t now)
{
    int64_t resumed_at = has_overslept(aggregator, now) ? now : aggregator->resumed_at;
    return MAX(heard_at + aggregator->lease_ms, resumed_at + aggregator->lease_ms / 2);
}

/* A connected session's lease is watched by its connection. */
static int64_t expire_sessions(struct job *job, int64_t now)
{
    int64_t next = job->sessions ? now + job->aggregator->lease_ms / TICKS_PER_LEASE : NEVER;
    for (struct session *session = job->sessions, *following; session; session = following) {
        following = session->next;
        if (session->waker)
            continue;
        int64_t lease_end = aggregator_lease_end(job->aggregator, session->heard_at, now);
        if (now >= lease_end)
            session_expire(session, now);
        else
            next = MIN(next, lease_end);
    }
    return next;
}

int64_t aggregator_tick(struct aggregator *aggregator, int64_t now)
{
    int64_t next = NEVER;
    if (has_overslept(aggregator, now))
        aggregator->resumed_at = now;
    pthread_mutex_lock(&aggregator->lock);
    for (struct job *job = aggregator->jobs; job; job = job->next) {
        int64_t due = expire_sessions(job, now);
        next = MIN(next, due);
        for (struct dataset *dataset = job->datasets; dataset; dataset = dataset->next) {
            due = dataset_review(dataset, now);
            next = MIN(next, due);
        }
    }
    int64_t due = retention_tick(aggregator, now);
    pthread_mutex_unlock(&aggregator->lock);
    next = MIN(next, due);
    aggregator->tick_due_at = next;
    return next;
}

void aggregator_begin_leases(struct aggregator *aggregator, int64_t now)
{
    pthread_mutex_lock(&aggregator->lock);
    for (struct job *job = aggregator->jobs; job; job = job->next)
        for (struct session *session = job->sessions; session; session = session->next)
            session->heard_at = session->detached_at = session->worker->contact_at = now;
    aggregator_wake(aggregator);
    pthread_mutex_unlock(&aggregator->lock);
}

bool aggregator_drain(struct aggregator *aggregator)
{
    bool connected = false;
    pthread_mutex_lock(&aggregator->lock);
    aggregator->draining = true;
    for (const struct job *job = aggregator->jobs; job; job = job->next)
        for (const struct session *session = job->sessions; session; session = session->next)
            connected |= session->waker != NULL;
    pthread_mutex_unlock(&aggregator->lock);
    return connected;
}

static void describe_need(const struct job *job, struct buffer *why)
{
    for (const struct dataset *dataset = job->datasets; dataset; dataset = dataset->next) {
        if (!dataset_is_closed(dataset)) {
            struct unfinished_ranks unfinished = {0};
            unfinished_ranks_take(&unfinished, dataset);
            buffer_printf(why, "in %s, %s", dataset->title, buffer_text(&unfinished.text));
            unfinished_ranks_free(&unfinished);
            return;
        }
    }
    /* A reader that has lost its connection is an evaluator that a metric has killed. */
    const struct session *session = job->sessions;
    while (session && !session->launch && !session->waker)
        session = session->next;
    if (session)
        buffer_printf(why, "pid %u on %s has not closed its worker", session->worker->pid,
                      session->worker->host);
}

bool aggregator_is_needed(struct aggregator *aggregator, struct buffer *why)
{
    pthread_mutex_lock(&aggregator->lock);
    for (const struct job *job = aggregator->jobs; job && !why->size; job = job->next)
        describe_need(job, why);
    pthread_mutex_unlock(&aggregator->lock);
    return why->size || why->failed;
}
