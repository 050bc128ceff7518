#include "server/job/session.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "server/base/log.h"

static int check_hello(const struct hello *hello, struct muster_error *error)
{
    if (hello->launch[0])
        TRY(text_check_name(hello->launch, "a launch's name", error));
    if (hello->process_age_ms < 0)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed login: the process's age is negative");
    if (!hello->reader && (hello->world_size > MAX_WORLD_SIZE || hello->rank >= hello->world_size))
        return FAIL(error, MUSTER_E_INVALID,
                    "rank %u of %u is impossible; a world may have up to %d ranks", hello->rank,
                    hello->world_size, MAX_WORLD_SIZE);
    return 0;
}

int session_describe_expiry(const struct aggregator *aggregator, struct muster_error *error)
{
    return FAIL(error, MUSTER_E_DISCONNECTED,
                "it heard nothing from this worker for a lease of %g s, and gave it up; if such "
                "pauses are normal, raise --lease",
                seconds_of(aggregator->lease_ms));
}

static int refuse_forgotten(const struct aggregator *aggregator, const struct hello *hello,
                            struct muster_error *error)
{
    if (nonce_equal(&hello->aggregator, &aggregator->identity))
        return session_describe_expiry(aggregator, error);
    if (aggregator->journal)
        return FAIL(error, MUSTER_E_DISCONNECTED,
                    "the aggregator has restarted, and its journal has lost this worker or some of "
                    "its rows; run the job again, with resume to keep the rest");
    return FAIL(error, MUSTER_E_DISCONNECTED,
                "the aggregator has restarted, and has lost the rows that this worker pushed; run "
                "the job again, and give the aggregator a --data-dir to prevent this");
}

struct session *session_new(struct job *job, const struct session_record *record)
{
    struct session *session = malloc(sizeof *session);
    struct worker_info *worker = worker_info_new(record->rank, record->pid, record->host);
    if (!session || !worker) {
        free(session);
        free(worker);
        return NULL;
    }
    *session = (struct session){.next = job->sessions,
                                .aggregator = job->aggregator,
                                .job = job,
                                .identity = record->identity,
                                .process = record->process,
                                .rank = record->rank,
                                .worker = worker};
    job->sessions = session;
    job->session_count++;
    job->idle_since = NEVER;
    return session;
}

static void log_worker(const struct session *session, enum log_level level, const char *event,
                       const char *what)
{
    const struct worker_info *worker = session->worker;
    if (session->launch)
        log_about(level,
                  log_with_rank((struct log_topic){event, session->job->name}, session->rank),
                  "rank %u (pid %u on %s) %s", session->rank, worker->pid, worker->host, what);
}

static int begin_session(struct job *job, const struct hello *hello, int64_t now,
                         struct session **out, struct muster_error *error)
{
    uint64_t quota = job->aggregator->policy.job_connections;
    if (quota && job->session_count >= quota)
        return FAIL(error, MUSTER_E_LIMIT,
                    "job \"%s\" has its quota of %" PRIu64
                    " workers and readers; close some, or raise --job-connections",
                    job->name, quota);
    struct buffer host = {0};
    text_escape(&host, hello->host, strlen(hello->host), HOST_BYTES - 8);
    struct session_record record = {.identity = hello->session,
                                    .process = hello->process,
                                    .rank = hello->rank,
                                    .pid = hello->pid,
                                    .host = buffer_text(&host)};
    struct session *session = session_new(job, &record);
    buffer_free(&host);
    if (!session)
        return FAIL_MEMORY(error);

    int status = hello->reader ? 0 : launch_admit(job, hello, now, &session->launch, error);
    if (status != 0) {
        session_free(session);
        return status;
    }
    if (session->launch)
        worker_info_assign(&session->launch->slots[session->rank].worker, session->worker);
    log_worker(session, LOG_DEBUG, "worker_joined", "joined");
    record_session(session);
    aggregator_wake(job->aggregator);
    *out = session;
    return 0;
}

void session_detach(struct session *session, int64_t now)
{
    session->waker = NULL;
    session->evicted = false;
    session->waiting = false;
    session->detached_at = now;
    session->worker->presence = WORKER_DISCONNECTED;
    aggregator_wake(session->aggregator);
}

static void lose_open_participants(struct session *session, int loss_code, const char *loss_reason)
{
    for (size_t i = 0; i < session->handle_count; i++) {
        struct handle *handle = &session->handles[i];
        if (handle->participant && handle->participant->state == PARTICIPANT_OPEN) {
            dataset_lose(handle->dataset, handle->participant, loss_code, loss_reason);
            session->gave_up = true;
        }
    }
}

void session_supersede(struct session *session, const char *successor)
{
    if (session->superseded_by)
        return;
    session->superseded_by = successor;
    char loss_reason[128];
    snprintf(loss_reason, sizeof loss_reason, "was replaced by %s", successor);
    lose_open_participants(session, MUSTER_E_SUPERSEDED, loss_reason);
}

/* `lost_at` is NEVER for a worker that said goodbye. */
static void end(struct session *session, const char *what, int64_t lost_at, int64_t now)
{
    struct muster_error loss_reason;
    error_set(&loss_reason, 0, "(pid %u on %s) %s", session->worker->pid, session->worker->host,
              what);
    if (lost_at == NEVER)
        log_worker(session, LOG_DEBUG, "worker_left", "left");
    else
        log_worker(session, LOG_INFO, "worker_lost", what);
    session->worker->presence = lost_at == NEVER ? WORKER_LEFT : WORKER_LOST;
    session->aggregator->stats.workers_lost += session->launch && lost_at != NEVER;
    session->waiting = false;
    lose_open_participants(session, 0, loss_reason.message);
    struct launch *launch = session->launch;
    if (launch && !session->superseded_by) {
        struct rank_slot *slot = &launch->slots[session->rank];
        slot->sessions--;
        slot->left_at = now;
        if (lost_at != NEVER || session->gave_up) {
            slot->lost = true;
            launch->first_loss_at = MIN(launch->first_loss_at, MIN(lost_at, now));
            record_rank_slot(launch, session->rank);
        }
    }
    aggregator_wake(session->aggregator);
    journal_discard(&session->log);
    session_free(session);
}

void session_leave(struct session *session, int64_t now)
{
    end(session, "exited without finishing", NEVER, now);
}

void session_expire(struct session *session, int64_t now)
{
    char what[128];
    snprintf(what, sizeof what, "%s for a lease of %g s",
             session->waker ? "was silent" : "lost its connection and stayed away",
             seconds_of(session->aggregator->lease_ms));
    end(session, what, session->waker ? session->heard_at : session->detached_at, now);
}

void session_expel(struct session *session, const char *offence, int64_t now)
{
    struct muster_error what;
    error_set(&what, 0, "broke the protocol: %s", offence);
    end(session, what.message, now, now);
}

int session_attach(struct aggregator *aggregator, const struct hello *hello, struct waker *waker,
                   int64_t now, struct session **out, struct muster_error *error)
{
    char job_name[MAX_JOB_NAME_BYTES + 1];
    TRY(token_verify(&aggregator->secret, hello->token, job_name, error));
    if (!job_name[0])
        return FAIL(error, MUSTER_E_DENIED,
                    "the admin token is only for watching; give workers one from `muster token "
                    "JOB`");
    TRY(check_hello(hello, error));
    struct job *job = aggregator_job(aggregator, job_name);
    if (!job)
        return FAIL_MEMORY(error);

    struct session *session = job->sessions;
    while (session && !nonce_equal(&session->identity, &hello->session))
        session = session->next;
    if (!session && !nonce_equal(&hello->aggregator, &(struct nonce){{0}}))
        return refuse_forgotten(aggregator, hello, error);
    if (session && !session->waker && hello->stored > session->stored) {
        end(session, "had acknowledged rows that the journal has lost", now, now);
        return refuse_forgotten(aggregator, hello, error);
    }
    *out = NULL;
    if (!session && aggregator->draining && !job->sessions)
        return 0;
    if (!session)
        TRY(begin_session(job, hello, now, &session, error));

    *out = session->waker ? NULL : session;
    if (session->waker) {
        session->evicted = true;
        session->waker->wake(session->waker);
    } else {
        session->waker = waker;
        session->heard_at = session->worker->contact_at = now;
        session->worker->presence = WORKER_CONNECTED;
    }
    return 0;
}

void session_free(struct session *session)
{
    struct session **at = &session->job->sessions;
    while (*at != session)
        at = &(*at)->next;
    *at = session->next;
    session->job->session_count--;
    session_drop_push(session);
    session_free_handles(session);
    worker_info_assign(&session->worker, NULL);
    free(session);
}
