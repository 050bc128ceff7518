/* Rebuilds a session from its file, so that its worker can go on where it was.
 *
 * Its place in the stream is in no one record. Each frame is in the file of the dataset that took
 * it, or else in the session's, as discarded or as part of a released handle's share. If their
 * sizes add up to where the last one ends, none is missing. */
#include "server/job/dataset_events.h"
#include "server/job/handle.h"
#include "server/job/job_lock.h"
#include "server/recovery/replay.h"

/* Not a failure: the file says that the session had ended. */
enum { SESSION_ENDED = 1 };

/* The frames of a session's stream that have been found so far. */
struct found_frames {
    struct stream_share sum;
    struct frame_record last_discarded;
};

/* Adds a part of a session's data stream to the total that the replay has accounted for. */
static void add_share(struct found_frames *found, struct stream_share share)
{
    found->sum.size += share.size;
    found->sum.end = MAX(found->sum.end, share.end);
}

/* Returns the record of the rank's part in the dataset that the session created when it opened that
 * as `handle`, even if a newer process has replaced it since. Returns NULL if there is none, or a
 * recovered handle refers to it already. */
static struct participant *find_participant(const struct dataset *dataset,
                                            const struct session *session, uint32_t handle)
{
    if (dataset->launch != session->launch)
        return NULL;
    struct participant *at = dataset->members.participants[session->rank];
    while (at && (at->handle != handle || !nonce_equal(&at->session, &session->identity)))
        at = at->replaced;
    return at && at->references == 1 ? at : NULL;
}

/* Gives a recovered session back a handle that its journal file records. A handle whose dataset is
 * gone, or whose join was not journalled, is left out. */
static int replay_handle(struct recovery *recovery, struct session *session,
                         const struct handle_record *record, struct muster_error *error)
{
    struct handle handle = {record->number, record->kind,
                            recovery_find_dataset(recovery, record->dataset),
                            .rows_digest = record->rows_digest};
    if (!handle.entry || handle.entry->job != session->job || record->kind > HANDLE_RESUMED ||
        session_find_handle(session, record->number))
        return 0;
    if (handle.kind == HANDLE_OPENED) {
        handle.participant = find_participant(&handle.entry->dataset, session, handle.number);
        if (!handle.participant)
            return 0;
    }
    return session_add_handle(session, &handle, error);
}

/* Replays the frame of a refused push that has just been read into `found`: adds its bytes to those
 * of the worker's stream that are accounted for, and marks its rank as lost again. That loss may
 * not have reached the journal, as on a full disk. */
static void replay_discarded_frame(struct session *session, struct found_frames *found)
{
    const struct frame_record *frame = &found->last_discarded;
    add_share(found, (struct stream_share){frame->size, frame->end});
    const struct handle *handle = session_find_handle(session, frame->handle);
    if (handle && handle->participant)
        entry_lose_participant(handle->entry, handle->participant, MUSTER_E_INCOMPLETE,
                               "had a push refused before the aggregator restarted");
}

/* Applies one record of a session's journal file: a new handle, a released handle or a discarded
 * frame. Adds any bytes of the worker's data stream that it accounts for to `found`. Returns
 * SESSION_ENDED for the record of the session's end. */
static int replay_session_record(struct recovery *recovery, struct session *session,
                                 struct record *record, struct found_frames *found,
                                 struct muster_error *error)
{
    struct handle_record handle;
    struct release_record release;
    if (record->type == RECORD_END)
        return SESSION_ENDED;
    if (record->type == RECORD_HANDLE && record->body.size >= sizeof handle) {
        CODEC_VALUE(&record->body, handle);
        return replay_handle(recovery, session, &handle, error);
    }
    if (record->type == RECORD_RELEASE && record->body.size >= sizeof release) {
        CODEC_VALUE(&record->body, release);
        add_share(found, release.share);
        session_release_handle(session, (uint32_t)release.number);
        return 0;
    }
    if (record->type != RECORD_DISCARD || record->body.size < sizeof found->last_discarded)
        return MUSTER_E_PROTOCOL;
    CODEC_VALUE(&record->body, found->last_discarded);
    replay_discarded_frame(session, found);
    return 0;
}

/* If the stream stopped after this frame, in the middle of its push, readies the session for the
 * rest of that push. Accepts NULL. */
static void expect_rest_of_push(struct session *session, const struct frame_record *frame)
{
    const struct handle *handle = frame ? session_find_handle(session, frame->handle) : NULL;
    if (handle && handle->participant && frame->end == session->stored &&
        frame->filled < frame->extent.size)
        session->push = (struct inbound_push){frame->extent.size, frame->handle, frame->filled,
                                              &handle->entry->dataset, handle->participant};
}

/* Sets the position from which a recovered worker's data stream goes on, and any push that it
 * stopped in the middle of. `found` tallies the bytes that the session's own file accounts for, and
 * this adds those in its datasets. Fails if any bytes before that position are missing. */
static int restore_stream_position(struct session *session, struct found_frames *found)
{
    for (const struct handle *handle = handle_first(session); handle; handle = handle_next(handle))
        if (handle->participant)
            add_share(found, handle->participant->share);
    if (found->sum.size != found->sum.end)
        return MUSTER_E_INCOMPLETE;
    session->stored = found->sum.end;
    expect_rest_of_push(session, &found->last_discarded);
    for (const struct handle *handle = handle_first(session); handle; handle = handle_next(handle))
        if (handle->participant)
            expect_rest_of_push(session, handle->participant->unfinished_frame);
    return 0;
}

/* Rebuilds a session, its handles and its place in the data stream from its journal file. Gives the
 * session, if it got as far as making one, even after a failure. */
static int replay_session_file(struct recovery *recovery, struct record_reader *reader,
                               struct session **out, struct muster_error *error)
{
    struct record *record = record_next(reader);
    if (!record || record->type != RECORD_SESSION)
        return MUSTER_E_PROTOCOL;
    struct session_record first = {0};
    session_record_codec(&record->body, &first);
    if (record->body.failed)
        return MUSTER_E_PROTOCOL;
    struct job *job;
    struct launch *launch;
    TRY(recovery_find_launch(recovery, &first.launch, &job, &launch, error));
    struct session *session = *out = session_new(job, &first);
    if (!session)
        return FAIL_MEMORY(error);
    if (launch) {
        TRY(recovery_fill_rank_slot(recovery, launch, session->rank, &session->process, error));
        session_join_launch(session, launch);
    }

    struct found_frames found = {0};
    while ((record = record_next(reader)))
        TRY(replay_session_record(recovery, session, record, &found, error));
    return record_reader_met_damage(reader) ? MUSTER_E_PROTOCOL
                                            : restore_stream_position(session, &found);
}

int replay_session(struct recovery *recovery, struct file_id id, struct muster_error *error)
{
    struct journal_file log = {recovery->aggregator->journal, id};
    struct record_reader reader;
    struct session *session = NULL;
    int status = record_reader_open(&reader, log.journal, id, error);
    if (status == 0)
        status = replay_session_file(recovery, &reader, &session, error);
    if (status == 0)
        status = record_reader_adopt(&reader, &log, error);
    record_reader_close(&reader);
    if (status == 0) {
        session->log = log;
        return 0;
    }
    if (session)
        session_free(session);
    if (is_resource_failure(status))
        return status;
    char name[FILE_NAME_BYTES];
    if (status != SESSION_ENDED)
        log_event(LOG_WARNING,
                  "the worker of %s cannot go on, since part of its journal is missing",
                  journal_name(id, name));
    journal_discard(&log, REMOVE_AFTER_UNLOCK);
    return 0;
}

/* Reserves again the place in the file of the push that was arriving, if what had come of it is
 * intact. Otherwise marks its rank as lost. */
static int resume_push(struct session *session, struct muster_error *error)
{
    struct inbound_push *push = &session->push;
    const struct frame_record *frame = push->participant->unfinished_frame;
    const uint8_t *bytes = NULL;
    if (frame)
        TRY(space_locate(&push->dataset->rows.store->space, frame->extent.file,
                         frame->extent.offset, push->filled, &bytes, error));
    if (bytes && checksum_extend(&push->checksum, bytes, push->filled) == frame->extent.checksum)
        return push_reserve_again(push, frame->extent.offset, error);
    job_lock(session->job);
    entry_lose_participant(session_find_handle(session, push->handle)->entry, push->participant,
                           MUSTER_E_INCOMPLETE, "had part of a push that the journal has lost");
    job_unlock(session->job);
    return 0;
}

int resume_session(struct session *session, struct muster_error *error)
{
    job_lock(session->job);
    if (session->launch && !session->next_of_rank)
        worker_info_assign(&session->launch->slots[session->rank].worker, session->worker);
    bool is_pushing = session->push.size && session->push.participant->state == PARTICIPANT_OPEN;
    job_unlock(session->job);
    return is_pushing ? resume_push(session, error) : 0;
}
