/* Requests that are answered later: waits for a dataset, and work for the pool. */
#include <stdlib.h>

#include "common/table/gather.h"
#include "server/connection/errand.h"

static void errand_free(struct errand *errand)
{
    outcome_unreference(errand->outcome);
    result_unreference(errand->handle.result);
    dataset_unreference(errand->handle.dataset);
    buffer_free(&errand->input);
    buffer_free(&errand->output);
    free(errand);
}

/* Takes over `draft.input`, and takes references of its own on `draft.handle`. */
static int add_errand(struct connection *connection, struct errand draft,
                      struct muster_error *error)
{
    size_t pending = 0;
    for (const struct errand *at = connection->errands; at; at = at->next)
        pending++;
    bool allowed = pending < MAX_PENDING_REQUESTS;
    struct errand *errand = allowed && !draft.input.failed ? malloc(sizeof *errand) : NULL;
    if (!errand) {
        buffer_free(&draft.input);
        if (allowed)
            return FAIL_MEMORY(error);
        return FAIL(error, MUSTER_E_LIMIT, "a worker may have %d waits and reads under way at once",
                    MAX_PENDING_REQUESTS);
    }
    *errand = draft;
    errand->next = connection->errands;
    errand->aggregator = connection->aggregator;
    errand->connection = connection;
    dataset_reference(errand->handle.dataset);
    result_reference(errand->handle.result);
    connection->errands = errand;
    if (errand->kind == ERRAND_READ || errand->kind == ERRAND_EVAL)
        errand_start(errand);
    return 0;
}

static void score_further(struct errand *errand)
{
    result_score(errand->handle.result, errand->input.data, errand->metric_count,
                 errand->aggregator->pool, &errand->output, &errand->error);
    struct codec none_promised = codec_writer(&errand->output);
    metrics_codec(&none_promised, NULL, &(size_t){0});
}

static void run_on_pool(struct task *task)
{
    struct errand *errand = CONTAINER_OF(task, struct errand, task);
    struct aggregator *aggregator = errand->aggregator;
    struct result *result = errand->handle.result;
    pthread_mutex_lock(&aggregator->lock);
    bool cancelled = !errand->connection;
    if (cancelled)
        errand_free(errand);
    pthread_mutex_unlock(&aggregator->lock);
    if (cancelled)
        return;
    if (errand->kind == ERRAND_WAIT)
        result_build(result, aggregator->pool, &errand->error);
    else if (errand->kind == ERRAND_EVAL)
        score_further(errand);
    else
        table_encode_rows(&result->table, errand->first_row, (const uint32_t *)errand->input.data,
                          errand->input.size / sizeof(uint32_t), &errand->output, &errand->error);
    pthread_mutex_lock(&aggregator->lock);
    errand->state = ERRAND_DONE;
    if (errand->connection)
        errand->connection->waker->wake(errand->connection->waker);
    else
        errand_free(errand);
    pthread_mutex_unlock(&aggregator->lock);
}

void errand_start(struct errand *errand)
{
    errand->state = ERRAND_RUNNING;
    errand->task.run = run_on_pool;
    pool_submit(errand->aggregator->pool, &errand->task);
}

int errand_read(struct connection *connection, uint32_t request, const struct read_request *read,
                struct result *result, struct muster_error *error)
{
    struct errand draft = {.kind = ERRAND_READ,
                           .request = request,
                           .handle = {.dataset = result->dataset, .result = result},
                           .first_row = read->first_row};
    buffer_append(&draft.input, read->fields, read->field_count * sizeof *read->fields);
    return add_errand(connection, draft, error);
}

int errand_eval(struct connection *connection, uint32_t request, const struct eval_request *eval,
                const struct handle *source, struct muster_error *error)
{
    TRY(metric_specs_check(eval->metrics, eval->metric_count, error));
    struct errand draft = {.kind = ERRAND_EVAL,
                           .request = request,
                           .handle = *source,
                           .metric_count = eval->metric_count};
    draft.handle.number = eval->result;
    for (size_t i = 0; i < eval->metric_count; i++)
        metric_spec_append(&draft.input, &eval->metrics[i]);
    return add_errand(connection, draft, error);
}

int errand_wait(struct connection *connection, uint32_t request, const struct wait_request *wait,
                struct dataset *dataset, int64_t now, struct muster_error *error)
{
    dataset->failure.code = 0; /* there may be room for it now */
    struct errand draft = {.kind = ERRAND_WAIT,
                           .request = request,
                           .handle = {.number = wait->result, .dataset = dataset},
                           .wait = *wait,
                           .deadline = now + wait->timeout_ms};
    return add_errand(connection, draft, error);
}

int errand_give(struct connection *connection, uint32_t request, const struct handle *made,
                struct muster_error *error)
{
    struct errand draft = {.kind = ERRAND_WAIT,
                           .state = ERRAND_DONE,
                           .request = request,
                           .handle = *made,
                           .wait.partial = true};
    return add_errand(connection, draft, error);
}

int errand_postpone(struct connection *connection, const struct message *message, uint32_t handle,
                    struct dataset *dataset, struct muster_error *error)
{
    struct errand draft = {.kind = ERRAND_POSTPONED,
                           .request = message->request,
                           .handle = {.number = handle, .dataset = dataset},
                           .postponed_type = message->type};
    buffer_append(&draft.input, message->body.in, message->body.size);
    return add_errand(connection, draft, error);
}

static void cancel(struct errand **at)
{
    struct errand *errand = *at;
    *at = errand->next;
    if (errand->state == ERRAND_RUNNING)
        errand->connection = NULL;
    else
        errand_free(errand);
}

void errands_cancel(struct connection *connection, uint32_t handle)
{
    struct errand **at = &connection->errands;
    while (*at && (!handle || (*at)->handle.number != handle))
        at = &(*at)->next;
    if (*at)
        cancel(at);
}

void errands_cancel_all(struct connection *connection)
{
    while (connection->errands)
        cancel(&connection->errands);
}

static int64_t review(struct errand *errand, int64_t now)
{
    if (errand->kind == ERRAND_WAIT)
        return wait_review(errand, now);
    if (!errand->handle.dataset->busy) {
        error_copy(&errand->error, &errand->handle.dataset->failure);
        errand->state = ERRAND_DONE;
    }
    return NEVER;
}

static const struct outcome *outcome_of(const struct errand *errand)
{
    return errand->outcome ? errand->outcome : errand->handle.result->outcome;
}

static int add_promised(struct errand *errand)
{
    const struct outcome *outcome = outcome_of(errand);
    const struct dataset *dataset = errand->handle.dataset;
    if (outcome->code && !errand->wait.partial)
        return FAIL(&errand->error, outcome->code, "%s", outcome->problem);
    promises_encode(dataset, outcome == dataset->outcome && !outcome->code, &errand->output);
    return 0;
}

/* Gives the worker a handle on the result of a wait or an eval that succeeded. */
static int keep_result(struct errand *errand, struct session *session)
{
    TRY(errand->error.code);
    if (errand->kind == ERRAND_WAIT)
        TRY(add_promised(errand));
    if (errand->output.failed)
        return FAIL_MEMORY(&errand->error);
    struct handle made = errand->handle;
    const struct handle *handle = session_handle(session, made.number);
    if (handle && handle->kind < HANDLE_RESULT)
        return FAIL(&errand->error, MUSTER_E_INVALID, "handle %u is in use", handle->number);
    session_release_handle(session, made.number); /* from an answer that was lost */
    TRY(session_reserve_handle(session, &errand->error));
    if (!made.dataset->shards) /* its rows were removed meanwhile */
        made.result = NULL;
    session_add_handle(session, made);
    return 0;
}

static void answer(struct connection *connection, const struct errand *errand)
{
    if (errand->error.code) {
        connection_send_failure(connection, MESSAGE_FAILED, errand->request, 0, &errand->error);
        return;
    }
    const struct outcome *outcome = outcome_of(errand);
    struct codec body = channel_begin(&connection->channel, MESSAGE_REPLY, errand->request);
    if (errand->kind != ERRAND_READ)
        buffer_append(body.out, outcome->encoded.data,
                      errand->kind == ERRAND_WAIT ? outcome->encoded.size : outcome->summary_size);
    buffer_append(body.out, errand->output.data, errand->output.size);
    channel_end(&connection->channel);
}

static void repeat(struct connection *connection, const struct errand *errand, int64_t now)
{
    struct message message = {errand->postponed_type, errand->request,
                              codec_reader(errand->input.data, errand->input.size)};
    struct muster_error error;
    request_handle(connection, &message, now, &error); /* it was well formed the first time */
    codec_free(&message.body);
}

/* Moves the errands that are done to a list of their own. Returns the next deadline. */
static int64_t collect(struct connection *connection, int64_t now, struct errand **done)
{
    struct session *session = connection->session;
    int64_t next = NEVER;
    session->waiting = false;
    for (struct errand **at = &connection->errands; *at;) {
        struct errand *errand = *at;
        int64_t due = errand->state == ERRAND_WAITING ? review(errand, now) : NEVER;
        next = MIN(next, due);
        session->waiting |= errand->state == ERRAND_WAITING;
        if (errand->state != ERRAND_DONE) {
            at = &errand->next;
            continue;
        }
        if (errand->kind == ERRAND_WAIT || errand->kind == ERRAND_EVAL)
            keep_result(errand, session);
        *at = errand->next;
        errand->next = *done;
        *done = errand;
    }
    return next;
}

int64_t errands_step(struct connection *connection, int64_t now)
{
    if (!connection->errands)
        return NEVER;
    struct errand *done = NULL;
    pthread_mutex_lock(&connection->aggregator->lock);
    int64_t next = collect(connection, now, &done);
    pthread_mutex_unlock(&connection->aggregator->lock);

    while (done) {
        struct errand *errand = done;
        done = errand->next;
        if (errand->kind == ERRAND_POSTPONED && !errand->error.code) {
            repeat(connection, errand, now);
            next = now; /* it may have become another errand */
        } else {
            answer(connection, errand);
        }
        errand_free(errand);
    }
    return next;
}
