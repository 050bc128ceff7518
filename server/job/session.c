#include "server/job/session.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/list.h"
#include "server/job/dataset_events.h"
#include "server/job/handle.h"

struct session *session_new(struct job *job, const struct session_record *record)
{
    struct session *session = malloc(sizeof *session);
    if (!session)
        return NULL;
    *session = (struct session){.job = job,
                                .identity = record->identity,
                                .process = record->process,
                                .birth = record->birth,
                                .is_child = record->is_child,
                                .is_started_once = record->is_started_once,
                                .rank = record->rank,
                                .worker = worker_info_new(record->rank, record->pid, record->host)};
    if (!session->worker) {
        free(session);
        return NULL;
    }
    hash_table_add(&job->sessions, &session->in_table, session, &session->identity,
                   sizeof session->identity);
    DOUBLY_APPEND(job->detached, session);
    return session;
}

void session_set_read_only(struct session *session, bool read_only)
{
    session->job->read_only_sessions += (size_t)read_only - session->read_only;
    session->read_only = read_only;
}

void session_join_launch(struct session *session, struct launch *launch)
{
    session->launch = launch;
    DOUBLY_APPEND_BY(launch->slots[session->rank].sessions, session, prev_of_rank, next_of_rank);
    launch->session_count++;
    launch_update_lists(launch);
}

/* Whether losing the session would count as losing its rank: it belongs to the rank's own process
 * and not to a child of that, or it has a dataset open. */
static bool is_essential(const struct session *session)
{
    for (const struct handle *handle = handle_first(session); handle; handle = handle_next(handle))
        if (handle->participant && handle->participant->state == PARTICIPANT_OPEN)
            return true;
    return !session->is_child;
}

bool rank_has_essential_session(const struct rank_slot *slot)
{
    const struct session *session = slot->sessions;
    while (session && !is_essential(session))
        session = session->next_of_rank;
    return session != NULL;
}

struct session *job_find_session(const struct job *job, const struct nonce *identity)
{
    return hash_table_find(&job->sessions, identity, sizeof *identity);
}

void session_attach(struct session *session, struct waker *waker, int64_t now)
{
    DOUBLY_REMOVE(session->job->detached, session);
    session->waker = waker;
    if (!session->read_only)
        session->job->idle_since = NEVER;
    if (session->launch) {
        session->launch->connected_count++;
        session->job->aggregator->connected_workers++;
    }
    session->worker->contact_at = session->heard_at = now;
    session->worker->status.presence = WORKER_CONNECTED;
}

void session_detach(struct session *session, int64_t now)
{
    DOUBLY_APPEND(session->job->detached, session);
    session->waker = NULL;
    session->must_disconnect = false;
    if (session->launch) {
        session->launch->connected_count--;
        session->job->aggregator->connected_workers--;
        session->launch->disconnected_at = now;
    }
    session->worker->status.presence = WORKER_DISCONNECTED;
    waker_wake(session->job->aggregator->ticker);
}

void session_log(const struct session *session, enum log_level level, const char *event,
                 const char *what)
{
    const struct worker_status *worker = &session->worker->status;
    if (session->launch)
        log_about(
            level,
            log_with_rank((struct log_topic){event, session->job->context.name}, session->rank),
            "rank %u (pid %u on %s) %s", session->rank, worker->pid, worker->host, what);
}

/* Marks the session's rank as lost in each dataset that it still has open. */
static void lose_open_datasets(struct session *session, const char *reason)
{
    for (const struct handle *handle = handle_first(session); handle;
         handle = handle_next(handle)) {
        if (handle->participant && handle->participant->state == PARTICIPANT_OPEN) {
            entry_lose_participant(handle->entry, handle->participant, 0, reason);
            session->left_unfinished = true;
        }
    }
}

/* Removes the session from its launch's list of sessions for its rank, and from the launch's
 * counts. */
static void leave_launch(struct session *session)
{
    struct launch *launch = session->launch;
    DOUBLY_REMOVE_BY(launch->slots[session->rank].sessions, session, prev_of_rank, next_of_rank);
    launch->session_count--;
    launch->connected_count -= session->waker != NULL;
    session->job->aggregator->connected_workers -= session->waker != NULL;
    launch_update_lists(launch);
}

void session_free(struct session *session)
{
    struct job *job = session->job;
    session_drop_handles(session);
    if (session->launch)
        leave_launch(session);
    session_set_read_only(session, false);
    hash_table_remove(&job->sessions, &session->in_table);
    if (!session->waker)
        DOUBLY_REMOVE(job->detached, session);
    worker_info_assign(&session->worker, NULL);
    free(session);
}

/* For a session that is ending: records in its launch when and how its rank left, unless the rank's
 * own process has another session. Leaving a dataset unfinished counts as a loss. Otherwise a child
 * process leaves the recorded manner as it was. */
static void note_departure(const struct session *session, enum departure departure, int64_t now)
{
    const struct rank_slot *slot = &session->launch->slots[session->rank];
    for (const struct session *other = slot->sessions; other; other = other->next_of_rank)
        if (other != session && !other->is_child)
            return;
    if (session->is_child && !session->left_unfinished)
        departure = slot->departure;
    else if (departure == DEPARTURE_CLEAN && session->left_unfinished)
        departure = DEPARTURE_LOST;
    launch_depart(session->launch, session->rank, &session->process, departure, now);
}

/* Logs that a worker has gone, marks its rank as lost in the datasets that it had open, frees its
 * session and deletes its journal file. `what` completes a message that begins with the worker's
 * rank and pid. `departure` is DEPARTURE_CLEAN for a worker that said goodbye. */
static void end_session(struct session *session, const char *what, enum departure departure,
                        int64_t now)
{
    struct job *job = session->job;
    struct worker_status *worker = &session->worker->status;
    bool is_lost = departure != DEPARTURE_CLEAN;
    if (is_lost)
        session_log(session, LOG_INFO, "worker_lost", what);
    else
        session_log(session, LOG_DEBUG, "worker_left", "left");
    worker->presence = is_lost ? WORKER_LOST : WORKER_LEFT;
    if (is_lost && session->launch)
        JOB_COUNTER_ADD(&job->context, workers_lost, 1);

    struct muster_error reason;
    error_set(&reason, 0, "(pid %u on %s) %s", worker->pid, worker->host, what);
    lose_open_datasets(session, reason.message);
    if (session->launch)
        note_departure(session, departure, now);
    /* The record keeps a restart from reviving the session while its file awaits removal. */
    bool is_recorded = record_append(&session->log, RECORD_END, NULL, 0, NULL) == 0;
    journal_discard(&session->log, is_recorded ? REMOVE_IN_BACKGROUND : REMOVE_AFTER_UNLOCK);
    waker_wake(job->aggregator->ticker);
    session_free(session);
}

void session_leave(struct session *session, int64_t now)
{
    end_session(session, "exited without finishing", DEPARTURE_CLEAN, now);
}

void session_expire(struct session *session, int64_t now)
{
    char what[128];
    snprintf(what, sizeof what, "%s for a lease of %g s",
             session->waker ? "was silent" : "lost its connection and stayed away",
             seconds_of(session->job->context.lease_ms));
    end_session(session, what, session->waker ? DEPARTURE_SILENT : DEPARTURE_LOST, now);
}

void session_expel(struct session *session, const char *reason, int64_t now)
{
    end_session(session, reason, DEPARTURE_LOST, now);
}

int fail_lease_ended(const struct aggregator *aggregator, struct muster_error *error)
{
    return FAIL(error, MUSTER_E_DISCONNECTED,
                "it heard nothing from this worker for a lease of %g s, and gave it up; if such "
                "pauses are normal, raise --lease",
                seconds_of(aggregator->lease_ms));
}
