/* Requests that are answered later: waits for a dataset, and work for the pool. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/text.h"
#include "server/assembly/gather.h"
#include "server/core/connection.h"
#include "server/core/result.h"

enum errand_kind {
    ERRAND_WAIT,
    ERRAND_EVAL,
    ERRAND_READ
};
enum errand_state {
    ERRAND_WAITING,
    ERRAND_RUNNING,
    ERRAND_DONE
};

struct errand {
    struct errand *next;
    struct task task;
    struct aggregator *aggregator;
    struct connection *connection; /* NULL once cancelled, when the pool frees it instead */
    enum errand_kind kind;
    enum errand_state state;
    uint32_t request;
    uint32_t new_handle; /* unless it is a read */
    struct result *result;
    struct muster_error error;
    struct buffer output; /* the end of the reply: promised metrics, further ones, or rows */

    struct dataset *dataset;
    struct wait_request wait;
    int64_t deadline;

    struct metric_call *calls;
    size_t call_count;

    int64_t first_row;
    size_t field_count;
    uint32_t fields[];
};

static void errand_free(struct errand *errand)
{
    result_unreference(errand->result);
    buffer_free(&errand->output);
    free(errand->calls);
    free(errand);
}

static int errand_new(struct connection *connection, enum errand_kind kind, uint32_t request,
                      size_t field_count, struct errand **out, struct muster_error *error)
{
    size_t pending = 0;
    for (const struct errand *at = connection->errands; at; at = at->next)
        pending++;
    if (pending == MAX_PENDING_REQUESTS)
        return FAIL(error, MUSTER_E_LIMIT, "a worker may have %d waits and reads under way at once",
                    MAX_PENDING_REQUESTS);
    struct errand *errand = malloc(sizeof *errand + field_count * sizeof errand->fields[0]);
    if (!errand)
        return FAIL_MEMORY(error);
    *errand = (struct errand){.next = connection->errands,
                              .aggregator = connection->aggregator,
                              .connection = connection,
                              .kind = kind,
                              .request = request,
                              .field_count = field_count};
    *out = connection->errands = errand;
    return 0;
}

static void score_further(struct errand *errand)
{
    struct metric_call *calls[MAX_METRICS];
    for (size_t i = 0; i < errand->call_count; i++)
        calls[i] = &errand->calls[i];
    result_score(errand->result, calls, errand->call_count, errand->aggregator->pool,
                 &errand->output, &errand->error);
    struct codec none_promised = codec_writer(&errand->output);
    metrics_codec(&none_promised, NULL, &(size_t){0});
}

static void run_on_pool(struct task *task)
{
    struct errand *errand = CONTAINER_OF(task, struct errand, task);
    struct aggregator *aggregator = errand->aggregator;
    if (errand->kind == ERRAND_WAIT)
        result_build(errand->result, aggregator->pool, &errand->error);
    else if (errand->kind == ERRAND_EVAL)
        score_further(errand);
    else
        table_encode_rows(&errand->result->table, errand->first_row, errand->fields,
                          errand->field_count, &errand->output, &errand->error);
    pthread_mutex_lock(&aggregator->lock);
    errand->state = ERRAND_DONE;
    if (errand->connection)
        errand->connection->waker->wake(errand->connection->waker);
    else
        errand_free(errand);
    pthread_mutex_unlock(&aggregator->lock);
}

static void start(struct errand *errand)
{
    errand->state = ERRAND_RUNNING;
    errand->task.run = run_on_pool;
    pool_submit(errand->aggregator->pool, &errand->task);
}

int errand_read(struct connection *connection, uint32_t request, const struct read_request *read,
                struct result *result, struct muster_error *error)
{
    struct errand *errand;
    TRY(errand_new(connection, ERRAND_READ, request, read->field_count, &errand, error));
    errand->result = result_reference(result);
    errand->first_row = read->first_row;
    memcpy(errand->fields, read->fields, read->field_count * sizeof errand->fields[0]);
    start(errand);
    return 0;
}

int errand_eval(struct connection *connection, uint32_t request, const struct eval_request *eval,
                struct result *result, struct muster_error *error)
{
    TRY(metric_specs_check(eval->metrics, eval->metric_count, error));
    struct metric_call *calls = calloc(eval->metric_count + 1, sizeof *calls);
    int status = calls ? 0 : FAIL_MEMORY(error);
    for (size_t i = 0; i < eval->metric_count && status == 0; i++)
        status = metric_parse(&eval->metrics[i], &calls[i], error);
    struct errand *errand;
    if (status == 0)
        status = errand_new(connection, ERRAND_EVAL, request, 0, &errand, error);
    if (status != 0) {
        free(calls);
        return status;
    }
    errand->new_handle = eval->result;
    errand->result = result_reference(result);
    errand->calls = calls;
    errand->call_count = eval->metric_count;
    start(errand);
    return 0;
}

int errand_wait(struct connection *connection, uint32_t request, const struct wait_request *wait,
                struct dataset *dataset, int64_t now, struct muster_error *error)
{
    struct errand *errand;
    TRY(errand_new(connection, ERRAND_WAIT, request, 0, &errand, error));
    errand->new_handle = wait->result;
    errand->dataset = dataset;
    errand->wait = *wait;
    errand->deadline = now + wait->timeout_ms;
    if (dataset->assembly_error.code) /* there may be room for it now */
        dataset_changed(dataset);
    return 0;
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
    while (*at && ((*at)->kind == ERRAND_READ || (*at)->new_handle != handle))
        at = &(*at)->next;
    if (*at)
        cancel(at);
}

void errands_cancel_all(struct connection *connection)
{
    while (connection->errands)
        cancel(&connection->errands);
}

static void fail_wait(struct errand *errand, bool doomed)
{
    const struct dataset *dataset = errand->dataset;
    struct roster roster = {0};
    roster_take(&roster, dataset);
    const char *who =
        roster.text.size ? buffer_text(&roster.text) : "its metrics are being computed";
    if (doomed)
        error_set(&errand->error, MUSTER_E_INCOMPLETE, "%s is incomplete: %s", dataset->title, who);
    else
        error_set(&errand->error, MUSTER_E_TIMEOUT,
                  "still waiting for %s, with %" PRId64 " row%s so far: %s", dataset->title,
                  dataset->rows, plural((uint64_t)dataset->rows), who);
    roster_free(&roster);
}

/* Moves a wait on, if it can. Returns when to look again. */
static int64_t review_wait(struct errand *errand, int64_t now)
{
    struct dataset *dataset = errand->dataset;
    bool partial = errand->wait.partial;
    bool settled = dataset_is_settled(dataset);
    bool doomed = dataset_is_doomed(dataset);
    bool late = now >= errand->deadline;
    if (dataset->result) {
        bool wanted = !errand->wait.unpublished && !dataset->result->verdict.code;
        const char *promised = wanted ? promises_outstanding(dataset) : NULL;
        if (promised && !late)
            return errand->deadline;
        if (promised && !partial)
            error_set(&errand->error, MUSTER_E_TIMEOUT,
                      "still waiting for %s, which is sealed: metric \"%s\" is being computed",
                      dataset->title, promised);
        errand->result = result_reference(dataset->result);
    } else if (dataset->assembly_error.code) {
        errand->error = dataset->assembly_error;
    } else if (partial && settled) {
        return NEVER; /* its result is on the way, sooner than a snapshot would be */
    } else if (partial && late) {
        errand->result = result_snapshot(dataset);
        if (errand->result) {
            start(errand);
            return NEVER;
        }
        (void)FAIL_MEMORY(&errand->error);
    } else if (!partial && (late || (doomed && !settled))) {
        fail_wait(errand, doomed); /* once it is settled, the result also names the missing ids */
    } else {
        return errand->deadline;
    }
    errand->state = ERRAND_DONE;
    return NEVER;
}

/* Gives the worker a handle on the result of a wait or an eval that succeeded. */
static int keep_result(struct errand *errand, struct session *session)
{
    struct result *result = errand->result;
    TRY(errand->error.code);
    if (errand->kind == ERRAND_WAIT) {
        if (!errand->wait.partial)
            TRY(error_copy(&errand->error, &result->verdict));
        bool final = result == errand->dataset->result && !result->verdict.code;
        promises_encode(errand->dataset, final, &errand->output);
    }
    if (errand->output.failed)
        return FAIL_MEMORY(&errand->error);
    struct handle *handle = session_handle(session, errand->new_handle);
    if (handle && !handle->result)
        return FAIL(&errand->error, MUSTER_E_INVALID, "handle %u is in use", handle->number);
    session_release_handle(session, errand->new_handle); /* from an answer that was lost */
    TRY(session_reserve_handle(session, &errand->error));
    session_add_handle(
        session, (struct handle){.number = errand->new_handle, .result = result_reference(result)});
    return 0;
}

static void answer(struct connection *connection, const struct errand *errand)
{
    if (errand->error.code) {
        connection_send_failure(connection, MESSAGE_FAILED, errand->request, 0, &errand->error);
        return;
    }
    const struct result *result = errand->result;
    struct codec body = channel_begin(&connection->channel, MESSAGE_REPLY, errand->request);
    if (errand->kind != ERRAND_READ)
        buffer_append(body.out, result->summary.data, result->summary.size);
    if (errand->kind == ERRAND_WAIT)
        buffer_append(body.out, result->scores.data, result->scores.size);
    buffer_append(body.out, errand->output.data, errand->output.size);
    channel_end(&connection->channel);
}

int64_t errands_step(struct connection *connection, int64_t now)
{
    if (!connection->errands)
        return NEVER;
    struct session *session = connection->session;
    struct errand *done = NULL;
    int64_t next = NEVER;
    pthread_mutex_lock(&connection->aggregator->lock);
    session->waiting = false;
    for (struct errand **at = &connection->errands; *at;) {
        struct errand *errand = *at;
        int64_t due = errand->state == ERRAND_WAITING ? review_wait(errand, now) : NEVER;
        next = MIN(next, due);
        session->waiting |= errand->state == ERRAND_WAITING;
        if (errand->state != ERRAND_DONE) {
            at = &errand->next;
            continue;
        }
        if (errand->kind != ERRAND_READ)
            keep_result(errand, session);
        *at = errand->next;
        errand->next = done;
        done = errand;
    }
    pthread_mutex_unlock(&connection->aggregator->lock);

    while (done) {
        struct errand *errand = done;
        done = errand->next;
        answer(connection, errand);
        errand_free(errand);
    }
    return next;
}
