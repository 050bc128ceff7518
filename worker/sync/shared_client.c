#include "worker/sync/shared_client.h"

#include <sys/eventfd.h>
#include <unistd.h>

enum { INTERRUPT_CHECK_MS = 100 };

void shared_client_init(struct shared_client *shared)
{
    shared->ring.file = shared->wake_fd = -1;
    shared->client.uplink.ring = &shared->ring;
    pthread_mutex_init(&shared->lock, NULL);
    pthread_mutex_init(&shared->push_lock, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&shared->stepped, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

void shared_client_destroy(struct shared_client *shared)
{
    if (shared->wake_fd >= 0)
        close(shared->wake_fd);
    pthread_cond_destroy(&shared->stepped);
    pthread_mutex_destroy(&shared->push_lock);
    pthread_mutex_destroy(&shared->lock);
}

void shared_client_wake(struct shared_client *shared)
{
    eventfd_write(shared->wake_fd, 1);
}

int shared_client_check_interrupt(const struct shared_client *shared, struct muster_error *error)
{
    if (shared->interrupted && shared->interrupted(shared->context))
        return FAIL(error, MUSTER_E_INTERRUPTED, "interrupted");
    return 0;
}

/* Fails with MUSTER_E_TIMEOUT for a wait for `what`. The message gives the likely cause: a GPU copy
 * that has not run, or a connection that is down. */
static int fail_with_timeout(const struct shared_client *shared, int64_t timeout_ms,
                             const char *what, struct muster_error *error)
{
    const struct client *client = &shared->client;
    const struct uplink *uplink = &client->uplink;
    if (client_is_ready(client) && uplink->has_send_limit && uplink->stored == uplink->send_limit &&
        uplink->send_limit < atomic_load(&shared->ring.head))
        return FAIL(error, MUSTER_E_TIMEOUT,
                    "timed out after %g s waiting for %s: a push is still behind earlier work on "
                    "its CUDA stream, such as a long kernel or a stuck collective",
                    seconds_of(timeout_ms), what);
    const char *trouble = "";
    if (client->state != CLIENT_LOGGED_IN)
        trouble = client->error.message;
    else if (!client_is_ready(client))
        trouble = uplink->last_failure.message;
    return FAIL(error, MUSTER_E_TIMEOUT, "timed out after %g s waiting for %s (%s%s%s)",
                seconds_of(timeout_ms), what, client->address, *trouble ? ", reconnecting: " : "",
                trouble);
}

int shared_client_wait(struct shared_client *shared, wait_condition *condition, void *argument,
                       int64_t timeout_ms, const char *what, struct muster_error *error)
{
    int64_t now = clock_ms();
    int64_t deadline = now + timeout_ms;
    int64_t check_at = now + INTERRUPT_CHECK_MS;
    for (; !condition(shared, argument); now = clock_ms()) {
        if (shared->client.state == CLIENT_ENDED)
            return error_copy(error, &shared->client.error);
        if (now >= deadline)
            return fail_with_timeout(shared, timeout_ms, what, error);
        if (now < check_at) {
            struct timespec until = time_from_now(CLOCK_MONOTONIC, MIN(deadline, check_at) - now);
            pthread_cond_timedwait(&shared->stepped, &shared->lock, &until);
            continue;
        }
        check_at = now + INTERRUPT_CHECK_MS;
        void (*while_waiting)(void) = shared->while_waiting;
        pthread_mutex_unlock(&shared->lock);
        if (while_waiting)
            while_waiting();
        int status = shared_client_check_interrupt(shared, error);
        pthread_mutex_lock(&shared->lock);
        TRY(status);
    }
    return 0;
}

/* A wait_condition: whether the client is logged in and, unless it only reads results, has a data
 * link to push rows over. */
static bool is_ready(struct shared_client *shared, void *unused)
{
    (void)unused;
    return client_is_ready(&shared->client);
}

int shared_client_wait_until_ready(struct shared_client *shared, int64_t timeout_ms,
                                   const char *what, struct muster_error *error)
{
    return shared_client_wait(shared, is_ready, NULL, timeout_ms, what, error);
}

int shared_client_stall(struct shared_client *shared, wait_condition *condition, void *argument,
                        const char *what, struct muster_error *error)
{
    int64_t started_at = clock_ms();
    shared_client_wake(shared);
    pthread_mutex_lock(&shared->lock);
    int status = shared_client_wait(shared, condition, argument, shared->timeout_ms, what, error);
    pthread_mutex_unlock(&shared->lock);
    shared->stalls++;
    shared->stalled_ms += (uint64_t)(clock_ms() - started_at);
    return status;
}

int shared_client_wait_for_push_lock(struct shared_client *shared, struct muster_error *error)
{
    int64_t timeout_ms = shared->timeout_ms;
    for (int64_t deadline = clock_ms() + timeout_ms; clock_ms() < deadline;) {
        struct timespec until = time_from_now(CLOCK_REALTIME, INTERRUPT_CHECK_MS);
        if (pthread_mutex_timedlock(&shared->push_lock, &until) == 0)
            return 0;
        TRY(shared_client_check_interrupt(shared, error));
    }
    return FAIL(error, MUSTER_E_TIMEOUT, "timed out after %g s waiting for another thread's push",
                seconds_of(timeout_ms));
}

/* Takes `lock`, queues the request and wakes the progress thread. After a success `lock` is still
 * held. A request that is NULL or has an incomplete body fails as out of memory, and is freed. */
static int submit_and_keep_lock(struct shared_client *shared, struct request *request,
                                struct muster_error *error)
{
    if (!request || request->body.failed) {
        request_free(request);
        return FAIL_MEMORY(error);
    }
    pthread_mutex_lock(&shared->lock);
    client_submit(&shared->client, request);
    shared_client_wake(shared);
    return 0;
}

/* A wait_condition: whether the request has its answer, or has failed. */
static bool is_answered(struct shared_client *shared, void *request)
{
    (void)shared;
    return ((const struct request *)request)->done;
}

int shared_client_call(struct shared_client *shared, struct request *request, int64_t timeout_ms,
                       struct buffer *reply, struct muster_error *error)
{
    TRY(submit_and_keep_lock(shared, request, error));
    const char *what = request->after > shared->client.uplink.stored
                           ? "the aggregator to acknowledge this rank's rows, and answer"
                           : "the aggregator to answer";
    int status = shared_client_wait(shared, is_answered, request, timeout_ms, what, error);
    if (!request->done)
        client_withdraw(&shared->client, request);
    pthread_mutex_unlock(&shared->lock);

    if (status == 0)
        status = error_copy(error, &request->error);
    if (status == 0 && reply) {
        *reply = request->reply;
        request->reply = (struct buffer){0};
    }
    request_free(request);
    return status;
}

int shared_client_post(struct shared_client *shared, struct request *request,
                       struct muster_error *error)
{
    if (request)
        request->detached = true;
    TRY(submit_and_keep_lock(shared, request, error));
    bool ended = shared->client.state == CLIENT_ENDED;
    int status = ended ? error_copy(error, &shared->client.error) : 0;
    pthread_mutex_unlock(&shared->lock);
    return status;
}

void shared_client_release_handle(struct shared_client *shared, uint32_t handle, uint64_t after)
{
    /* If this cannot be sent, the aggregator forgets the handle when the session ends. */
    struct handle_request body = {.handle = handle};
    shared_client_post(shared, handle_request_new(REQUEST_RELEASE, after, body), NULL);
}
