#include "server/connection/requests.h"

#include "common/base/text.h"
#include "server/connection/pending.h"
#include "server/dataset/result.h"
#include "server/job/access.h"
#include "server/job/dataset_events.h"
#include "server/job/job_lock.h"
#include "server/job/open.h"
#include "server/job/retention.h"

enum { SHOWN_REASON_BYTES = 300 };

/* A request that is being handled, under its job's lock. */
struct call {
    struct connection *connection;
    struct session *session;
    struct message *message;
    int64_t now;
    bool is_pending; /* and so is not answered yet */
    struct buffer reply;
    /* For RETRY_AFTER_TASK: the dataset that has the work, and the handle that the request would
     * make. */
    struct dataset_entry *awaited;
    uint32_t new_handle;
};

/* Puts off the answer to the request being handled: adds `draft`, which says what to wait for or
 * compute first, to the connection's pending requests. */
static int answer_later(struct call *call, struct pending_request *draft,
                        struct muster_error *error)
{
    draft->request = call->message->request;
    call->is_pending = true;
    return pending_add(call->connection, draft, error);
}

/* Sets `out` to the calling client's handle of that number. Fails if there is none, or if it refers
 * to a result and not to a dataset. */
static int find_dataset_handle(const struct call *call, uint32_t number, struct handle **out,
                               struct muster_error *error)
{
    *out = session_find_handle(call->session, number);
    if (!*out || handle_is_result(*out))
        return FAIL(error, MUSTER_E_INVALID, "handle %u is no dataset", number);
    return 0;
}

/* Decodes a request about one dataset, and sets `handle` to the client's handle that it names. */
static int read_dataset_request(struct call *call, struct handle_request *request,
                                struct handle **handle, struct muster_error *error)
{
    handle_request_codec(&call->message->body, request);
    TRY(message_check(call->message, error));
    return find_dataset_handle(call, request->handle, handle, error);
}

/* Sets `out` to the calling client's handle of that number. Fails if there is none, or if it refers
 * to a dataset and not to a result. */
static int find_result_handle(const struct call *call, uint32_t number, struct handle **out,
                              struct muster_error *error)
{
    *out = session_find_handle(call->session, number);
    if (!*out || !handle_is_result(*out))
        return FAIL(error, MUSTER_E_INVALID, "handle %u is no result", number);
    return 0;
}

/* Writes the reply to a request that opened or attached to a dataset as handle `number`: the
 * dataset's step and generation, whether this rank was the first to open it, and whether the rank
 * should announce the metrics that it can compute itself. */
static int reply_with_generation(struct call *call, uint32_t number, struct muster_error *error)
{
    struct handle *handle;
    TRY(find_dataset_handle(call, number, &handle, error));
    const struct dataset_spec *spec = handle->entry->dataset.spec;
    struct opened opened = {spec->step, spec->generation,
                            handle->participant && handle->participant->rank == spec->leader,
                            handle->participant &&
                                promises_need_owner(handle->entry->dataset.results.promises)};
    struct codec body = codec_writer(&call->reply);
    opened_codec(&body, &opened);
    return 0;
}

/* Handles a rank's request to open a dataset for pushing, and replies with its step and
 * generation. */
static int on_open(struct call *call, struct muster_error *error)
{
    struct open_request request = {0};
    open_request_codec(&call->message->body, &request);
    TRY(message_check(call->message, error));
    call->new_handle = request.handle;
    if (!session_find_handle(call->session, request.handle))
        TRY(session_open_dataset(call->session, &request, call->now, &call->awaited, error));
    return reply_with_generation(call, request.handle, error);
}

/* Handles a request for a read-only handle on a dataset, and replies with its step and
 * generation. */
static int on_attach(struct call *call, struct muster_error *error)
{
    struct attach_request request;
    attach_request_codec(&call->message->body, &request);
    TRY(message_check(call->message, error));
    if (!session_find_handle(call->session, request.handle)) {
        struct handle attached = {request.handle, HANDLE_ATTACHED};
        TRY(job_find_dataset(call->session->job, &request, &attached.entry, error));
        TRY(session_add_handle(call->session, &attached, error));
    }
    return reply_with_generation(call, request.handle, error);
}

/* Records a rank's statement of how many rows the dataset is to have, or of the digest of its
 * samples. If that conflicts with an earlier statement or cannot be recorded, the rank is marked as
 * having failed in the dataset. */
static void expect_rows(const struct handle *handle, int64_t rows, const char *digest)
{
    struct dataset_event event;
    struct muster_error cause;
    if (dataset_prepare_expect(&handle->entry->dataset, handle->participant->rank, rows, digest,
                               &event, &cause) == 0 &&
        entry_apply(handle->entry, &event, &cause) == 0)
        return;
    error_prefix(&cause,
                 "%s the %s: ", cause.code == MUSTER_E_MISMATCH ? "disagreed on" : "could not give",
                 digest[0] ? "samples" : "size");
    entry_lose_participant(handle->entry, handle->participant, cause.code, cause.message);
    handle->participant->lost_with_all_rows = cause.code == MUSTER_E_MISMATCH;
}

/* Records that the handle's rank will compute the named metric itself and publish its value. If
 * another rank has undertaken that and is still there, this does nothing, unless the new rank is
 * rank 0, which takes over. */
static int promise_metric(const struct handle *handle, const char *name, struct muster_error *error)
{
    struct dataset *dataset = &handle->entry->dataset;
    const struct promise *earlier = promises_find(dataset->results.promises, name);
    if (earlier && earlier->owner && handle->participant->rank != 0)
        return 0;
    struct dataset_event event;
    TRY(dataset_prepare_promise(dataset, handle->participant, name, &event, error));
    return entry_apply(handle->entry, &event, error);
}

/* Records that the handle's rank has aborted its part of the dataset, for the reason `why`.
 * `rows_were_lost` says that the worker library aborted after losing rows, and not at the program's
 * request, so the rank's later requests on the dataset fail with MUSTER_E_SYSTEM. */
static void abort_participant(const struct handle *handle, const char *why, bool rows_were_lost)
{
    struct buffer reason = {0};
    buffer_printf(&reason, "aborted%s", *why ? ": " : "");
    text_escape(&reason, why, strlen(why), SHOWN_REASON_BYTES);
    entry_lose_participant(handle->entry, handle->participant, rows_were_lost ? MUSTER_E_SYSTEM : 0,
                           buffer_text(&reason));
    buffer_free(&reason);
    handle->session->left_unfinished = true;
}

/* Handles a request to free a handle, and cancels any pending request that would make it. */
static int on_release(struct call *call, struct muster_error *error)
{
    struct handle_request request;
    handle_request_codec(&call->message->body, &request);
    TRY(message_check(call->message, error));
    pending_cancel(call->connection, request.handle);
    /* A frame that is half here would have nowhere to go. No honest worker does this. */
    if (call->connection->frame_received && call->session->push.handle == request.handle)
        return FAIL(error, MUSTER_E_INVALID, "a push to handle %u is arriving", request.handle);
    session_release_handle(call->session, request.handle);
    return 0;
}

/* Handles a request to flush one dataset, or with handle 0 all of the worker's. Its rows are stored
 * already, so it waits only for the journal's sync. Fails if the aggregator has given up on the
 * rank in that one dataset. */
static int on_flush(struct call *call, struct muster_error *error)
{
    struct handle_request request;
    handle_request_codec(&call->message->body, &request);
    TRY(message_check(call->message, error));
    struct pending_request draft = {PENDING_FLUSH, PENDING_DONE};
    if (request.handle) {
        struct handle *handle;
        TRY(find_dataset_handle(call, request.handle, &handle, error));
        TRY(participant_check_loss(handle->participant, handle->entry->dataset.spec->title, error));
        draft.handle.entry = handle->entry;
    }
    return journal_syncs(call->session->job->context.journal) ? answer_later(call, &draft, error)
                                                              : 0;
}

/* Handles a rank's request on a dataset that it opened: to state the dataset's size or samples,
 * finish, abort, or announce a metric that it will compute itself. Fails if the aggregator
 * has given up on the rank in this dataset, as it does after refusing one of its pushes. */
static int on_participant_request(struct call *call, struct muster_error *error)
{
    struct handle_request request;
    struct handle *handle;
    TRY(read_dataset_request(call, &request, &handle, error));
    uint32_t type = call->message->type;
    const char *title = handle->entry->dataset.spec->title;
    if (!handle->participant)
        return FAIL(error, MUSTER_E_INVALID, "%s was attached, not opened", title);
    bool is_open = handle->participant->state == PARTICIPANT_OPEN;
    if (type == REQUEST_PROMISE && is_open)
        TRY(promise_metric(handle, request.text, error));
    else if (type == REQUEST_EXPECT && is_open)
        expect_rows(handle, request.number, request.text);
    else if (type == REQUEST_FINISH)
        entry_finish_participant(handle->entry, handle->participant, call->now);
    else if (type == REQUEST_ABORT)
        abort_participant(handle, request.text, request.number != 0);
    /* A failed FINISH means lost rows. A disagreement alone is for the result to report. */
    if (type == REQUEST_FINISH && handle->participant->lost_with_all_rows)
        return 0;
    return participant_check_loss(handle->participant, title, error);
}

/* Handles a request to wait for a dataset's result, which is answered later. */
static int on_wait(struct call *call, struct muster_error *error)
{
    struct wait_request request;
    wait_request_codec(&call->message->body, &request);
    TRY(message_check(call->message, error));
    if (request.claim && call->session->read_only)
        return FAIL(error, MUSTER_E_DENIED, READ_ONLY_REFUSAL);
    struct handle *handle;
    TRY(find_dataset_handle(call, request.handle, &handle, error));
    struct pending_request draft = {PENDING_WAIT, PENDING_WAITING,
                                    .handle = {.number = request.result, .entry = handle->entry},
                                    .wait = request, .deadline = call->now + request.timeout_ms};
    return answer_later(call, &draft, error);
}

/* Handles a request for the rows that a dataset carried over from an earlier, interrupted attempt.
 * Replies with their summary, and gives the worker a result handle on them. Returns
 * RETRY_AFTER_TASK while they are being assembled in the background. */
static int on_resumed(struct call *call, struct muster_error *error)
{
    struct wait_request request;
    wait_request_codec(&call->message->body, &request);
    TRY(message_check(call->message, error));
    struct handle *handle;
    TRY(find_dataset_handle(call, request.handle, &handle, error));
    struct dataset_entry *entry = call->awaited = handle->entry;
    call->new_handle = request.result;
    TRY(entry_need(entry, NEED_RESUMED, error));
    struct pending_request draft = {
        PENDING_WAIT, PENDING_DONE,
        .handle = {request.result, HANDLE_RESUMED, entry, .result = entry->dataset.results.resumed},
        .wait.partial = true};
    return answer_later(call, &draft, error);
}

/* Makes sure that the result behind a client's handle is in memory, assembling it again if a
 * restart or an eviction has dropped it. The same rows assemble to the same bits. Returns
 * RETRY_AFTER_TASK while that goes on in the background, and fails if the rows have changed or
 * gone. */
static int restore_result(struct call *call, struct handle *handle, struct muster_error *error)
{
    struct dataset_entry *entry = call->awaited = handle->entry;
    struct dataset *dataset = &entry->dataset;
    entry_note_use(entry);
    if (handle->result)
        return 0;
    bool resumed = handle->kind == HANDLE_RESUMED;
    TRY(entry_need(entry, resumed ? NEED_RESUMED : NEED_RESULT, error));
    bool rows_changed = handle->rows_digest != dataset_read_totals(dataset).digest;
    if (dataset->rows.damage && (resumed || rows_changed))
        return FAIL(error, MUSTER_E_INCOMPLETE, "%s is damaged: %s", dataset->spec->title,
                    dataset->rows.damage);
    if (!resumed && (!dataset->results.whole || rows_changed))
        return FAIL(
            error, MUSTER_E_SUPERSEDED,
            "%s is no longer as that result had it, since a rank has opened it again or the "
            "aggregator has restarted; ask for another",
            dataset->spec->title);
    handle->result = result_reference(resumed ? dataset->results.resumed : dataset->results.whole);
    return 0;
}

/* Handles a request for a result's rows, which are gathered on the thread pool and sent later. */
static int on_read(struct call *call, struct muster_error *error)
{
    struct read_request request = {0};
    read_request_codec(&call->message->body, &request);
    TRY(message_check(call->message, error));
    struct handle *handle;
    TRY(find_result_handle(call, request.result, &handle, error));
    TRY(restore_result(call, handle, error));
    if (!handle->was_read)
        audit_export(connection_client(call->connection),
                     dataset_log_topic(&handle->entry->dataset, "export"),
                     handle->result->table.row_count);
    handle->was_read = true;
    struct pending_request draft = {PENDING_READ, PENDING_RUNNING, .handle.result = handle->result,
                                    .first_row = request.first_row};
    buffer_append(&draft.input, request.fields, request.field_count * sizeof *request.fields);
    return answer_later(call, &draft, error);
}

/* Handles a request for further metrics on a result, which are computed on the thread pool and sent
 * later. */
static int on_eval(struct call *call, struct muster_error *error)
{
    struct eval_request request = {0};
    eval_request_codec(&call->message->body, &request);
    TRY(message_check(call->message, error));
    struct handle *source;
    TRY(find_result_handle(call, request.handle, &source, error));
    call->new_handle = request.result;
    TRY(restore_result(call, source, error));
    TRY(metric_specs_check(request.metrics, request.metric_count, error));
    /* Slices by a unique column give each row's value, as an export would. */
    audit_export(connection_client(call->connection),
                 dataset_log_topic(&source->entry->dataset, "eval"),
                 source->result->table.row_count);
    struct pending_request draft = {PENDING_EVAL, PENDING_RUNNING,
                                    .handle = {request.result, source->kind, source->entry, NULL,
                                               source->result, source->rows_digest}};
    for (size_t i = 0; i < request.metric_count; i++)
        metric_list_add(&draft.metrics, &request.metrics[i]);
    return answer_later(call, &draft, error);
}

/* Stores the value of a metric that a client undertook to compute itself. Fails if the dataset has
 * changed since the result that the client used. */
static int on_publish(struct call *call, struct muster_error *error)
{
    uint32_t number;
    struct muster_metric metric = {0};
    CODEC_VALUE(&call->message->body, number);
    metric_codec(&call->message->body, &metric);
    TRY(message_check(call->message, error));
    struct handle *handle;
    TRY(find_result_handle(call, number, &handle, error));
    struct dataset *dataset = &handle->entry->dataset;
    if (handle->kind != HANDLE_RESULT || !dataset_is_closed(dataset) ||
        handle->rows_digest != dataset->rows.totals.digest)
        return FAIL(error, MUSTER_E_SUPERSEDED, "%s has changed since that result was made",
                    dataset->spec->title);
    struct dataset_event event;
    TRY(dataset_prepare_publish(dataset, &metric, &event, error));
    return entry_apply(handle->entry, &event, error);
}

/* Handles a request for the note that says where a failed dataset's rows were written. It may also
 * end the rank's claim to write them, with a new note or without. */
static int on_note_partial(struct call *call, struct muster_error *error)
{
    struct handle_request request;
    struct handle *handle;
    TRY(read_dataset_request(call, &request, &handle, error));
    const struct partial_file *file = &handle->entry->partial_file;
    if (strlen(request.text) >= MUSTER_NOTE_SIZE)
        return FAIL(error, MUSTER_E_LIMIT, "a note must be under %d bytes", MUSTER_NOTE_SIZE);
    if (request.number == file->writers_result || request.number == -(int64_t)file->writers_result)
        partial_file_end_claim(handle, request.number > 0 ? request.text : NULL);
    buffer_printf(&call->reply, "%s", file->note ? file->note : "");
    return 0;
}

/* Handles a request for a dataset's counts of rows and of unfinished ranks. */
static int on_progress(struct call *call, struct muster_error *error)
{
    struct handle_request request;
    struct handle *handle;
    TRY(read_dataset_request(call, &request, &handle, error));
    struct dataset *dataset = &handle->entry->dataset;
    struct muster_progress progress = {dataset_read_totals(dataset).count,
                                       dataset->spec->ranks - dataset->members.joined,
                                       dataset->members.open};
    struct codec reply = codec_writer(&call->reply);
    progress_codec(&reply, &progress);
    return 0;
}

/* Handles `muster rm`: removes the job's idle datasets that match, and answers once their files are
 * gone. */
static int on_remove(struct call *call, struct muster_error *error)
{
    struct attach_request request;
    attach_request_codec(&call->message->body, &request);
    TRY(message_check(call->message, error));
    struct job *job = call->session->job;
    struct dataset_entry *any;
    if (request.name[0])
        TRY(job_find_dataset(job, &request, &any, error));
    struct muster_removal removed =
        retention_remove(job, &request, "`muster rm`", connection_client(call->connection));
    struct pending_request draft = {PENDING_REMOVAL,
                                    removed.datasets ? PENDING_RUNNING : PENDING_DONE};
    struct codec body = codec_writer(&draft.output);
    removed_codec(&body, &removed);
    return answer_later(call, &draft, error);
}

/* Saves the request, to be handled again once the background loading or assembling of its dataset
 * has ended. */
static int retry_later(struct call *call, struct muster_error *error)
{
    const struct message *message = call->message;
    struct pending_request draft = {PENDING_RETRY, PENDING_WAITING,
                                    .handle = {.number = call->new_handle, .entry = call->awaited},
                                    .retry_type = message->type};
    buffer_append(&draft.input, message->body.in, message->body.size);
    return answer_later(call, &draft, error);
}

/* Calls the handler for the request's type. An unknown type is a malformed message. */
static int dispatch_request(struct call *call, struct muster_error *error)
{
    switch (call->message->type) {
    case REQUEST_OPEN:
        return on_open(call, error);
    case REQUEST_ATTACH:
        return on_attach(call, error);
    case REQUEST_FLUSH:
        return on_flush(call, error);
    case REQUEST_EXPECT:
    case REQUEST_FINISH:
    case REQUEST_ABORT:
    case REQUEST_PROMISE:
        return on_participant_request(call, error);
    case REQUEST_RELEASE:
        return on_release(call, error);
    case REQUEST_WAIT:
        return on_wait(call, error);
    case REQUEST_READ:
        return on_read(call, error);
    case REQUEST_EVAL:
        return on_eval(call, error);
    case REQUEST_PUBLISH:
        return on_publish(call, error);
    case REQUEST_RESUMED:
        return on_resumed(call, error);
    case REQUEST_NOTE_PARTIAL:
        return on_note_partial(call, error);
    case REQUEST_PROGRESS:
        return on_progress(call, error);
    case REQUEST_REMOVE:
        return on_remove(call, error);
    default:
        call->message->body.failed = true;
        return message_check(call->message, error);
    }
}

int answer_request(struct connection *connection, struct message *message, int64_t now,
                   struct muster_error *error)
{
    struct call call = {connection, connection->session, message, .now = now};
    job_lock(call.session->job);
    int status = access_check_request(connection->aggregator, &connection->claims, message->type,
                                      now, error);
    if (status == 0)
        status = dispatch_request(&call, error);
    if (status == RETRY_AFTER_TASK)
        status = retry_later(&call, error);
    job_unlock(call.session->job);
    if (status == 0 && call.reply.failed)
        status = FAIL_MEMORY(error);
    if (status == MUSTER_E_DENIED)
        audit_refusal(connection_client(connection), error->message, now);
    if (status != 0)
        channel_post_failure(&connection->channel, MESSAGE_FAILED, message->request, 0, error);
    else if (!call.is_pending)
        channel_post(&connection->channel, MESSAGE_REPLY, message->request, call.reply.data,
                     call.reply.size);
    buffer_free(&call.reply);
    return message->body.failed && !message->body.out_of_memory ? status : 0;
}
