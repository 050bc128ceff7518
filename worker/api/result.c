/* Waiting for a result, and reading its rows. */
#include "worker/api/result.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "worker/api/dataset.h"

/* The aggregator answers at the deadline, naming the unfinished ranks; this lets that answer
 * arrive. */
enum { ANSWER_GRACE_MS = 2000 };

struct muster_result {
    muster_worker *worker;
    uint32_t handle;
    uint32_t claimed_dataset; /* the handle that muster_claim_partial was given, or 0 */
    _Atomic size_t references;
    struct buffer reply;
    struct codec codec;
    struct muster_summary summary;
    struct buffer metrics; /* the aggregator's, then the promised ones */
};

/* A batch from muster_read, and the reply that its columns point into. */
struct owned_batch {
    struct muster_batch batch;
    struct buffer reply;
    struct muster_column columns[];
};

muster_result *worker_result_reference(muster_result *result)
{
    result->references++;
    return result;
}

/* Tells the aggregator, without waiting, that the claim whose result has the handle `result` has
 * ended with nothing written. It ignores a claim that was never granted, or has ended. */
static void end_claim(muster_worker *worker, uint32_t dataset, uint32_t result)
{
    struct handle_request body = {.handle = dataset, .number = -(int64_t)result};
    shared_client_post(&worker->shared, handle_request_new(REQUEST_NOTE_PARTIAL, 0, body), NULL);
}

void muster_result_free(muster_result *result)
{
    if (!result || result->worker->forked || --result->references > 0)
        return;
    shared_client_release_handle(&result->worker->shared, result->handle, 0);
    if (result->claimed_dataset)
        end_claim(result->worker, result->claimed_dataset, result->handle);
    worker_unreference(result->worker);
    buffer_free(&result->metrics);
    codec_free(&result->codec);
    buffer_free(&result->reply);
    free(result);
}

/* Decodes the aggregator's reply into the result's summary and metrics. */
static int decode_result(muster_result *result, struct muster_error *error)
{
    result->codec = codec_reader(result->reply.data, result->reply.size);
    summary_codec(&result->codec, &result->summary);
    for (int list = 0; list < 2; list++) {
        size_t count = 0;
        const struct muster_metric *metrics = metrics_codec(&result->codec, NULL, &count);
        buffer_append(&result->metrics, metrics, count * sizeof *metrics);
        result->summary.metric_count += count;
    }
    result->summary.metrics = (const struct muster_metric *)result->metrics.data;
    TRY(codec_check_memory(&result->codec, error));
    if (result->codec.failed)
        return FAIL(error, MUSTER_E_PROTOCOL, "the aggregator sent a malformed result");
    return result->metrics.failed ? FAIL_MEMORY(error) : 0;
}

/* Sends a request that the aggregator answers with a result under the new `handle`, waits for that
 * result, and sets `*out` to it, for the caller to free. Frees the request. */
static int ask_for_result(muster_worker *worker, struct request *request, uint32_t handle,
                          int64_t timeout_ms, muster_result **out, struct muster_error *error)
{
    muster_result *result = malloc(sizeof *result);
    if (!result) {
        request_free(request);
        return FAIL_MEMORY(error);
    }
    *result = (muster_result){.worker = worker, .handle = handle, .references = 1};
    worker->references++;
    int status = shared_client_call(&worker->shared, request, timeout_ms, &result->reply, error);
    if (status == 0)
        status = decode_result(result, error);
    if (status == 0)
        *out = result;
    else
        muster_result_free(result);
    return status;
}

int muster_wait(muster_dataset *dataset, int64_t timeout_ms, uint32_t flags, muster_result **out,
                struct muster_error *error)
{
    TRY(dataset_check(dataset, error));
    if (flags & ~(uint32_t)(MUSTER_PARTIAL | MUSTER_UNPUBLISHED))
        return FAIL(error, MUSTER_E_INVALID, "muster_wait was given an unknown flag");
    muster_worker *worker = dataset->worker;
    struct wait_request wait = {dataset->handle, ++worker->last_handle, flags & MUSTER_PARTIAL,
                                flags & MUSTER_UNPUBLISHED, worker_timeout(worker, timeout_ms)};
    if (dataset->state == DATASET_OPEN && !wait.partial && timeout_ms != 0)
        return FAIL(error, MUSTER_E_INVALID,
                    "this rank has not finished dataset \"%s\", so it would wait for itself; "
                    "finish it first, or peek",
                    dataset->name);
    struct request *request = wait_request_new(REQUEST_WAIT, dataset->pushed_to, wait);
    /* A partial result is only assembled once the deadline has passed. */
    int64_t grace_ms = wait.partial ? worker->shared.timeout_ms : ANSWER_GRACE_MS;
    return ask_for_result(worker, request, wait.result, wait.timeout_ms + grace_ms, out, error);
}

int muster_progress(muster_dataset *dataset, int64_t timeout_ms, struct muster_progress *out,
                    struct muster_error *error)
{
    TRY(dataset_check(dataset, error));
    muster_worker *worker = dataset->worker;
    struct handle_request body = {.handle = dataset->handle};
    struct buffer reply;
    TRY(shared_client_call(&worker->shared, handle_request_new(REQUEST_PROGRESS, 0, body),
                           worker_timeout(worker, timeout_ms), &reply, error));
    struct codec codec = codec_reader(reply.data, reply.size);
    progress_codec(&codec, out);
    buffer_free(&reply);
    return codec.failed ? FAIL(error, MUSTER_E_PROTOCOL, "the aggregator sent malformed counts")
                        : 0;
}

int muster_claim_partial(muster_dataset *dataset, uint32_t claim, int64_t timeout_ms,
                         muster_result **out, struct muster_error *error)
{
    TRY(dataset_check(dataset, error));
    if (claim < MUSTER_CLAIM_ASK || claim > MUSTER_CLAIM_STANDBY)
        return FAIL(error, MUSTER_E_INVALID, "muster_claim_partial was given an unknown claim");
    muster_worker *worker = dataset->worker;
    struct wait_request wait = {dataset->handle, ++worker->last_handle, .partial = true,
                                .timeout_ms = worker_timeout(worker, timeout_ms), .claim = claim};
    struct request *request = wait_request_new(REQUEST_WAIT, dataset->pushed_to, wait);
    int status = ask_for_result(worker, request, wait.result,
                                wait.timeout_ms + worker->shared.timeout_ms, out, error);
    if (status == 0)
        (*out)->claimed_dataset = dataset->handle;
    else if (status != MUSTER_E_NOT_FOUND)
        end_claim(worker, dataset->handle, wait.result);
    return status;
}

int muster_note_partial(muster_dataset *dataset, const muster_result *claimed, const char *note,
                        int64_t timeout_ms, char out[MUSTER_NOTE_SIZE], struct muster_error *error)
{
    TRY(dataset_check(dataset, error));
    muster_worker *worker = dataset->worker;
    int64_t result = claimed ? claimed->handle : 0;
    struct handle_request body = {dataset->handle, note ? result : -result, note};
    struct request *request = handle_request_new(REQUEST_NOTE_PARTIAL, dataset->pushed_to, body);
    struct buffer reply;
    TRY(shared_client_call(&worker->shared, request, worker_timeout(worker, timeout_ms), &reply,
                           error));
    snprintf(out, MUSTER_NOTE_SIZE, "%.*s", (int)reply.size,
             reply.size ? (const char *)reply.data : "");
    buffer_free(&reply);
    return 0;
}

int muster_kept(muster_dataset *dataset, int64_t timeout_ms, muster_result **out,
                struct muster_error *error)
{
    TRY(dataset_check(dataset, error));
    muster_worker *worker = dataset->worker;
    struct wait_request wait = {.handle = dataset->handle, .result = ++worker->last_handle};
    struct request *request = wait_request_new(REQUEST_RESUMED, 0, wait);
    return ask_for_result(worker, request, wait.result, worker_timeout(worker, timeout_ms), out,
                          error);
}

int muster_eval(muster_result *result, const struct muster_metric_spec *metrics,
                size_t metric_count, int64_t timeout_ms, muster_result **out,
                struct muster_error *error)
{
    TRY(worker_check(result ? result->worker : NULL, error));
    TRY(metric_specs_check(metrics, metric_count, error));
    muster_worker *worker = result->worker;
    struct eval_request eval = {result->handle, ++worker->last_handle, metric_count, metrics};
    struct request *request = request_new(REQUEST_EVAL, 0);
    if (request) {
        struct codec body = codec_writer(&request->body);
        eval_request_codec(&body, &eval);
    }
    return ask_for_result(worker, request, eval.result, worker_timeout(worker, timeout_ms), out,
                          error);
}

int muster_publish(muster_result *result, const struct muster_metric *metric,
                   struct muster_error *error)
{
    TRY(worker_check(result ? result->worker : NULL, error));
    TRY(text_check_name(metric ? metric->name : NULL, "a metric's name", error));
    for (size_t i = 0; i < metric->value_count; i++) {
        const struct muster_value *value = &metric->values[i];
        if (value->ndim > COUNT_OF(value->shape) || shape_elements(value->shape, value->ndim) < 0)
            return FAIL(error, MUSTER_E_INVALID, "a value of metric \"%s\" has a bad shape",
                        metric->name);
    }
    struct request *request = request_new(REQUEST_PUBLISH, 0);
    if (request) {
        struct codec body = codec_writer(&request->body);
        CODEC_VALUE(&body, result->handle);
        metric_codec(&body, (struct muster_metric *)metric);
    }
    if (request && request->body.size > MAX_PUBLISHED_BYTES) {
        request_free(request);
        return FAIL(error, MUSTER_E_LIMIT,
                    "the value of metric \"%s\" is larger than %" PRIu64
                    " MiB as JSON; write it to a file instead",
                    metric->name, MAX_PUBLISHED_BYTES / MIB);
    }
    return shared_client_call(&result->worker->shared, request, result->worker->shared.timeout_ms,
                              NULL, error);
}

const struct muster_summary *muster_summary(const muster_result *result)
{
    return &result->summary;
}

int muster_metric(const muster_result *result, const char *name, const struct muster_metric **out,
                  struct muster_error *error)
{
    if (!result || !name)
        return FAIL(error, MUSTER_E_INVALID, "the result or the name is NULL");
    const struct muster_summary *summary = &result->summary;
    struct suggestion suggestion = {.typed = name};
    for (size_t i = 0; i < summary->metric_count; i++) {
        const struct muster_metric *metric = &summary->metrics[i];
        suggestion_offer(&suggestion, metric->name);
        if (strcmp(metric->name, name) != 0)
            continue;
        if (metric->status != 0)
            return FAIL(error, metric->status, "%s", metric->note);
        *out = metric;
        return 0;
    }
    if (suggestion.best)
        return FAIL(error, MUSTER_E_NOT_FOUND, "no metric is named \"%s\"; did you mean \"%s\"?",
                    name, suggestion.best);
    return FAIL(error, MUSTER_E_NOT_FOUND, "no metric is named \"%s\"; metrics are given at open",
                name);
}

void muster_batch_free(struct muster_batch *batch)
{
    if (!batch)
        return;
    struct owned_batch *owned = CONTAINER_OF(batch, struct owned_batch, batch);
    buffer_free(&owned->reply);
    free(owned);
}

/* Whether a column from the aggregator has the type, shape and validity that its field declares.
 * Readers size their work by the field, so a column that differs must not reach them. */
static bool column_matches_field(const struct column *column, int64_t rows,
                                 const struct muster_field *field)
{
    bool fits = column->type == field->type && column->ndim == field->ndim &&
                !column->valid == !field->has_missing &&
                !column->element_valid == !(field->flags & MUSTER_FIELD_MISSING_ELEMENTS) &&
                strcmp(column->logical ? column->logical : "",
                       field->logical_type ? field->logical_type : "") == 0;
    uint8_t flags = 0;
    for (size_t axis = 0; fits && axis < field->ndim; axis++) {
        if (field->shape[axis] < 0)
            flags = MUSTER_RAGGED;
        for (int64_t row = 0; row < (column->flags & MUSTER_RAGGED ? rows : 1); row++)
            fits &= field->shape[axis] < 0 ||
                    field->shape[axis] == column->shape[row * column->ndim + (int64_t)axis];
    }
    return fits && column->flags == flags;
}

/* Decodes the reply to a READ request into the batch's columns, and checks that they are the rows
 * and fields asked for. `views` is scratch space for as many columns. */
static int decode_batch(struct owned_batch *owned, const struct muster_summary *summary,
                        const struct read_request *read, struct column *views,
                        struct muster_error *error)
{
    struct batch_header header;
    TRY(batch_decode_header(owned->reply.data, owned->reply.size, &header, error));
    int64_t left = summary->rows - read->first_row;
    bool fits = header.column_count == owned->batch.column_count && header.rows <= left &&
                (header.rows > 0 || left == 0);
    if (fits)
        TRY(batch_decode_columns(owned->reply.data, owned->reply.size, views, error));
    owned->batch.rows = header.rows;
    for (size_t i = 0; fits && i < header.column_count; i++) {
        const struct column *view = &views[i];
        fits = column_matches_field(view, header.rows,
                                    &summary->fields[read->field_count ? read->fields[i] : i]);
        owned->columns[i] = (struct muster_column){
            .name = view->name,
            .type = view->type,
            .data = view->type == MUSTER_NULL ? NULL : view->data,
            .flags = view->flags,
            .ndim = view->ndim,
            .shape = view->shape,
            .logical_type = view->logical,
            .element_valid = view->element_valid,
            .offsets = view->offsets,
            .valid = view->valid,
        };
    }
    return fits ? 0 : FAIL(error, MUSTER_E_PROTOCOL, "the aggregator sent the wrong rows");
}

/* Fails unless the first row and the fields of a read exist in the result. */
static int check_read(const struct muster_summary *summary, const struct read_request *read,
                      struct muster_error *error)
{
    if (read->first_row < 0 || read->first_row > summary->rows)
        return FAIL(error, MUSTER_E_INVALID, "row %" PRId64 " is not among the result's %" PRId64,
                    read->first_row, summary->rows);
    if (read->field_count > summary->field_count || (read->field_count && !read->fields))
        return FAIL(error, MUSTER_E_INVALID, "the result has only %zu fields",
                    summary->field_count);
    for (size_t i = 0; i < read->field_count; i++)
        if (read->fields[i] >= summary->field_count)
            return FAIL(error, MUSTER_E_INVALID, "field %u is not among the result's %zu",
                        read->fields[i], summary->field_count);
    return 0;
}

int muster_read(muster_result *result, int64_t first_row, const uint32_t *fields,
                size_t field_count, struct muster_batch **out, struct muster_error *error)
{
    TRY(worker_check(result ? result->worker : NULL, error));
    struct read_request read = {result->handle, first_row, field_count, fields};
    TRY(check_read(&result->summary, &read, error));
    struct request *request = request_new(REQUEST_READ, 0);
    if (request) {
        struct codec body = codec_writer(&request->body);
        read_request_codec(&body, &read);
    }
    struct buffer reply;
    TRY(shared_client_call(&result->worker->shared, request, result->worker->shared.timeout_ms,
                           &reply, error));

    size_t count = field_count ? field_count : result->summary.field_count;
    struct owned_batch *owned = malloc(sizeof *owned + count * sizeof owned->columns[0]);
    struct column *views = calloc(count + 1, sizeof *views);
    if (owned)
        *owned = (struct owned_batch){{0, count, owned->columns}, reply};
    int status = owned && views ? decode_batch(owned, &result->summary, &read, views, error)
                                : FAIL_MEMORY(error);
    free(views);
    if (status == 0) {
        *out = &owned->batch;
        return 0;
    }
    buffer_free(&reply);
    free(owned);
    return status;
}
