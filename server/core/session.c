#include "server/core/session.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/text.h"
#include "server/core/result.h"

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
    if (!nonce_equal(&hello->aggregator, &aggregator->identity))
        return FAIL(error, MUSTER_E_DISCONNECTED,
                    "the aggregator has restarted, and has lost the rows that this worker pushed; "
                    "run the job again");
    return session_describe_expiry(aggregator, error);
}

static int begin_session(struct aggregator *aggregator, struct job *job, const struct hello *hello,
                         int64_t now, struct session **out, struct muster_error *error)
{
    struct session *session = malloc(sizeof *session);
    if (!session)
        return FAIL_MEMORY(error);
    *session = (struct session){.aggregator = aggregator,
                                .job = job,
                                .identity = hello->session,
                                .process = hello->process,
                                .rank = hello->rank,
                                .pid = hello->pid};
    struct buffer host = {0};
    text_escape(&host, hello->host, strlen(hello->host), sizeof session->host - 8);
    snprintf(session->host, sizeof session->host, "%s", buffer_text(&host));
    buffer_free(&host);

    int status = hello->reader ? 0 : launch_admit(job, hello, now, &session->launch, error);
    if (status != 0) {
        free(session);
        return status;
    }
    session->next = job->sessions;
    job->sessions = session;
    aggregator->ticker->wake(aggregator->ticker);
    *out = session;
    return 0;
}

int session_attach(struct aggregator *aggregator, const struct hello *hello, struct waker *waker,
                   int64_t now, struct session **out, struct muster_error *error)
{
    char job_name[MAX_JOB_NAME_BYTES + 1];
    TRY(token_verify(&aggregator->secret, hello->token, job_name, error));
    TRY(check_hello(hello, error));
    struct job *job = aggregator_job(aggregator, job_name);
    if (!job)
        return FAIL_MEMORY(error);

    struct session *session = job->sessions;
    while (session && !nonce_equal(&session->identity, &hello->session))
        session = session->next;
    if (!session && !nonce_equal(&hello->aggregator, &(struct nonce){{0}}))
        return refuse_forgotten(aggregator, hello, error);
    if (!session)
        TRY(begin_session(aggregator, job, hello, now, &session, error));

    *out = session->waker ? NULL : session;
    if (session->waker) {
        session->evicted = true;
        session->waker->wake(session->waker);
    } else {
        session->waker = waker;
        session->heard_at = now;
    }
    return 0;
}

void session_detach(struct session *session, int64_t now)
{
    session->waker = NULL;
    session->evicted = false;
    session->waiting = false;
    session->detached_at = now;
    session->aggregator->ticker->wake(session->aggregator->ticker);
}

static void lose_open_shards(struct session *session, int fault, const char *fate)
{
    for (size_t i = 0; i < session->handle_count; i++) {
        struct handle *handle = &session->handles[i];
        if (handle->shard && handle->shard->state == SHARD_OPEN) {
            dataset_lose(handle->dataset, handle->shard, fault, fate);
            session->gave_up = true;
        }
    }
}

void session_supersede(struct session *session, const char *successor)
{
    if (session->superseded_by)
        return;
    session->superseded_by = successor;
    char fate[128];
    snprintf(fate, sizeof fate, "was replaced by %s", successor);
    lose_open_shards(session, MUSTER_E_SUPERSEDED, fate);
}

/* `lost_at` is NEVER for a worker that said goodbye. */
static void end(struct session *session, const char *what, int64_t lost_at, int64_t now)
{
    struct muster_error fate;
    error_set(&fate, 0, "(pid %u on %s) %s", session->pid, session->host, what);
    session->waiting = false;
    lose_open_shards(session, 0, fate.message);
    struct launch *launch = session->launch;
    if (launch && !session->superseded_by) {
        struct seat *seat = &launch->seats[session->rank];
        seat->sessions--;
        seat->left_at = now;
        if (lost_at != NEVER || session->gave_up) {
            seat->lost = true;
            launch->first_loss_at = MIN(launch->first_loss_at, MIN(lost_at, now));
        }
        session->aggregator->ticker->wake(session->aggregator->ticker);
    }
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

static void drop_references(struct handle *handle)
{
    if (handle->shard)
        promises_abandon(handle->dataset, handle->shard);
    shard_unreference(handle->shard);
    result_unreference(handle->result);
}

void session_free(struct session *session)
{
    struct session **at = &session->job->sessions;
    while (*at != session)
        at = &(*at)->next;
    *at = session->next;
    session_drop_push(session);
    for (size_t i = 0; i < session->handle_count; i++)
        drop_references(&session->handles[i]);
    free(session->handles);
    free(session);
}

struct handle *session_handle(const struct session *session, uint32_t number)
{
    /* The newest is the likeliest. */
    for (size_t i = session->handle_count; i-- > 0;)
        if (session->handles[i].number == number)
            return &session->handles[i];
    return NULL;
}

int session_reserve_handle(struct session *session, struct muster_error *error)
{
    if (session->handle_count == MAX_HANDLES)
        return FAIL(error, MUSTER_E_LIMIT,
                    "this worker holds %d datasets and results, which is the limit; free some",
                    MAX_HANDLES);
    if (session->handle_count < session->handle_capacity)
        return 0;
    size_t capacity = 2 * session->handle_capacity + 4;
    struct handle *handles = realloc(session->handles, capacity * sizeof *handles);
    if (!handles)
        return FAIL_MEMORY(error);
    session->handles = handles;
    session->handle_capacity = capacity;
    return 0;
}

struct handle *session_add_handle(struct session *session, struct handle handle)
{
    session->handles[session->handle_count] = handle;
    return &session->handles[session->handle_count++];
}

void session_release_handle(struct session *session, uint32_t number)
{
    struct handle *handle = session_handle(session, number);
    if (!handle)
        return;
    if (handle->shard && handle->shard->state == SHARD_OPEN) {
        dataset_lose(handle->dataset, handle->shard, 0, "let go of it without finishing");
        session->gave_up = true;
    }
    if (session->push.handle == number)
        session_drop_push(session);
    drop_references(handle);
    *handle = session->handles[--session->handle_count];
}

void session_drop_push(struct session *session)
{
    struct inbound_push *push = &session->push;
    if (push->bytes)
        shard_unreserve(push->shard, push->size);
    *push = (struct inbound_push){0};
}
