/* Answers requests. A worker sends one again if its answer was lost, so each may be repeated. */
#include "common/base/text.h"
#include "server/connection/connection.h"
#include "server/dataset/result.h"
#include "server/job/retention.h"

enum { SHOWN_REASON_BYTES = 300 };

struct call {
    struct connection *connection;
    struct session *session;
    struct message *message;
    int64_t now;
    bool deferred; /* an pending will answer */
    struct buffer reply;
    /* For RETRY_AFTER_TASK: the dataset that is awaited, and the handle that the request would
     * make. */
    struct dataset *awaited;
    uint32_t new_handle;
};

static void reply_opened(struct call *call, const struct handle *handle)
{
    const struct dataset *dataset = handle->dataset;
    struct opened opened = {dataset->step, dataset->generation,
                            handle->participant && handle->participant->rank == dataset->leader};
    struct codec body = codec_writer(&call->reply);
    opened_codec(&body, &opened);
}

static int find_dataset(const struct call *call, uint32_t number, struct handle **out,
                        struct muster_error *error)
{
    *out = session_handle(call->session, number);
    if (!*out || (*out)->kind >= HANDLE_RESULT)
        return FAIL(error, MUSTER_E_INVALID, "handle %u is no dataset", number);
    return 0;
}

static int find_result(const struct call *call, uint32_t number, struct handle **out,
                       struct muster_error *error)
{
    *out = session_handle(call->session, number);
    if (!*out || (*out)->kind < HANDLE_RESULT)
        return FAIL(error, MUSTER_E_INVALID, "handle %u is no result", number);
    return 0;
}

/* Gives a handle its result again, after a restart or once the rows have left memory. The same rows
 * assemble to the same bits. */
static int restore_result(struct call *call, struct handle *handle, struct muster_error *error)
{
    struct dataset *dataset = call->awaited = handle->dataset;
    dataset->used |= dataset->loaded_until != INT64_MIN;
    if (handle->result)
        return 0;
    bool kept = handle->kind == HANDLE_RESUMED;
    TRY(dataset_need(dataset, kept ? WANT_RESUMED : WANT_RESULT, error));
    if (dataset->damage && (kept || handle->rows_digest != dataset->rows_digest))
        return FAIL(error, MUSTER_E_INCOMPLETE, "%s is damaged: %s", dataset->title,
                    dataset->damage);
    if (!kept && (!dataset->result || handle->rows_digest != dataset->rows_digest))
        return FAIL(error, MUSTER_E_SUPERSEDED,
                    "the aggregator has restarted, and %s is no longer as that result had it; ask "
                    "for another",
                    dataset->title);
    handle->result = result_reference(kept ? dataset->kept : dataset->result);
    return 0;
}

static int open_dataset(struct call *call, const struct open_request *request,
                        struct muster_error *error)
{
    struct session *session = call->session;
    if (!session->launch)
        return FAIL(error, MUSTER_E_INVALID, "a reader cannot open a dataset");
    if (session->superseded_by)
        return FAIL(error, MUSTER_E_SUPERSEDED,
                    "this worker was replaced by %s; give runs that overlap a job each",
                    session->superseded_by);
    TRY(session_reserve_handle(session, error));
    call->new_handle = request->handle;
    TRY(dataset_open(session, request, call->now, &call->awaited, error));
    struct dataset *dataset = call->awaited;
    session_add_handle(session, (struct handle){request->handle, HANDLE_OPENED, dataset,
                                                dataset->participants[session->rank]});
    return 0;
}

static int on_open(struct call *call, struct muster_error *error)
{
    struct open_request request = {0};
    open_request_codec(&call->message->body, &request);
    TRY(message_check(call->message, error));
    if (!session_handle(call->session, request.handle))
        TRY(open_dataset(call, &request, error));
    struct handle *handle;
    TRY(find_dataset(call, request.handle, &handle, error));
    reply_opened(call, handle);
    return 0;
}

static int on_attach(struct call *call, struct muster_error *error)
{
    struct attach_request request;
    attach_request_codec(&call->message->body, &request);
    TRY(message_check(call->message, error));
    if (!session_handle(call->session, request.handle)) {
        struct handle attached = {request.handle, HANDLE_ATTACHED};
        TRY(session_reserve_handle(call->session, error));
        TRY(dataset_find(call->session->job, &request, &attached.dataset, error));
        session_add_handle(call->session, attached);
    }
    struct handle *handle;
    TRY(find_dataset(call, request.handle, &handle, error));
    reply_opened(call, handle);
    return 0;
}

static void expect_rows(const struct handle *handle, int64_t rows)
{
    struct muster_error cause;
    if (handle->participant->state != PARTICIPANT_OPEN ||
        dataset_expect(handle->dataset, rows, handle->participant->rank, &cause) == 0)
        return;
    error_prefix(&cause, cause.code == MUSTER_E_MISMATCH ? "disagreed on the size: "
                                                         : "could not give the size: ");
    dataset_lose(handle->dataset, handle->participant, cause.code, cause.message);
}

static void abort_participant(struct session *session, const struct handle *handle,
                              const char *reason, bool by_fault)
{
    struct buffer loss_reason = {0};
    buffer_printf(&loss_reason, "aborted%s", *reason ? ": " : "");
    text_escape(&loss_reason, reason, strlen(reason), SHOWN_REASON_BYTES);
    dataset_lose(handle->dataset, handle->participant, by_fault ? MUSTER_E_SYSTEM : 0,
                 buffer_text(&loss_reason));
    buffer_free(&loss_reason);
    session->gave_up = true;
}

static int on_handle_request(struct call *call, struct muster_error *error)
{
    struct handle_request request;
    handle_request_codec(&call->message->body, &request);
    TRY(message_check(call->message, error));
    uint32_t type = call->message->type;
    if (type == REQUEST_RELEASE) {
        pending_cancel(call->connection, request.handle);
        /* A frame that is half here would have nowhere to go. No honest worker does this. */
        if (call->connection->frame_received && call->session->push.handle == request.handle)
            return FAIL(error, MUSTER_E_INVALID, "a push to handle %u is arriving", request.handle);
        session_release_handle(call->session, request.handle);
        return 0;
    }
    struct handle *handle;
    TRY(find_dataset(call, request.handle, &handle, error));
    if (type != REQUEST_FLUSH && !handle->participant)
        return FAIL(error, MUSTER_E_INVALID, "%s was attached, not opened", handle->dataset->title);
    if (type == REQUEST_PROMISE && handle->participant->state == PARTICIPANT_OPEN)
        TRY(promise_make(handle->dataset, request.text, handle->participant->rank,
                         handle->participant, error));
    else if (type == REQUEST_EXPECT)
        expect_rows(handle, request.number);
    else if (type == REQUEST_FINISH)
        dataset_finish(handle->dataset, handle->participant, call->now);
    else if (type == REQUEST_ABORT)
        abort_participant(call->session, handle, request.text, request.number != 0);
    return dataset_check_participant(handle->dataset, handle->participant, error);
}

static int on_wait(struct call *call, struct muster_error *error)
{
    struct wait_request request;
    wait_request_codec(&call->message->body, &request);
    TRY(message_check(call->message, error));
    struct handle *handle;
    TRY(find_dataset(call, request.handle, &handle, error));
    TRY(pending_wait(call->connection, call->message->request, &request, handle->dataset, call->now,
                     error));
    call->deferred = true;
    return 0;
}

static int on_kept(struct call *call, struct muster_error *error)
{
    struct wait_request request;
    wait_request_codec(&call->message->body, &request);
    TRY(message_check(call->message, error));
    struct handle *handle;
    TRY(find_dataset(call, request.handle, &handle, error));
    call->awaited = handle->dataset;
    call->new_handle = request.result;
    TRY(dataset_need(handle->dataset, WANT_RESUMED, error));
    struct handle made = {request.result, HANDLE_RESUMED, handle->dataset,
                          .result = handle->dataset->kept};
    TRY(pending_give(call->connection, call->message->request, &made, error));
    call->deferred = true;
    return 0;
}

static int on_read(struct call *call, struct muster_error *error)
{
    struct read_request request = {0};
    read_request_codec(&call->message->body, &request);
    TRY(message_check(call->message, error));
    struct handle *handle;
    TRY(find_result(call, request.result, &handle, error));
    TRY(restore_result(call, handle, error));
    TRY(pending_read(call->connection, call->message->request, &request, handle->result, error));
    call->deferred = true;
    return 0;
}

static int on_eval(struct call *call, struct muster_error *error)
{
    struct eval_request request = {0};
    eval_request_codec(&call->message->body, &request);
    TRY(message_check(call->message, error));
    struct handle *handle;
    TRY(find_result(call, request.handle, &handle, error));
    call->new_handle = request.result;
    TRY(restore_result(call, handle, error));
    TRY(pending_eval(call->connection, call->message->request, &request, handle, error));
    call->deferred = true;
    return 0;
}

static int on_publish(struct call *call, struct muster_error *error)
{
    uint32_t number;
    struct muster_metric metric = {0};
    CODEC_VALUE(&call->message->body, number);
    metric_codec(&call->message->body, &metric);
    TRY(message_check(call->message, error));
    struct handle *handle;
    TRY(find_result(call, number, &handle, error));
    struct dataset *dataset = handle->dataset;
    if (handle->kind != HANDLE_RESULT || handle->rows_digest != dataset->rows_digest ||
        !dataset_is_closed(dataset))
        return FAIL(error, MUSTER_E_SUPERSEDED, "%s has changed since that result was made",
                    dataset->title);
    return promise_publish(dataset, &metric, error);
}

static int on_remove(struct call *call, struct muster_error *error)
{
    struct attach_request request;
    attach_request_codec(&call->message->body, &request);
    TRY(message_check(call->message, error));
    struct dataset *any;
    if (request.name[0])
        TRY(dataset_find(call->session->job, &request, &any, error));
    struct muster_removal removed = retention_remove(call->session->job, &request);
    struct codec body = codec_writer(&call->reply);
    removed_codec(&body, &removed);
    return 0;
}

static int dispatch(struct call *call, struct muster_error *error)
{
    switch (call->message->type) {
    case REQUEST_OPEN:
        return on_open(call, error);
    case REQUEST_ATTACH:
        return on_attach(call, error);
    case REQUEST_EXPECT:
    case REQUEST_FLUSH:
    case REQUEST_FINISH:
    case REQUEST_ABORT:
    case REQUEST_RELEASE:
    case REQUEST_PROMISE:
        return on_handle_request(call, error);
    case REQUEST_WAIT:
        return on_wait(call, error);
    case REQUEST_READ:
        return on_read(call, error);
    case REQUEST_EVAL:
        return on_eval(call, error);
    case REQUEST_PUBLISH:
        return on_publish(call, error);
    case REQUEST_RESUMED:
        return on_kept(call, error);
    case REQUEST_REMOVE:
        return on_remove(call, error);
    default:
        call->message->body.failed = true;
        return message_check(call->message, error);
    }
}

int request_handle(struct connection *connection, struct message *message, int64_t now,
                   struct muster_error *error)
{
    struct call call = {connection, connection->session, message, .now = now};
    pthread_mutex_lock(&connection->aggregator->lock);
    int status = dispatch(&call, error);
    if (status == RETRY_AFTER_TASK) {
        call.deferred = true;
        status = pending_postpone(connection, message, call.new_handle, call.awaited, error);
    }
    pthread_mutex_unlock(&connection->aggregator->lock);
    if (status == 0 && call.reply.failed)
        status = FAIL_MEMORY(error);
    if (status != 0)
        connection_send_failure(connection, MESSAGE_FAILED, message->request, 0, error);
    else if (!call.deferred)
        channel_post(&connection->channel, MESSAGE_REPLY, message->request, call.reply.data,
                     call.reply.size);
    buffer_free(&call.reply);
    return message->body.failed && !message->body.starved ? status : 0;
}
