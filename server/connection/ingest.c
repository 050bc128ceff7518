/* Turns a link's bytes into chunks. They are copied to the store first and checked there, so
 * nothing that a worker can still write is ever trusted. */
#include <inttypes.h>

#include "server/connection/connection.h"

/* How much one connection may take before the others on its thread get a turn. */
#define BYTES_PER_STEP (2 * MIB)

/* How much is copied to a file at a time. It fits the cache, and the thread's stack. */
#define STAGED_BYTES (256 * KIB)

static void lock(const struct session *session)
{
    pthread_mutex_lock(&session->aggregator->lock);
}

static void unlock(const struct session *session)
{
    pthread_mutex_unlock(&session->aggregator->lock);
}

/* A refused push costs the rank its part of the dataset, but not its connection. */
static void refuse(struct connection *connection, const struct muster_error *cause)
{
    struct session *session = connection->session;
    struct muster_error loss_reason;
    error_set(&loss_reason, 0, "had a push refused: %s", cause->message);

    struct muster_error told;
    lock(session);
    const struct handle *handle = session_handle(session, session->push.handle);
    session_let_go_of_push(session, false);
    dataset_lose(handle->dataset, handle->participant, cause->code, loss_reason.message);
    int loss_code = dataset_check_participant(handle->dataset, handle->participant, &told);
    unlock(session);
    if (loss_code)
        connection_send_failure(connection, MESSAGE_REFUSED, 0, session->push.handle, &told);
}

static int reserve(struct session *session, const struct handle *handle, struct muster_error *error)
{
    const struct job *job = session->job;
    uint64_t quota = session->aggregator->policy.job_bytes;
    TRY(participant_check_open(handle->participant, error));
    if (quota && job->bytes + session->push.size > quota)
        return FAIL(error, MUSTER_E_LIMIT,
                    "job \"%s\" holds %" PRIu64 " bytes of rows, and %zu more would pass its quota "
                    "of %" PRIu64 "; make room with `muster rm`, or raise --job-bytes",
                    job->name, job->bytes, session->push.size, quota);
    struct reservation room;
    TRY(store_reserve(handle->dataset->store, session->push.size, &room, error));
    session_hold_push(session, handle->dataset->store, room);
    return 0;
}

static int begin_push(struct connection *connection, struct muster_error *error)
{
    struct session *session = connection->session;
    const struct frame_header *frame = &connection->frame;
    if (frame->push_size > MAX_PUSH_BYTES)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed frame: a push of %" PRIu64 " bytes",
                    frame->push_size);
    struct muster_error cause;
    lock(session);
    session_drop_push(session); /* the worker gave up on it, or this frame is being resent */
    const struct handle *handle = session_handle(session, frame->handle);
    bool opened = handle && handle->participant;
    if (opened)
        session->push = (struct inbound_push){frame->push_size, frame->handle};
    bool refused = opened && reserve(session, handle, &cause) != 0;
    unlock(session);
    if (!opened)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed frame: handle %u is no open dataset",
                    frame->handle);
    if (refused)
        refuse(connection, &cause);
    return 0;
}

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

/* The frame is in the journal once this succeeds, so it may be acknowledged. */
static int store_frame(struct session *session, struct frame_record frame, int64_t now,
                       struct muster_error *error)
{
    struct inbound_push *push = &session->push;
    if (session->aggregator->journal)
        frame.extent = (struct extent){
            push->store->file.id.number, push->reservation.offset, push->size,
            checksum_extend(&push->checksum, push->reservation.bytes, push->filled)};
    struct chunk *chunk = NULL;
    if (push->filled == push->size) {
        TRY(chunk_decode(push->reservation.bytes, push->size, session->rank, &chunk, error));
        chunk->extent = frame.extent;
        frame.rows = chunk->rows;
    }
    lock(session);
    const struct handle *handle = session_handle(session, push->handle);
    int status = dataset_append(handle->dataset, handle->participant, &frame, chunk, error);
    if (status == 0 && chunk) {
        session_count_push(session, handle, frame.rows, now);
        session_let_go_of_push(session, true);
    }
    unlock(session);
    if (status != 0)
        chunk_free(chunk);
    return status;
}

static void end_frame(struct connection *connection)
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
    if (!discarded && store_frame(session, frame, connection->now, &cause) != 0) {
        refuse(connection, &cause);
        discarded = true;
    }
    if (discarded) {
        lock(session);
        record_in_session(session, RECORD_DISCARD, &frame, sizeof frame);
        unlock(session);
    }
    if (push->filled == push->size)
        *push = (struct inbound_push){0};
}

static int receive_payload(struct connection *connection, size_t received, size_t *count,
                           struct muster_error *error)
{
    struct link *link = connection->link;
    const struct inbound_push *push = &connection->session->push;
    size_t left = connection->frame.size - received;
    size_t at = push->filled + received;
    if (push->store && push->reservation.writable)
        return link->transport->receive(link, push->reservation.writable + at, left, count, error);
    uint8_t staged[STAGED_BYTES];
    TRY(link->transport->receive(link, staged, MIN(left, sizeof staged), count, error));
    struct muster_error cause;
    if (push->store && *count &&
        store_write(push->store, &push->reservation, at, staged, *count, &cause) != 0)
        refuse(connection, &cause);
    return 0;
}

static int receive_some(struct connection *connection, size_t *count, struct muster_error *error)
{
    struct link *link = connection->link;
    size_t received = connection->frame_received;
    if (received >= sizeof connection->frame)
        return receive_payload(connection, received - sizeof connection->frame, count, error);
    return link->transport->receive(link, (uint8_t *)&connection->frame + received,
                                    sizeof connection->frame - received, count, error);
}

int ingest_frames(struct connection *connection, bool *more, bool *broken,
                  struct muster_error *error)
{
    for (size_t total = 0, count; total < BYTES_PER_STEP; total += count) {
        int status = receive_some(connection, &count, error);
        *broken = status != 0;
        if (status != 0 || count == 0)
            return status;
        connection->frame_received += count;
        if (connection->frame_received == sizeof connection->frame)
            TRY(begin_frame(connection, error));
        else if (connection->frame_received == sizeof connection->frame + connection->frame.size)
            end_frame(connection);
    }
    *more = true;
    return 0;
}
