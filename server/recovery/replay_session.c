/* Makes a session again, so that its worker can go on where it was.
 *
 * Its place in the stream is in no one record. Each frame is in the file of the dataset that took
 * it, or else in the session's, as discarded or as part of a released handle's share. If their
 * sizes add up to where the last one ends, none is missing. */
#include "server/base/log.h"
#include "server/recovery/recovery.h"

struct tally {
    struct stream_share whole;
    struct frame_record last_discard;
};

static void add_share(struct tally *tally, struct stream_share share)
{
    tally->whole.size += share.size;
    tally->whole.end = MAX(tally->whole.end, share.end);
}

/* A handle whose dataset is gone, or whose open was not journalled, is left out. */
static int replay_handle(struct recovery *recovery, struct session *session,
                         const struct handle_record *record, struct muster_error *error)
{
    struct handle handle = {record->number, record->kind,
                            recovery_dataset(recovery, record->dataset),
                            .rows_digest = record->rows_digest};
    if (!handle.dataset || handle.dataset->job != session->job || record->kind > HANDLE_RESUMED ||
        session_handle(session, record->number))
        return 0;
    if (handle.kind == HANDLE_OPENED) {
        if (handle.dataset->launch == session->launch)
            handle.participant = handle.dataset->participants[session->rank];
        if (!handle.participant || handle.participant->handle != handle.number ||
            handle.participant->references > 1 ||
            !nonce_equal(&handle.participant->session, &session->identity))
            return 0;
    }
    TRY(session_reserve_handle(session, error));
    session_add_handle(session, handle);
    return 0;
}

/* The loss may not have reached the journal, as on a full disk. */
static void replay_discard(struct session *session, struct tally *tally)
{
    const struct frame_record *frame = &tally->last_discard;
    add_share(tally, (struct stream_share){frame->size, frame->end});
    const struct handle *handle = session_handle(session, frame->handle);
    if (handle && handle->participant)
        dataset_lose(handle->dataset, handle->participant, MUSTER_E_INCOMPLETE,
                     "had a push refused before the aggregator restarted");
}

static int replay_record(struct recovery *recovery, struct session *session, struct record *record,
                         struct tally *tally, struct muster_error *error)
{
    struct handle_record handle;
    struct release_record release;
    if (record->type == RECORD_HANDLE && record->body.size >= sizeof handle) {
        CODEC_VALUE(&record->body, handle);
        return replay_handle(recovery, session, &handle, error);
    }
    if (record->type == RECORD_RELEASE && record->body.size >= sizeof release) {
        CODEC_VALUE(&record->body, release);
        add_share(tally, release.share);
        session_release_handle(session, (uint32_t)release.number);
        return 0;
    }
    if (record->type != RECORD_DISCARD || record->body.size < sizeof tally->last_discard)
        return MUSTER_E_PROTOCOL;
    CODEC_VALUE(&record->body, tally->last_discard);
    replay_discard(session, tally);
    return 0;
}

/* If the stream stopped within a push, the rest of that is still to come. */
static void expect_rest(struct session *session, const struct frame_record *frame)
{
    const struct handle *handle = frame ? session_handle(session, frame->handle) : NULL;
    if (handle && handle->participant && frame->end == session->stored &&
        frame->filled < frame->extent.size)
        session->push = (struct inbound_push){frame->extent.size, frame->handle, frame->filled};
}

static int find_place(struct session *session, struct tally *tally)
{
    for (size_t i = 0; i < session->handle_count; i++)
        if (session->handles[i].participant)
            add_share(tally, session->handles[i].participant->share);
    if (tally->whole.size != tally->whole.end)
        return MUSTER_E_INCOMPLETE;
    session->stored = tally->whole.end;
    expect_rest(session, &tally->last_discard);
    for (size_t i = 0; i < session->handle_count; i++)
        if (session->handles[i].participant)
            expect_rest(session, session->handles[i].participant->last_frame);
    return 0;
}

static void take_rank_slot(struct recovery *recovery, struct session *session)
{
    struct rank_slot *slot = &session->launch->slots[session->rank];
    recovery_rank_slot(recovery, session->launch, session->rank, &session->process);
    if (!nonce_equal(&slot->process, &session->process))
        session_supersede(session, BY_PROCESS);
    else
        slot->sessions++;
}

/* The caller owns what it is given, even after a failure. */
static int replay_file(struct recovery *recovery, struct record_reader *reader,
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
    TRY(recovery_launch(recovery, &first.launch, &job, &launch, error));
    struct session *session = *out = session_new(job, &first);
    if (!session)
        return FAIL_MEMORY(error);
    session->launch = launch;

    struct tally tally = {0};
    while ((record = record_next(reader)))
        TRY(replay_record(recovery, session, record, &tally, error));
    return record_reader_met_damage(reader) ? MUSTER_E_PROTOCOL : find_place(session, &tally);
}

int replay_session(struct recovery *recovery, struct file_id id, struct muster_error *error)
{
    struct journal_file log = {recovery->aggregator->journal, id};
    struct record_reader reader;
    struct session *session = NULL;
    int status = record_reader_open(&reader, log.journal, id, error);
    if (status == 0)
        status = replay_file(recovery, &reader, &session, error);
    if (status == 0)
        status = record_reader_adopt(&reader, &log, error);
    record_reader_close(&reader);
    if (status == 0) {
        session->log = log;
        if (session->launch)
            take_rank_slot(recovery, session);
        return 0;
    }
    if (session)
        session_free(session);
    if (recovery_is_stuck(status))
        return status;
    char name[FILE_NAME_BYTES];
    log_event(LOG_WARNING, "the worker of %s cannot go on, since part of its journal is missing",
              journal_name(id, name));
    journal_discard(&log);
    return 0;
}

static int reopen_room(struct session *session, const struct handle *handle,
                       struct muster_error *error)
{
    struct inbound_push *push = &session->push;
    struct store *store = handle->dataset->store;
    const struct extent *extent = &handle->participant->last_frame->extent;
    const uint8_t *bytes;
    TRY(store_locate(store, extent->file, extent->offset, push->filled, &bytes, error));
    if (!bytes || checksum_extend(&push->checksum, bytes, push->filled) != extent->checksum) {
        dataset_lose(handle->dataset, handle->participant, MUSTER_E_INCOMPLETE,
                     "had part of a push that the journal has lost");
        return 0;
    }
    struct reservation room;
    TRY(store_reserve_at(store, extent->offset, push->size, &room, error));
    session_hold_push(session, store, room);
    return 0;
}

int replay_resume(struct session *session, struct muster_error *error)
{
    if (session->launch && session->launch->superseded)
        session_supersede(session, BY_LAUNCH);
    if (session->launch && !session->superseded_by)
        worker_info_assign(&session->launch->slots[session->rank].worker, session->worker);
    const struct handle *handle = session_handle(session, session->push.handle);
    if (!session->push.size || handle->participant->state != PARTICIPANT_OPEN)
        return 0;
    return reopen_room(session, handle, error);
}
