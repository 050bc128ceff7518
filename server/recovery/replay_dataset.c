/* Rebuilds a dataset from its file, by applying the same events that the running aggregator did. */
#include <inttypes.h>
#include <stdlib.h>

#include "server/job/dataset_events.h"
#include "server/launch/open_counts.h"
#include "server/recovery/replay.h"

/* Not a failure: the file says that the dataset had been removed. */
enum { DATASET_WAS_REMOVED = 1 };

#define MALFORMED(error) FAIL(error, MUSTER_E_PROTOCOL, "a record makes no sense")

/* Reads a file's first record, and adds the dataset that it describes to its job. Leaves `out`
 * alone if there is no such record, or it is invalid. */
static int replay_first_record(struct recovery *recovery, struct record_reader *reader,
                               struct journal_file log, struct dataset_entry **out,
                               struct muster_error *error)
{
    struct record *record = record_next(reader);
    if (!record || record->type != RECORD_DATASET)
        return 0;
    struct dataset_record first = {0};
    dataset_record_codec(&record->body, &first);
    TRY(codec_check_memory(&record->body, error));
    if (record->body.failed || open_request_check(&first.options, NULL) != 0)
        return 0;
    struct job *job;
    struct launch *launch;
    int status = recovery_find_launch(recovery, &first.launch, &job, &launch, error);
    if (status != 0)
        return is_resource_failure(status) ? status : 0;
    return job_add_dataset(job, launch, &first.options, first.generation, first.leader, log,
                           recovery_local_time(recovery, first.opened_at), out, error);
}

/* Whether a journal record's claim that a batch of `rows` rows lies at `extent` (a file, offset and
 * size) is within the limits of what the aggregator could have written for the dataset. */
static bool is_chunk_plausible(const struct dataset *dataset, uint32_t rows,
                               const struct extent *extent)
{
    return dataset->rows.totals.count + rows <= MAX_DATASET_ROWS && extent->size > 0 &&
           extent->size <= MAX_PUSH_BYTES && extent->offset < (uint64_t)1 << 56 &&
           extent->offset % 8 == 0 && extent->file <= dataset->rows.log.id.number;
}

/* Counts the chunks that a journal record says the dataset carried over from an earlier
 * generation. */
static int replay_resumed_chunks(struct dataset *dataset, struct codec *body,
                                 struct muster_error *error)
{
    while (body->at < body->size) {
        struct resumed_record resumed;
        CODEC_VALUE(body, resumed);
        if (body->failed || !is_chunk_plausible(dataset, resumed.rows, &resumed.extent))
            return MALFORMED(error);
        TRY(dataset_count_resumed(dataset, &resumed, error));
    }
    return 0;
}

/* Applies a journal record of a rank opening the dataset. */
static int replay_join(struct recovery *recovery, struct dataset_entry *entry, struct codec *body,
                       struct muster_error *error)
{
    struct dataset *dataset = &entry->dataset;
    struct join_record join = {0};
    join_record_codec(body, &join);
    TRY(codec_check_memory(body, error));
    if (body->failed || join.rank >= dataset->spec->world_size)
        return MALFORMED(error);
    TRY(open_request_check(&join.request, error));
    TRY(recovery_fill_rank_slot(recovery, dataset->launch, join.rank, &join.process, error));
    int64_t unused;
    TRY(launch_number_open(dataset->launch, join.rank, &join.request, &unused, error));
    struct dataset_event event;
    TRY(dataset_prepare_join(dataset, &join, &event, error));
    /* The session of a replaced rank still has a handle on its part, and frames in it. */
    struct participant *replaced = dataset->members.participants[join.rank];
    event.participant->replaced = replaced;
    if (replaced)
        replaced->references++;
    entry_apply_recorded(entry, &event);
    launch_count_open(dataset->launch, &join);
    return 0;
}

/* The rank's participant in the dataset, or NULL if it has not joined or there is no such rank. */
static struct participant *participant_of_rank(const struct dataset *dataset, uint32_t rank)
{
    return rank < dataset->spec->world_size ? dataset->members.participants[rank] : NULL;
}

/* Counts a journalled frame of a push for its rank, and remembers the frame if the push is
 * unfinished. */
static int replay_frame(struct dataset *dataset, struct codec *body, struct muster_error *error)
{
    struct frame_record frame;
    CODEC_VALUE(body, frame);
    struct participant *participant = participant_of_rank(dataset, frame.rank);
    if (body->failed || !participant || !is_chunk_plausible(dataset, frame.rows, &frame.extent) ||
        frame.extent.file != dataset->rows.log.id.number || frame.filled > frame.extent.size ||
        !frame.rows != (frame.filled < frame.extent.size))
        return MALFORMED(error);
    dataset_count_replayed_frame(dataset, participant, &frame);
    free(participant->unfinished_frame);
    participant->unfinished_frame = NULL;
    if (frame.rows)
        return 0;
    participant->unfinished_frame = malloc(sizeof frame);
    if (!participant->unfinished_frame)
        return FAIL_MEMORY(error);
    *participant->unfinished_frame = frame;
    return 0;
}

/* Applies a journal record of the value of a metric that a client computed. Ignores it unless the
 * dataset is closed. */
static int replay_publish(struct dataset_entry *entry, struct codec *body,
                          struct muster_error *error)
{
    struct muster_metric metric = {0};
    publish_record_codec(body, &metric);
    TRY(codec_check_memory(body, error));
    if (body->failed)
        return MALFORMED(error);
    /* If it was closed by a deadline, it is open here, and closing it again will void the value. */
    if (!dataset_is_closed(&entry->dataset))
        return 0;
    struct dataset_event event;
    TRY(dataset_prepare_publish(&entry->dataset, &metric, &event, error));
    entry_apply_recorded(entry, &event);
    return 0;
}

/* Keeps a journalled result summary, to show admins until the result is built again. */
static int replay_summary(struct dataset *dataset, struct codec *body, struct muster_error *error)
{
    struct result_summary *summary;
    TRY(result_summary_from_record(body, &summary, error));
    result_summary_unreference(dataset->results.saved_summary);
    dataset->results.saved_summary = summary;
    return 0;
}

/* Fills in `event` from a journal record of that `type` about a rank: it stated the dataset's size,
 * announced a metric of its own, finished or was lost. Fails if the rank does not have the dataset
 * open, or the record is invalid. */
static int prepare_rank_event(struct dataset *dataset, uint32_t type,
                              const struct event_record *record, int64_t now,
                              struct dataset_event *event, struct muster_error *error)
{
    const struct participant *participant = participant_of_rank(dataset, record->rank);
    if (!participant || participant->state != PARTICIPANT_OPEN)
        return MALFORMED(error);
    if (type == RECORD_EXPECT)
        return dataset_prepare_expect(dataset, record->rank, record->number, record->text, event,
                                      error);
    if (type == RECORD_PROMISE)
        return dataset_prepare_promise(dataset, participant, record->text, event, error);
    if (type == RECORD_FINISH)
        *event = (struct dataset_event){EVENT_FINISHED, record->rank, now};
    else if (type == RECORD_LOSS && record->number <= 0)
        *event = (struct dataset_event){EVENT_LOST, record->rank, record->number, record->text};
    else
        return MALFORMED(error);
    return 0;
}

/* Applies a journal record of a dataset's expected size or closing time, or of a rank that
 * announced a metric of its own, finished, was lost or was one too many. Fails if it is malformed,
 * or of another type. */
static int replay_event_record(struct recovery *recovery, struct dataset_entry *entry,
                               struct record *record, struct muster_error *error)
{
    struct event_record body;
    event_record_codec(&record->body, &body);
    if (record->body.failed)
        return MALFORMED(error);
    if (record->type == RECORD_CLOSED) {
        entry->dataset.retention.closed_at = recovery_local_time(recovery, body.number);
        entry_set_listed(entry, LIST_CLOSED, true);
        return 0;
    }
    struct dataset_event event = {EVENT_EXTRA_RANK, body.rank};
    if (record->type != RECORD_EXTRA_RANK)
        TRY(prepare_rank_event(&entry->dataset, record->type, &body, recovery->now, &event, error));
    entry_apply_recorded(entry, &event);
    return 0;
}

/* Applies one record of a dataset's journal file, other than the first, according to its type. */
static int replay_dataset_record(struct recovery *recovery, struct dataset_entry *entry,
                                 struct record *record, struct muster_error *error)
{
    switch (record->type) {
    case RECORD_RESUMED:
        return replay_resumed_chunks(&entry->dataset, &record->body, error);
    case RECORD_JOIN:
        return replay_join(recovery, entry, &record->body, error);
    case RECORD_OVERDUE:
        entry->dataset.results.has_had_outcome = true;
        return 0;
    case RECORD_FRAME:
        return replay_frame(&entry->dataset, &record->body, error);
    case RECORD_PUBLISH:
        return replay_publish(entry, &record->body, error);
    case RECORD_SUMMARY:
        return replay_summary(&entry->dataset, &record->body, error);
    default:
        return replay_event_record(recovery, entry, record, error);
    }
}

/* Marks and logs the dataset as damaged where the replay has got to, and its open ranks as lost.
 * Those may well have finished, so their losses are not logged. */
static int mark_file_damaged(struct dataset_entry *entry, const char *why,
                             struct muster_error *error)
{
    const struct dataset *dataset = &entry->dataset;
    char name[FILE_NAME_BYTES];
    struct muster_error damage;
    error_set(&damage, 0, "%s cannot be read past byte %" PRIu64 " (%s)",
              journal_name(dataset->rows.log.id, name), dataset->rows.log.size, why);
    struct dataset_event event;
    TRY(dataset_prepare_damage(dataset, damage.message, &event, error));
    entry_apply(entry, &event, NULL);
    for (uint32_t rank = 0; rank < dataset->spec->world_size; rank++) {
        const struct participant *participant = dataset->members.participants[rank];
        if (participant && participant->state == PARTICIPANT_OPEN)
            entry_apply_recorded(entry, &(struct dataset_event){
                                            EVENT_LOST, rank, MUSTER_E_INCOMPLETE, LOSS_BY_DAMAGE});
    }
    return 0;
}

/* Replays a dataset's records after the first, and readies the file for more, or marks the dataset
 * as damaged. Returns DATASET_WAS_REMOVED if a record says so. `has_label` says that the spare copy
 * of the first record exists; that is written once a rank has opened the dataset, so a file that
 * shows no such rank is then damaged. */
static int replay_later_records(struct recovery *recovery, struct dataset_entry *entry,
                                struct record_reader *reader, bool has_label,
                                struct muster_error *error)
{
    struct journal_file *log = &entry->dataset.rows.log;
    for (log->size = reader->at; record_next(reader); log->size = reader->at) {
        if (reader->record.type == RECORD_REMOVED)
            return DATASET_WAS_REMOVED;
        struct muster_error cause;
        int status = replay_dataset_record(recovery, entry, &reader->record, &cause);
        if (is_resource_failure(status))
            return error_copy(error, &cause);
        if (status != 0)
            return mark_file_damaged(entry, cause.message, error);
    }
    /* The label is written after the first join. */
    if (record_reader_met_damage(reader) || (has_label && !entry->dataset.members.joined))
        return mark_file_damaged(entry, "a checksum fails", error);
    return record_reader_adopt(reader, log, error);
}

/* Adds a dataset to its job from the spare copy of its first record (its ".label" file), for when
 * its journal file `log` is damaged, and sets `out` to it. Leaves `out` alone if the copy is
 * damaged too. */
static int replay_label(struct recovery *recovery, struct journal_file log,
                        struct dataset_entry **out, struct muster_error *error)
{
    struct record_reader reader;
    int status = record_reader_open(&reader, log.journal,
                                    (struct file_id){log.id.number, FILE_LABEL}, error);
    if (status == 0)
        status = replay_first_record(recovery, &reader, log, out, error);
    record_reader_close(&reader);
    return status;
}

/* Rebuilds a dataset from its journal file. If the first record is unreadable and `has_label` says
 * that there is a spare copy of it, rebuilds the dataset from that, marked as damaged. Sets `out`
 * once the dataset exists, even if this then fails. Returns DATASET_WAS_REMOVED if a record says
 * so. */
static int replay_dataset_file(struct recovery *recovery, struct record_reader *reader,
                               struct journal_file log, bool has_label, struct dataset_entry **out,
                               struct muster_error *error)
{
    TRY(replay_first_record(recovery, reader, log, out, error));
    if (*out)
        return replay_later_records(recovery, *out, reader, has_label, error);
    if (has_label)
        TRY(replay_label(recovery, log, out, error));
    return *out ? mark_file_damaged(*out, "a checksum fails", error) : 0;
}

int replay_dataset(struct recovery *recovery, uint64_t number, bool has_label,
                   struct muster_error *error)
{
    struct journal_file log = {recovery->aggregator->journal, {number, FILE_DATASET}};
    struct record_reader reader;
    struct dataset_entry *entry = NULL;
    int status = record_reader_open(&reader, log.journal, log.id, error);
    if (status == 0)
        status = replay_dataset_file(recovery, &reader, log, has_label, &entry, error);
    bool is_unreadable = status == 0 && !entry && (has_label || record_reader_met_damage(&reader));
    record_reader_close(&reader);
    if (status == DATASET_WAS_REMOVED) {
        journal_remove(log.journal, (struct file_id){number, FILE_LABEL}, REMOVE_AFTER_UNLOCK);
        journal_discard(&log, REMOVE_AFTER_UNLOCK);
        job_unlist_dataset(entry);
        return 0;
    }
    TRY(status);

    if (entry && (entry->dataset.members.joined || entry->dataset.rows.damage)) {
        buffer_append(&recovery->datasets, (const void *)&entry, sizeof(struct dataset_entry *));
        return recovery->datasets.failed ? FAIL_MEMORY(error) : 0;
    }
    char name[FILE_NAME_BYTES];
    recovery->has_unreadable_dataset |= is_unreadable;
    if (is_unreadable)
        log_event(LOG_WARNING, "%s is too damaged to say which dataset it was, and is left alone",
                  journal_name(log.id, name));
    else /* its open was never answered */
        journal_discard(&log, REMOVE_AFTER_UNLOCK);
    if (entry)
        job_unlist_dataset(entry);
    return 0;
}
