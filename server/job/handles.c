/* What a session holds: its handles, and the room of the push that is arriving. */
#include <stdlib.h>

#include "server/dataset/result.h"
#include "server/job/session.h"

struct handle *session_handle(const struct session *session, uint32_t number)
{
    if (number > session->highest_handle)
        return NULL;
    /* The newest is the likeliest. */
    for (size_t i = session->handle_count; i-- > 0;)
        if (session->handles[i].number == number)
            return &session->handles[i];
    return NULL;
}

int session_reserve_handle(struct session *session, struct muster_error *error)
{
    if (session->handle_count == MAX_HANDLES)
        return FAIL(error, MUSTER_E_LIMIT,
                    "this worker holds %d datasets and results, which is the limit; free some",
                    MAX_HANDLES);
    if (session->handle_count < session->handle_capacity)
        return 0;
    size_t capacity = 2 * session->handle_capacity + 4;
    struct handle *handles = realloc(session->handles, capacity * sizeof *handles);
    if (!handles)
        return FAIL_MEMORY(error);
    session->handles = handles;
    session->handle_capacity = capacity;
    return 0;
}

void session_add_handle(struct session *session, struct handle handle)
{
    dataset_reference(handle.dataset);
    result_reference(handle.result);
    if (handle.participant) {
        handle.participant->references++;
        worker_info_assign(&handle.participant->worker, session->worker);
    }
    session->handles[session->handle_count++] = handle;
    session->highest_handle = MAX(session->highest_handle, handle.number);
    struct handle_record record = {handle.number, handle.kind, handle.dataset->log.id.number,
                                   handle.rows_digest};
    if (handle.kind != HANDLE_OPENED && !handle.dataset->removed_by)
        record_in_session(session, RECORD_HANDLE, &record, sizeof record);
}

static void drop_references(struct handle *handle)
{
    if (handle->participant)
        promises_fail_unpublished(handle->dataset, handle->participant);
    participant_unreference(handle->participant);
    result_unreference(handle->result);
    dataset_unreference(handle->dataset);
}

void session_record_release(struct session *session, const struct handle *handle)
{
    struct release_record record = {handle->number};
    if (handle->participant)
        record.share = handle->participant->share;
    record_in_session(session, RECORD_RELEASE, &record, sizeof record);
}

void session_release_handle(struct session *session, uint32_t number)
{
    struct handle *handle = session_handle(session, number);
    if (!handle)
        return;
    if (handle->participant && handle->participant->state == PARTICIPANT_OPEN) {
        dataset_lose(handle->dataset, handle->participant, 0, "let go of it without finishing");
        session->gave_up = true;
    }
    if (session->push.handle == number)
        session_drop_push(session);
    if (!handle->dataset->removed_by)
        session_record_release(session, handle);
    drop_references(handle);
    *handle = session->handles[--session->handle_count];
}

void session_free_handles(struct session *session)
{
    for (size_t i = 0; i < session->handle_count; i++)
        drop_references(&session->handles[i]);
    free(session->handles);
}

void session_hold_push(struct session *session, struct store *store, struct reservation room)
{
    session->push.store = store_reference(store);
    session->push.reservation = room;
    session->job->bytes += room.size;
}

void session_count_push(struct session *session, const struct handle *handle, uint64_t rows,
                        int64_t now)
{
    struct aggregator *aggregator = session->aggregator;
    struct flow *flows[] = {&handle->participant->flow, &handle->dataset->flow,
                            &session->worker->flow, &session->job->flow, &aggregator->flow};
    for (size_t i = 0; i < COUNT_OF(flows); i++)
        flow_add(flows[i], rows, session->push.size, now);
    session->worker->contact_at = now;
}

void session_let_go_of_push(struct session *session, bool stored)
{
    struct inbound_push *push = &session->push;
    if (!push->store)
        return;
    session->job->bytes -= push->reservation.size;
    store_release(push->store, &push->reservation, stored);
    store_unreference(push->store);
    push->store = NULL;
}

void session_drop_push(struct session *session)
{
    session_let_go_of_push(session, false);
    session->push = (struct inbound_push){0};
}
