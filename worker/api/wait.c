/* Everything that blocks a caller, each with a deadline and the chance to interrupt. */
#include "worker/api/worker.h"

enum { INTERRUPT_CHECK_MS = 100 };

static int check_interrupt(const muster_worker *worker, struct muster_error *error)
{
    const struct muster_options *options = &worker->config.options;
    if (options->interrupted && options->interrupted(options->context))
        return FAIL(error, MUSTER_E_INTERRUPTED, "interrupted");
    return 0;
}

static int time_out(const muster_worker *worker, int64_t timeout_ms, const char *what,
                    struct muster_error *error)
{
    const struct client *client = &worker->client;
    const struct uplink *uplink = &client->uplink;
    if (client_is_ready(client) && uplink->gated && uplink->stored == uplink->gate &&
        uplink->gate < atomic_load(&worker->ring.head))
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

int worker_wait(muster_worker *worker, wait_condition *condition, const void *argument,
                int64_t timeout_ms, const char *what, struct muster_error *error)
{
    int64_t now = clock_ms();
    int64_t deadline = now + timeout_ms;
    int64_t check_at = now + INTERRUPT_CHECK_MS;
    for (; !condition(worker, argument); now = clock_ms()) {
        if (worker->client.state == CLIENT_ENDED)
            return error_copy(error, &worker->client.error);
        if (now >= deadline)
            return time_out(worker, timeout_ms, what, error);
        if (now < check_at) {
            struct timespec until = time_from_now(CLOCK_MONOTONIC, MIN(deadline, check_at) - now);
            pthread_cond_timedwait(&worker->changed, &worker->lock, &until);
            continue;
        }
        check_at = now + INTERRUPT_CHECK_MS;
        pthread_mutex_unlock(&worker->lock);
        int status = check_interrupt(worker, error);
        pthread_mutex_lock(&worker->lock);
        TRY(status);
    }
    return 0;
}

int worker_stall(muster_worker *worker, wait_condition *condition, const void *argument,
                 const char *what, struct muster_error *error)
{
    int64_t started_at = clock_ms();
    progress_wake(worker);
    pthread_mutex_lock(&worker->lock);
    int status =
        worker_wait(worker, condition, argument, worker->config.options.timeout_ms, what, error);
    pthread_mutex_unlock(&worker->lock);
    worker->stalls++;
    worker->stalled_ms += (uint64_t)(clock_ms() - started_at);
    return status;
}

int worker_lock_pushes(muster_worker *worker, struct muster_error *error)
{
    if (pthread_mutex_trylock(&worker->push_lock) == 0)
        return 0;
    int64_t timeout_ms = worker->config.options.timeout_ms;
    for (int64_t deadline = clock_ms() + timeout_ms; clock_ms() < deadline;) {
        struct timespec until = time_from_now(CLOCK_REALTIME, INTERRUPT_CHECK_MS);
        if (pthread_mutex_timedlock(&worker->push_lock, &until) == 0)
            return 0;
        TRY(check_interrupt(worker, error));
    }
    return FAIL(error, MUSTER_E_TIMEOUT, "timed out after %g s waiting for another thread's push",
                seconds_of(timeout_ms));
}

/* Leaves `lock` held after a success. */
static int submit(muster_worker *worker, struct request *request, struct muster_error *error)
{
    if (!request || request->body.failed) {
        request_free(request);
        return FAIL_MEMORY(error);
    }
    pthread_mutex_lock(&worker->lock);
    client_submit(&worker->client, request);
    progress_wake(worker);
    return 0;
}

static bool is_answered(muster_worker *worker, const void *request)
{
    (void)worker;
    return ((const struct request *)request)->done;
}

int worker_call(muster_worker *worker, struct request *request, int64_t timeout_ms,
                struct buffer *reply, struct muster_error *error)
{
    TRY(submit(worker, request, error));
    const char *what = request->after > worker->client.uplink.stored
                           ? "the aggregator to acknowledge this rank's rows, and answer"
                           : "the aggregator to answer";
    int status = worker_wait(worker, is_answered, request, timeout_ms, what, error);
    if (!request->done)
        client_withdraw(&worker->client, request);
    pthread_mutex_unlock(&worker->lock);

    if (status == 0)
        status = error_copy(error, &request->error);
    if (status == 0 && reply) {
        *reply = request->reply;
        request->reply = (struct buffer){0};
    }
    request_free(request);
    return status;
}

int worker_post(muster_worker *worker, struct request *request, struct muster_error *error)
{
    if (request)
        request->detached = true;
    TRY(submit(worker, request, error));
    bool ended = worker->client.state == CLIENT_ENDED;
    int status = ended ? error_copy(error, &worker->client.error) : 0;
    pthread_mutex_unlock(&worker->lock);
    return status;
}

void worker_release_handle(muster_worker *worker, uint32_t handle, uint64_t after)
{
    /* If this cannot be sent, the aggregator lets go when the worker does. */
    struct handle_request body = {.handle = handle};
    worker_post(worker, handle_request_new(REQUEST_RELEASE, after, body), NULL);
}
