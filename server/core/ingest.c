/* Turns a link's bytes into chunks. They are copied to the store first and checked there, so
 * nothing that a worker can still write is ever trusted. */
#include <inttypes.h>

#include "server/core/connection.h"

/* How much one connection may take before the others on its thread get a turn. */
#define BYTES_PER_STEP (2 * MIB)

/* A refused push costs the rank its part of the dataset, but not its connection. */
static void refuse(struct connection *connection, const struct muster_error *cause)
{
    struct session *session = connection->session;
    const struct handle *handle = session_handle(session, session->push.handle);
    struct muster_error fate;
    error_set(&fate, 0, "had a push refused: %s", cause->message);

    struct muster_error told;
    pthread_mutex_lock(&connection->aggregator->lock);
    dataset_lose(handle->dataset, handle->shard, cause->code, fate.message);
    int fault = dataset_check_shard(handle->dataset, handle->shard, &told);
    pthread_mutex_unlock(&connection->aggregator->lock);
    if (fault)
        connection_send_failure(connection, MESSAGE_REFUSED, 0, handle->number, &told);
}

static int begin_push(struct connection *connection, struct muster_error *error)
{
    struct session *session = connection->session;
    const struct frame_header *frame = &connection->frame;
    const struct handle *handle = session_handle(session, frame->handle);
    if (!handle || !handle->shard)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed frame: handle %u is no open dataset",
                    frame->handle);
    if (frame->push_size > MAX_PUSH_BYTES)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed frame: a push of %" PRIu64 " bytes",
                    frame->push_size);
    session_drop_push(session); /* the worker gave up on it, or this frame is being resent */
    session->push = (struct inbound_push){.shard = handle->shard,
                                          .handle = frame->handle,
                                          .bytes = shard_reserve(handle->shard, frame->push_size),
                                          .size = frame->push_size};
    if (!session->push.bytes) {
        struct muster_error cause;
        error_set(&cause, MUSTER_E_NO_MEMORY, "the aggregator has no room for %" PRIu64 " bytes",
                  frame->push_size);
        refuse(connection, &cause);
    }
    return 0;
}

static int begin_frame(struct connection *connection, struct muster_error *error)
{
    const struct frame_header *frame = &connection->frame;
    const struct inbound_push *push = &connection->session->push;
    uint64_t stored = connection->session->stored;
    if (frame->version != PROTOCOL_VERSION || frame->flags & ~FRAME_BEGINS_PUSH ||
        frame->size == 0 || frame->size > MAX_FRAME_BYTES || frame->size > frame->push_size)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed frame: bad header at position %" PRIu64,
                    stored);
    if (frame->position != stored)
        return FAIL(error, MUSTER_E_PROTOCOL,
                    "malformed frame: it is for position %" PRIu64 ", but came at %" PRIu64,
                    frame->position, stored);
    if (frame->flags & FRAME_BEGINS_PUSH)
        return begin_push(connection, error);
    if (!push->shard || frame->handle != push->handle || frame->push_size != push->size ||
        frame->size > push->size - push->filled)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed frame: it continues no push");
    return 0;
}

static int store_push(struct session *session, struct muster_error *error)
{
    struct inbound_push *push = &session->push;
    struct chunk *chunk;
    TRY(chunk_decode(push->bytes, push->size, session->rank, &chunk, error));
    struct dataset *dataset = session_handle(session, push->handle)->dataset;
    pthread_mutex_lock(&session->aggregator->lock);
    int status = dataset_append(dataset, push->shard, chunk, error);
    pthread_mutex_unlock(&session->aggregator->lock);
    if (status == 0)
        push->bytes = NULL; /* they are the shard's now */
    else
        chunk_free(chunk);
    return status;
}

static void end_frame(struct connection *connection)
{
    struct session *session = connection->session;
    struct inbound_push *push = &session->push;
    session->stored += connection->frame_received;
    connection->frame_received = 0;
    push->filled += connection->frame.size;
    if (push->filled < push->size)
        return;
    struct muster_error cause;
    if (push->bytes && store_push(session, &cause) != 0)
        refuse(connection, &cause);
    session_drop_push(session);
}

static int receive_some(struct connection *connection, size_t *count, struct muster_error *error)
{
    struct link *link = connection->link;
    const struct inbound_push *push = &connection->session->push;
    size_t received = connection->frame_received;
    if (received < sizeof connection->frame)
        return link->transport->receive(link, (uint8_t *)&connection->frame + received,
                                        sizeof connection->frame - received, count, error);
    received -= sizeof connection->frame;
    size_t left = connection->frame.size - received;
    if (push->bytes)
        return link->transport->receive(link, push->bytes + push->filled + received, left, count,
                                        error);
    uint8_t scrap[16 * KIB];
    return link->transport->receive(link, scrap, MIN(left, sizeof scrap), count, error);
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
