/* Requests that are answered later: waits for a dataset, and work for the pool. */
#include <stdlib.h>

#include "common/table/gather.h"
#include "server/connection/pending.h"

static void pending_free(struct pending_request *pending)
{
    result_summary_unreference(pending->outcome);
    result_unreference(pending->handle.result);
    dataset_unreference(pending->handle.dataset);
    buffer_free(&pending->input);
    buffer_free(&pending->output);
    free(pending);
}

/* Takes over `draft.input`, and takes references of its own on `draft.handle`. */
static int add_pending(struct connection *connection, struct pending_request draft,
                       struct muster_error *error)
{
    size_t count = 0;
    for (const struct pending_request *at = connection->pending_requests; at; at = at->next)
        count++;
    bool allowed = count < MAX_PENDING_REQUESTS;
    struct pending_request *pending =
        allowed && !draft.input.failed ? malloc(sizeof *pending) : NULL;
    if (!pending) {
        buffer_free(&draft.input);
        if (allowed)
            return FAIL_MEMORY(error);
        return FAIL(error, MUSTER_E_LIMIT, "a worker may have %d waits and reads under way at once",
                    MAX_PENDING_REQUESTS);
    }
    *pending = draft;
    pending->next = connection->pending_requests;
    pending->aggregator = connection->aggregator;
    pending->connection = connection;
    dataset_reference(pending->handle.dataset);
    result_reference(pending->handle.result);
    connection->pending_requests = pending;
    if (pending->kind == PENDING_READ || pending->kind == PENDING_EVAL)
        pending_start(pending);
    return 0;
}

static void score_further(struct pending_request *pending)
{
    result_score(pending->handle.result, pending->input.data, pending->metric_count,
                 pending->aggregator->pool, &pending->output, &pending->error);
    struct codec none_promised = codec_writer(&pending->output);
    metrics_codec(&none_promised, NULL, &(size_t){0});
}

static void run_on_pool(struct task *task)
{
    struct pending_request *pending = CONTAINER_OF(task, struct pending_request, task);
    struct aggregator *aggregator = pending->aggregator;
    struct result *result = pending->handle.result;
    pthread_mutex_lock(&aggregator->lock);
    bool cancelled = !pending->connection;
    if (cancelled)
        pending_free(pending);
    pthread_mutex_unlock(&aggregator->lock);
    if (cancelled)
        return;
    if (pending->kind == PENDING_WAIT)
        result_build(result, aggregator->pool, &pending->error);
    else if (pending->kind == PENDING_EVAL)
        score_further(pending);
    else
        table_encode_rows(&result->table, pending->first_row, (const uint32_t *)pending->input.data,
                          pending->input.size / sizeof(uint32_t), &pending->output,
                          &pending->error);
    pthread_mutex_lock(&aggregator->lock);
    pending->state = PENDING_DONE;
    if (pending->connection)
        pending->connection->waker->wake(pending->connection->waker);
    else
        pending_free(pending);
    pthread_mutex_unlock(&aggregator->lock);
}

void pending_start(struct pending_request *pending)
{
    pending->state = PENDING_RUNNING;
    pending->task.run = run_on_pool;
    pool_submit(pending->aggregator->pool, &pending->task);
}

int pending_read(struct connection *connection, uint32_t request, const struct read_request *read,
                 struct result *result, struct muster_error *error)
{
    struct pending_request draft = {.kind = PENDING_READ,
                                    .request = request,
                                    .handle = {.dataset = result->dataset, .result = result},
                                    .first_row = read->first_row};
    buffer_append(&draft.input, read->fields, read->field_count * sizeof *read->fields);
    return add_pending(connection, draft, error);
}

int pending_eval(struct connection *connection, uint32_t request, const struct eval_request *eval,
                 const struct handle *source, struct muster_error *error)
{
    TRY(metric_specs_check(eval->metrics, eval->metric_count, error));
    struct pending_request draft = {.kind = PENDING_EVAL,
                                    .request = request,
                                    .handle = *source,
                                    .metric_count = eval->metric_count};
    draft.handle.number = eval->result;
    for (size_t i = 0; i < eval->metric_count; i++)
        metric_spec_append(&draft.input, &eval->metrics[i]);
    return add_pending(connection, draft, error);
}

int pending_wait(struct connection *connection, uint32_t request, const struct wait_request *wait,
                 struct dataset *dataset, int64_t now, struct muster_error *error)
{
    dataset->failure.code = 0; /* there may be room for it now */
    struct pending_request draft = {.kind = PENDING_WAIT,
                                    .request = request,
                                    .handle = {.number = wait->result, .dataset = dataset},
                                    .wait = *wait,
                                    .deadline = now + wait->timeout_ms};
    return add_pending(connection, draft, error);
}

int pending_give(struct connection *connection, uint32_t request, const struct handle *made,
                 struct muster_error *error)
{
    struct pending_request draft = {.kind = PENDING_WAIT,
                                    .state = PENDING_DONE,
                                    .request = request,
                                    .handle = *made,
                                    .wait.partial = true};
    return add_pending(connection, draft, error);
}

int pending_postpone(struct connection *connection, const struct message *message, uint32_t handle,
                     struct dataset *dataset, struct muster_error *error)
{
    struct pending_request draft = {.kind = PENDING_POSTPONED,
                                    .request = message->request,
                                    .handle = {.number = handle, .dataset = dataset},
                                    .postponed_type = message->type};
    buffer_append(&draft.input, message->body.in, message->body.size);
    return add_pending(connection, draft, error);
}

static void cancel(struct pending_request **at)
{
    struct pending_request *pending = *at;
    *at = pending->next;
    if (pending->state == PENDING_RUNNING)
        pending->connection = NULL;
    else
        pending_free(pending);
}

void pending_cancel(struct connection *connection, uint32_t handle)
{
    struct pending_request **at = &connection->pending_requests;
    while (*at && (!handle || (*at)->handle.number != handle))
        at = &(*at)->next;
    if (*at)
        cancel(at);
}

void pending_cancel_all(struct connection *connection)
{
    while (connection->pending_requests)
        cancel(&connection->pending_requests);
}

static int64_t review(struct pending_request *pending, int64_t now)
{
    if (pending->kind == PENDING_WAIT)
        return wait_review(pending, now);
    if (!pending->handle.dataset->busy) {
        error_copy(&pending->error, &pending->handle.dataset->failure);
        pending->state = PENDING_DONE;
    }
    return NEVER;
}

static const struct result_summary *outcome_of(const struct pending_request *pending)
{
    return pending->outcome ? pending->outcome : pending->handle.result->outcome;
}

static int add_promised(struct pending_request *pending)
{
    const struct result_summary *outcome = outcome_of(pending);
    const struct dataset *dataset = pending->handle.dataset;
    if (outcome->code && !pending->wait.partial)
        return FAIL(&pending->error, outcome->code, "%s", outcome->problem);
    promises_encode(dataset, outcome == dataset->outcome && !outcome->code, &pending->output);
    return 0;
}

/* Gives the worker a handle on the result of a wait or an eval that succeeded. */
static int keep_result(struct pending_request *pending, struct session *session)
{
    TRY(pending->error.code);
    if (pending->kind == PENDING_WAIT)
        TRY(add_promised(pending));
    if (pending->output.failed)
        return FAIL_MEMORY(&pending->error);
    struct handle made = pending->handle;
    const struct handle *handle = session_handle(session, made.number);
    if (handle && handle->kind < HANDLE_RESULT)
        return FAIL(&pending->error, MUSTER_E_INVALID, "handle %u is in use", handle->number);
    session_release_handle(session, made.number); /* from an answer that was lost */
    TRY(session_reserve_handle(session, &pending->error));
    if (!made.dataset->participants) /* its rows were removed meanwhile */
        made.result = NULL;
    session_add_handle(session, made);
    return 0;
}

static void answer(struct connection *connection, const struct pending_request *pending)
{
    if (pending->error.code) {
        connection_send_failure(connection, MESSAGE_FAILED, pending->request, 0, &pending->error);
        return;
    }
    const struct result_summary *outcome = outcome_of(pending);
    struct codec body = channel_begin(&connection->channel, MESSAGE_REPLY, pending->request);
    if (pending->kind != PENDING_READ)
        buffer_append(body.out, outcome->encoded.data,
                      pending->kind == PENDING_WAIT ? outcome->encoded.size
                                                    : outcome->summary_size);
    buffer_append(body.out, pending->output.data, pending->output.size);
    channel_end(&connection->channel);
}

static void repeat(struct connection *connection, const struct pending_request *pending,
                   int64_t now)
{
    struct message message = {pending->postponed_type, pending->request,
                              codec_reader(pending->input.data, pending->input.size)};
    struct muster_error error;
    request_handle(connection, &message, now, &error); /* it was well formed the first time */
    codec_free(&message.body);
}

/* Moves the pending_requests that are done to a list of their own. Returns the next deadline. */
static int64_t collect(struct connection *connection, int64_t now, struct pending_request **done)
{
    struct session *session = connection->session;
    int64_t next = NEVER;
    session->waiting = false;
    for (struct pending_request **at = &connection->pending_requests; *at;) {
        struct pending_request *pending = *at;
        int64_t due = pending->state == PENDING_WAITING ? review(pending, now) : NEVER;
        next = MIN(next, due);
        session->waiting |= pending->state == PENDING_WAITING;
        if (pending->state != PENDING_DONE) {
            at = &pending->next;
            continue;
        }
        if (pending->kind == PENDING_WAIT || pending->kind == PENDING_EVAL)
            keep_result(pending, session);
        *at = pending->next;
        pending->next = *done;
        *done = pending;
    }
    return next;
}

int64_t pending_step(struct connection *connection, int64_t now)
{
    if (!connection->pending_requests)
        return NEVER;
    struct pending_request *done = NULL;
    pthread_mutex_lock(&connection->aggregator->lock);
    int64_t next = collect(connection, now, &done);
    pthread_mutex_unlock(&connection->aggregator->lock);

    while (done) {
        struct pending_request *pending = done;
        done = pending->next;
        if (pending->kind == PENDING_POSTPONED && !pending->error.code) {
            repeat(connection, pending, now);
            next = now; /* it may have become another pending */
        } else {
            answer(connection, pending);
        }
        pending_free(pending);
    }
    return next;
}
