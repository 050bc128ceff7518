#include "server/connection/ingest.h"

#include <inttypes.h>

#include "server/job/dataset_events.h"
#include "server/job/handle.h"
#include "server/job/job_lock.h"
#include "server/journal/optional_record.h"

/* How much one connection may take before the others on its thread get a turn. */
#define BYTES_PER_STEP (2 * MIB)

/* How much is copied to a file at a time. It fits the cache, and the thread's stack. */
#define STAGED_BYTES (256 * KIB)

/* Discards the push (one batch of rows) that is arriving, marks its rank as having failed in that
 * dataset, and tells the worker the cause. The connection stays open. */
static void refuse_push(struct connection *connection, const struct muster_error *cause)
{
    struct session *session = connection->session;
    struct inbound_push *push = &session->push;
    struct muster_error reason;
    error_set(&reason, 0, "had a push refused: %s", cause->message);
    push_cancel_reservation(push);

    struct muster_error refusal;
    job_lock(session->job);
    entry_lose_participant(session_find_handle(session, push->handle)->entry, push->participant,
                           cause->code, reason.message);
    push->participant->lost_with_all_rows = false;
    int status = participant_check_loss(push->participant, push->dataset->spec->title, &refusal);
    job_unlock(session->job);
    if (status != 0)
        channel_post_failure(&connection->channel, MESSAGE_REFUSED, 0, push->handle, &refusal);
}

/* Starts receiving the push (one batch of rows) whose first frame header has arrived, by reserving
 * room for it in its dataset. If that cannot be done, the worker is told and the push is discarded.
 * Fails only if the frame is malformed. */
static int begin_push(struct connection *connection, struct muster_error *error)
{
    struct session *session = connection->session;
    const struct frame_header *frame = &connection->frame;
    if (frame->push_size > MAX_PUSH_BYTES)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed frame: a push of %" PRIu64 " bytes",
                    frame->push_size);
    if (session->push.size) /* the worker gave up on it, or this frame is being resent */
        session_discard_push(session);
    const struct handle *handle = session_find_handle(session, frame->handle);
    if (!handle || !handle->participant)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed frame: handle %u is no open dataset",
                    frame->handle);
    session->push =
        (struct inbound_push){frame->push_size, frame->handle, .dataset = &handle->entry->dataset,
                              .participant = handle->participant};
    struct muster_error cause;
    if (push_reserve(&session->push, &cause) != 0)
        refuse_push(connection, &cause);
    return 0;
}

/* Checks the header of the frame of rows that is arriving against the stream so far, and fails if
 * it is malformed. If it is the first frame of a push (one batch of rows), starts that push. */
static int begin_frame(struct connection *connection, struct muster_error *error)
{
    const struct frame_header *frame = &connection->frame;
    const struct inbound_push *push = &connection->session->push;
    uint64_t stored = connection->session->stored;
    if (frame->flags & ~FRAME_BEGINS_PUSH || frame->size == 0 || frame->size > MAX_FRAME_BYTES ||
        frame->size > frame->push_size)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed frame: bad header at position %" PRIu64,
                    stored);
    if (frame->position != stored)
        return FAIL(error, MUSTER_E_PROTOCOL,
                    "malformed frame: it is for position %" PRIu64 ", but came at %" PRIu64,
                    frame->position, stored);
    if (frame->flags & FRAME_BEGINS_PUSH)
        return begin_push(connection, error);
    if (frame->handle != push->handle || frame->push_size != push->size ||
        frame->size > push->size - push->filled)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed frame: it continues no push");
    return 0;
}

/* Pushes that have been stored in one dataset, and not yet added to the meters. Those are atomic,
 * and some are shared by every thread, so they are added to once a step and not once a push. */
struct uncounted_pushes {
    struct dataset *dataset;
    struct participant *participant;
    struct traffic traffic;
};

/* Adds a tally of stored pushes to the traffic statistics of their rank, dataset, worker, job,
 * aggregator and RDMA port, and resets the tally. */
static void count_pushes(struct connection *connection, struct uncounted_pushes *pushes,
                         int64_t now)
{
    struct session *session = connection->session;
    if (!pushes->traffic.pushes)
        return;
    struct traffic_meter *meters[] = {&pushes->participant->traffic, &pushes->dataset->rows.traffic,
                                      &session->worker->traffic, &session->job->traffic,
                                      &session->job->aggregator->traffic};
    for (size_t i = 0; i < COUNT_OF(meters); i++)
        traffic_meter_add(meters[i], pushes->traffic, now);
    if (connection->port_counters)
        connection->port_counters->received_bytes += pushes->traffic.bytes;
    session->worker->contact_at = now;
    pushes->traffic = (struct traffic){0};
}

/* Finishes a frame of rows that has wholly arrived: advances the session's stream position past it,
 * and journals it as stored or as discarded. If it is the last frame of its push, the rows are
 * added to the dataset and to the tally `stored`, or the push is refused if they cannot be. */
static void end_frame(struct connection *connection, int64_t now, struct uncounted_pushes *stored)
{
    struct session *session = connection->session;
    struct inbound_push *push = &session->push;
    session->stored += connection->frame_received;
    push->filled += connection->frame.size;
    struct frame_record frame = {.rank = session->rank,
                                 .handle = push->handle,
                                 .size = (uint32_t)connection->frame_received,
                                 .end = session->stored,
                                 .filled = push->filled,
                                 .extent.size = push->size};
    connection->frame_received = 0;

    struct muster_error cause;
    bool discarded = !push->store;
    if (!discarded && push_store_frame(push, &frame, &cause) != 0) {
        refuse_push(connection, &cause);
        discarded = true;
    }
    if (discarded) {
        job_lock(session->job);
        optional_record_append(&session->log, RECORD_DISCARD, &frame, sizeof frame);
        job_unlock(session->job);
    }
    if (frame.rows) {
        if (stored->participant != push->participant)
            count_pushes(connection, stored, now);
        stored->dataset = push->dataset;
        stored->participant = push->participant;
        stored->traffic.pushes++;
        stored->traffic.rows += frame.rows;
        stored->traffic.bytes += push->size;
    }
    if (push->filled == push->size)
        *push = (struct inbound_push){0};
}

/* Reads more of the current frame's payload, of which `received` bytes have come, from the data
 * link into the memory or file reserved for its push. Sets `count` to the number of bytes read. The
 * bytes of a push that was refused are dropped, and a failed write refuses the push. Fails only if
 * the link is broken. */
static int receive_payload(struct connection *connection, size_t received, size_t *count,
                           struct muster_error *error)
{
    struct link *link = connection->link;
    struct inbound_push *push = &connection->session->push;
    size_t left = connection->frame.size - received;
    size_t at = push->filled + received;
    if (push->store && push->reservation.writable)
        return link->transport->receive(link, push->reservation.writable + at, left, count, error);
    uint8_t staged[STAGED_BYTES];
    size_t lead = at % CHECKSUM_BLOCK_BYTES;
    size_t room = sizeof staged - lead;
    TRY(link->transport->receive(link, staged + lead, MIN(left, room), count, error));
    struct muster_error cause;
    if (push->store && *count && push_write(push, at, staged, *count, &cause) != 0)
        refuse_push(connection, &cause);
    return 0;
}

/* Takes more of the current frame from the data link, and gives the number of bytes in `count`. */
static int receive_header_or_payload(struct connection *connection, size_t *count,
                                     struct muster_error *error)
{
    struct link *link = connection->link;
    size_t received = connection->frame_received;
    if (received >= sizeof connection->frame)
        return receive_payload(connection, received - sizeof connection->frame, count, error);
    return link->transport->receive(link, (uint8_t *)&connection->frame + received,
                                    sizeof connection->frame - received, count, error);
}

/* Reads a bounded number of bytes of frames from the data link, stores their rows, and tallies the
 * completed pushes in `stored`. Sets `more` if bytes may be left. Fails if a frame is malformed or
 * the link is broken, and sets `broken` in the second case. */
static int receive_frames(struct connection *connection, int64_t now,
                          struct uncounted_pushes *stored, bool *more, bool *broken,
                          struct muster_error *error)
{
    for (size_t total = 0, count; total < BYTES_PER_STEP; total += count) {
        int status = receive_header_or_payload(connection, &count, error);
        *broken = status != 0;
        if (status != 0 || count == 0)
            return status;
        connection->frame_received += count;
        if (connection->frame_received == sizeof connection->frame)
            TRY(begin_frame(connection, error));
        else if (connection->frame_received == sizeof connection->frame + connection->frame.size)
            end_frame(connection, now, stored);
    }
    *more = true;
    return 0;
}

int ingest_frames(struct connection *connection, int64_t now, bool *more, bool *broken,
                  struct muster_error *error)
{
    struct uncounted_pushes stored = {0};
    int status = receive_frames(connection, now, &stored, more, broken, error);
    count_pushes(connection, &stored, now);
    return status;
}
