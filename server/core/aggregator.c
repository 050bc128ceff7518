#include "server/core/aggregator.h"

#include <stdio.h>
#include <stdlib.h>

#include "server/core/retention.h"
#include "server/core/session.h"

int aggregator_init(struct aggregator *aggregator, struct muster_error *error)
{
    pthread_mutex_init(&aggregator->lock, NULL);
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

/* A connected session's lease is watched by its connection. */
static int64_t expire_sessions(struct job *job, int64_t lease_ms, int64_t now)
{
    int64_t next = NEVER;
    for (struct session *session = job->sessions, *following; session; session = following) {
        following = session->next;
        if (session->waker)
            continue;
        if (now >= session->heard_at + lease_ms)
            session_expire(session, now);
        else
            next = MIN(next, session->heard_at + lease_ms);
    }
    return next;
}

int64_t aggregator_tick(struct aggregator *aggregator, int64_t now)
{
    int64_t next = NEVER;
    pthread_mutex_lock(&aggregator->lock);
    for (struct job *job = aggregator->jobs; job; job = job->next) {
        int64_t due = expire_sessions(job, aggregator->lease_ms, now);
        next = MIN(next, due);
        for (struct dataset *dataset = job->datasets; dataset; dataset = dataset->next) {
            due = dataset_review(dataset, now);
            next = MIN(next, due);
        }
    }
    int64_t due = retention_tick(aggregator, now);
    pthread_mutex_unlock(&aggregator->lock);
    return MIN(next, due);
}

void aggregator_begin_leases(struct aggregator *aggregator, int64_t now)
{
    pthread_mutex_lock(&aggregator->lock);
    for (struct job *job = aggregator->jobs; job; job = job->next)
        for (struct session *session = job->sessions; session; session = session->next)
            session->heard_at = session->detached_at = now;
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
        if (!dataset_is_settled(dataset)) {
            struct roster roster = {0};
            roster_take(&roster, dataset);
            buffer_printf(why, "in %s, %s", dataset->title, buffer_text(&roster.text));
            roster_free(&roster);
            return;
        }
    }
    if (job->sessions)
        buffer_printf(why, "pid %u on %s is still connected", job->sessions->pid,
                      job->sessions->host);
}

bool aggregator_is_needed(struct aggregator *aggregator, struct buffer *why)
{
    pthread_mutex_lock(&aggregator->lock);
    for (const struct job *job = aggregator->jobs; job && !why->size; job = job->next)
        describe_need(job, why);
    pthread_mutex_unlock(&aggregator->lock);
    return why->size || why->failed;
}
