#include "server/job/handle.h"

#include <stdlib.h>

#include "common/base/list.h"
#include "server/dataset/result.h"
#include "server/job/dataset_events.h"
#include "server/journal/optional_record.h"

struct handle *session_find_handle(const struct session *session, uint32_t number)
{
    return hash_table_find(&session->handles, &number, sizeof number);
}

int session_new_handle(struct session *session, uint32_t number, struct handle **out,
                       struct muster_error *error)
{
    if (session->handles.count == MAX_HANDLES)
        return FAIL(error, MUSTER_E_LIMIT,
                    "this worker holds %d datasets and results, which is the limit; free some",
                    MAX_HANDLES);
    struct handle *handle = malloc(sizeof *handle);
    if (!handle)
        return FAIL_MEMORY(error);
    *handle = (struct handle){number, .session = session};
    hash_table_add(&session->handles, &handle->in_table, handle, &handle->number,
                   sizeof handle->number);
    *out = handle;
    return 0;
}

void session_record_handle(struct session *session, const struct handle *handle)
{
    struct handle_record record = {handle->number, handle->kind,
                                   handle->entry->dataset.rows.log.id.number, handle->rows_digest};
    optional_record_append(&session->log, RECORD_HANDLE, &record, sizeof record);
}

void handle_bind(struct handle *handle, const struct handle *draft)
{
    handle->kind = draft->kind;
    handle->entry = entry_reference(draft->entry);
    handle->participant = draft->participant;
    handle->result = result_reference(draft->result);
    handle->rows_digest = draft->rows_digest;
    DOUBLY_APPEND(handle->entry->handles, handle);
    if (handle->participant) {
        handle->participant->references++;
        worker_info_assign(&handle->participant->worker, handle->session->worker);
    } else if (handle->entry->dataset.state != DATASET_REMOVED) {
        session_record_handle(handle->session, handle);
    }
}

int session_add_handle(struct session *session, const struct handle *draft,
                       struct muster_error *error)
{
    struct handle *handle;
    TRY(session_new_handle(session, draft->number, &handle, error));
    handle_bind(handle, draft);
    return 0;
}

int entry_load_held_results(struct dataset_entry *entry, struct muster_error *error)
{
    const struct dataset *dataset = &entry->dataset;
    for (struct handle *handle = entry->handles; handle && dataset_is_closed(dataset);
         handle = handle->next) {
        if (handle_is_result(handle) && handle->kind != HANDLE_RESUMED && !handle->result &&
            handle->rows_digest == dataset->rows.totals.digest) {
            TRY(entry_need(entry, NEED_RESULT, error));
            handle->result = result_reference(dataset->results.whole);
        }
    }
    return entry_need(entry, NEED_ROWS, error);
}

void handle_record_release(const struct handle *handle)
{
    struct release_record record = {handle->number};
    if (handle->participant)
        record.share = handle->participant->share;
    optional_record_append(&handle->session->log, RECORD_RELEASE, &record, sizeof record);
}

/* Frees a handle that is no longer in its session's table, drops its references, and fails the
 * metrics that its rank promised and did not publish. */
static void handle_free(struct handle *handle)
{
    partial_file_end_claim(handle, NULL);
    if (handle->participant)
        entry_abandon_promises(handle->entry, handle->participant);
    if (handle->entry)
        DOUBLY_REMOVE(handle->entry->handles, handle);
    if (handle->entry && !handle->entry->handles)
        entry_note_unheld(handle->entry);
    participant_unreference(handle->participant);
    result_unreference(handle->result);
    entry_unreference(handle->entry);
    free(handle);
}

void session_release_handle(struct session *session, uint32_t number)
{
    struct handle *handle = session_find_handle(session, number);
    if (!handle)
        return;
    if (handle->participant && handle->participant->state == PARTICIPANT_OPEN) {
        entry_lose_participant(handle->entry, handle->participant, 0,
                               "let go of it without finishing");
        session->left_unfinished = true;
    }
    if (session->push.handle == number)
        session_discard_push(session);
    if (handle->entry && handle->entry->dataset.state != DATASET_REMOVED)
        handle_record_release(handle);
    if (handle->prev == handle)
        waker_wake(session->job->aggregator->ticker); /* it is its dataset's last */
    hash_table_remove(&session->handles, &handle->in_table);
    handle_free(handle);
}

void session_drop_handles(struct session *session)
{
    session_discard_push(session);
    for (struct handle *handle; (handle = handle_first(session));) {
        hash_table_remove(&session->handles, &handle->in_table);
        handle_free(handle);
    }
}

void session_discard_push(struct session *session)
{
    push_cancel_reservation(&session->push);
    session->push = (struct inbound_push){0};
}
