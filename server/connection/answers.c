#include "server/connection/answers.h"

#include "common/base/list.h"
#include "server/connection/claims.h"
#include "server/connection/requests.h"
#include "server/connection/waits.h"
#include "server/dataset/result.h"
#include "server/job/dataset_events.h"
#include "server/job/job_lock.h"

/* Checks whether a request that is waiting for its dataset can go on, and if so changes its state.
 * The request awaits either the dataset's result, or the end of background work on the dataset,
 * after which it is retried. Returns the time at which to check again, or NEVER. */
static int64_t advance_waiting_request(struct pending_request *pending, int64_t now)
{
    if (pending->kind == PENDING_WAIT)
        return pending->wait.claim ? claim_advance(pending, now) : wait_advance(pending, now);
    if (pending_check_dataset_failure(pending) != 0 ||
        !dataset_has_work(&pending->handle.entry->dataset))
        pending_stop_waiting(pending, PENDING_DONE);
    return NEVER;
}

/* Returns the summary of the result that answers a request for a result or for more metrics. */
static const struct result_summary *summary_to_send(const struct pending_request *pending)
{
    return pending->summary ? pending->summary : pending->handle.result->summary;
}

/* Appends the metrics that clients compute themselves to the reply to a request that waited for a
 * dataset's result. Fails instead, setting the request's error, if the result is incomplete or
 * unsound and the request did not accept a partial one. */
static int complete_wait_reply(struct pending_request *pending)
{
    const struct result_summary *summary = summary_to_send(pending);
    const struct dataset_results *results = &pending->handle.entry->dataset.results;
    if (summary->code && !pending->wait.partial)
        return FAIL(&pending->error, summary->code, "%s", summary->problem);
    promises_encode(results->promises, summary == results->summary && !summary->code, SIZE_MAX,
                    &pending->output);
    return 0;
}

/* Adds to the session the handle by which the client will refer to the result of a finished
 * request, which either waited for a result or computed more metrics. In the first case it also
 * completes the reply. Returns the request's error code, which it sets if it fails. Does nothing
 * for a request that has failed already. */
static int add_result_handle(struct pending_request *pending, struct session *session)
{
    TRY(pending->error.code);
    if (pending->kind == PENDING_WAIT)
        TRY(complete_wait_reply(pending));
    if (pending->output.failed)
        return FAIL_MEMORY(&pending->error);
    struct handle draft = pending->handle;
    const struct handle *existing = session_find_handle(session, draft.number);
    if (existing && !handle_is_result(existing))
        return FAIL(&pending->error, MUSTER_E_INVALID, "handle %u is in use", existing->number);
    session_release_handle(session, draft.number);          /* from an answer that was lost */
    if (draft.entry->dataset.rows.location == ROWS_DROPPED) /* meanwhile */
        draft.result = NULL;
    return session_add_handle(session, &draft, &pending->error);
}

/* Fails if the disk has lost a write of any dataset that the session has opened, including those
 * whose handles it has released. */
static int check_writes_of_session(const struct session *session, struct muster_error *error)
{
    if (!session->job->context.disk->write_back.has_failures)
        return 0;
    for (struct dataset_entry *entry = session->job->datasets; entry;
         entry = entry_next(entry, LIST_ALL)) {
        const struct dataset *dataset = &entry->dataset;
        const struct participant *participant =
            dataset->launch == session->launch && dataset->members.participants
                ? dataset->members.participants[session->rank]
                : NULL;
        if (participant && nonce_equal(&participant->session, &session->identity))
            TRY(entry_check_writes(entry, error));
    }
    return 0;
}

/* Sets the error of a request whose sync has ended, if that has lost any of the writes that it was
 * for. A wait that accepts a partial result keeps its answer. */
static void check_sync(struct pending_request *pending, const struct session *session)
{
    if (!pending->handle.entry)
        check_writes_of_session(session, &pending->error);
    else if (pending->kind == PENDING_FLUSH || !pending->wait.partial)
        entry_check_writes(pending->handle.entry, &pending->error);
}

/* Checks each of the connection's unanswered requests, and moves those that can now be answered to
 * the list `done`, the oldest first. A request for a result or for more metrics also gets a handle
 * on its result. Returns the earliest deadline of the requests that are left. The caller holds the
 * job's lock. */
static int64_t collect_done_requests(struct connection *connection, int64_t now,
                                     struct pending_request **done)
{
    int64_t earliest = NEVER;
    for (struct pending_request **at = &connection->pending_requests; *at;) {
        struct pending_request *pending = *at;
        int64_t due =
            pending->state == PENDING_WAITING ? advance_waiting_request(pending, now) : NEVER;
        earliest = MIN(earliest, due);
        if (pending->state == PENDING_DONE) {
            /* A peek syncs the rows, so it may be the first to find that a write was lost. */
            if (pending->kind == PENDING_WAIT && pending->error.code && pending->handle.entry)
                entry_check_writes(pending->handle.entry, NULL);
            if (pending->kind == PENDING_WAIT || pending->kind == PENDING_EVAL)
                add_result_handle(pending, connection->session);
            pending_begin_sync(pending);
        }
        if (pending->state < PENDING_DONE || pending->sync.waiting) {
            at = &pending->next;
            continue;
        }
        if (pending->state == PENDING_SYNCING)
            check_sync(pending, connection->session);
        *at = pending->next;
        SINGLY_PREPEND(*done, pending);
    }
    return earliest;
}

/* Queues the reply to a pending request that is done, or its error. */
static void send_answer(struct channel *channel, const struct pending_request *pending)
{
    if (pending->error.code) {
        channel_post_failure(channel, MESSAGE_FAILED, pending->request, 0, &pending->error);
        return;
    }
    struct codec body = channel_begin(channel, MESSAGE_REPLY, pending->request);
    if (pending->kind == PENDING_WAIT || pending->kind == PENDING_EVAL) {
        const struct result_summary *summary = summary_to_send(pending);
        buffer_append(body.out, summary->encoded.data,
                      pending->kind == PENDING_WAIT ? summary->encoded.size
                                                    : summary->metrics_offset);
    }
    buffer_append(body.out, pending->output.data, pending->output.size);
    channel_end(channel);
}

/* Handles a saved request again, now that the background loading or assembling of its dataset has
 * ended. */
static void retry_request(struct connection *connection, const struct pending_request *pending,
                          int64_t now)
{
    struct message message = {pending->retry_type, pending->request,
                              codec_reader(pending->input.data, pending->input.size)};
    struct muster_error error;
    answer_request(connection, &message, now, &error); /* it was well formed the first time */
    codec_free(&message.body);
}

int64_t answer_pending_requests(struct connection *connection, int64_t now)
{
    if (!connection->pending_requests)
        return NEVER;
    struct pending_request *done = NULL;
    job_lock(connection->session->job);
    int64_t due = collect_done_requests(connection, now, &done);
    job_unlock(connection->session->job);

    for (struct pending_request *next; done; done = next) {
        next = done->next;
        if (done->kind == PENDING_RETRY && !done->error.code) {
            retry_request(connection, done, now);
            due = now; /* it may be pending again */
        } else {
            send_answer(&connection->channel, done);
        }
        pending_free(done);
    }
    return due;
}
