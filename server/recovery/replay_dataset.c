/* Makes a dataset again by repeating what its file says, through the functions that first did it.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "server/base/log.h"
#include "server/dataset/saved_summary.h"
#include "server/recovery/recovery.h"

#define MALFORMED(error) FAIL(error, MUSTER_E_PROTOCOL, "a record makes no sense")

/* Gives NULL if the file does not begin as it should. */
static int replay_terms(struct recovery *recovery, struct record_reader *reader,
                        struct dataset **out, struct muster_error *error)
{
    struct record *record = record_next(reader);
    if (!record || record->type != RECORD_DATASET)
        return 0;
    struct dataset_record first = {0};
    dataset_record_codec(&record->body, &first);
    TRY(codec_check_memory(&record->body, error));
    if (record->body.failed || open_request_check(&first.terms, NULL) != 0)
        return 0;
    struct job *job;
    struct launch *launch;
    int status = recovery_launch(recovery, &first.launch, &job, &launch, error);
    if (status != 0)
        return recovery_is_stuck(status) ? status : 0;
    *out = dataset_new(launch, &first.terms, first.generation, first.leader,
                       recovery_time(recovery, first.opened_at));
    return *out ? 0 : FAIL_MEMORY(error);
}

static bool is_plausible(const struct dataset *dataset, uint32_t rows, const struct extent *extent)
{
    return dataset->rows + rows <= MAX_DATASET_ROWS && extent->size > 0 &&
           extent->size <= MAX_PUSH_BYTES && extent->offset < (uint64_t)1 << 56 &&
           extent->offset % 8 == 0 && extent->file <= dataset->log.id.number;
}

static int replay_kept(struct dataset *dataset, struct codec *body, struct muster_error *error)
{
    while (body->at < body->size) {
        struct resumed_record kept;
        CODEC_VALUE(body, kept);
        if (body->failed || !is_plausible(dataset, kept.rows, &kept.extent))
            return MALFORMED(error);
        TRY(dataset_count_kept(dataset, &kept, error));
    }
    return 0;
}

static int replay_join(struct recovery *recovery, struct dataset *dataset, struct codec *body,
                       struct muster_error *error)
{
    struct join_record join = {0};
    join_record_codec(body, &join);
    TRY(codec_check_memory(body, error));
    if (body->failed || join.rank >= dataset->launch->world_size)
        return MALFORMED(error);
    TRY(open_request_check(&join.request, error));
    recovery_rank_slot(recovery, dataset->launch, join.rank, &join.process);
    return dataset_join(dataset, &join, error);
}

static struct participant *participant_of(const struct dataset *dataset, uint32_t rank)
{
    return rank < dataset->launch->world_size ? dataset->participants[rank] : NULL;
}

static int replay_frame(struct dataset *dataset, struct codec *body, struct muster_error *error)
{
    struct frame_record frame;
    CODEC_VALUE(body, frame);
    struct participant *participant = participant_of(dataset, frame.rank);
    if (body->failed || !participant || !is_plausible(dataset, frame.rows, &frame.extent) ||
        frame.extent.file != dataset->log.id.number || frame.filled > frame.extent.size ||
        !frame.rows != (frame.filled < frame.extent.size))
        return MALFORMED(error);
    dataset_count_frame(dataset, participant, &frame);
    free(participant->last_frame);
    participant->last_frame = NULL;
    if (frame.rows)
        return 0;
    participant->last_frame = malloc(sizeof frame);
    if (!participant->last_frame)
        return FAIL_MEMORY(error);
    *participant->last_frame = frame;
    return 0;
}

static int replay_publish(struct dataset *dataset, struct codec *body, struct muster_error *error)
{
    struct muster_metric metric = {0};
    publish_record_codec(body, &metric);
    TRY(codec_check_memory(body, error));
    return body->failed ? MALFORMED(error) : promise_publish(dataset, &metric, error);
}

static void replay_extra_rank(struct dataset *dataset, uint32_t rank)
{
    dataset->extra_rank = rank;
    dataset_changed(dataset);
}

static int replay_event(struct recovery *recovery, struct dataset *dataset, struct record *record,
                        struct muster_error *error)
{
    struct event_record event;
    event_record_codec(&record->body, &event);
    struct participant *participant = participant_of(dataset, event.rank);
    if (record->body.failed)
        return MALFORMED(error);
    if (record->type == RECORD_CLOSED)
        dataset->closed_at = recovery_time(recovery, event.number);
    else if (record->type == RECORD_EXTRA_RANK)
        replay_extra_rank(dataset, event.rank);
    else if (participant && record->type == RECORD_EXPECT)
        return dataset_expect(dataset, event.number, event.rank, error);
    else if (participant && record->type == RECORD_PROMISE)
        return promise_make(dataset, event.text, event.rank, participant, error);
    else if (participant && record->type == RECORD_FINISH)
        dataset_finish(dataset, participant, recovery->now);
    else if (participant && record->type == RECORD_LOSS && event.number <= 0)
        dataset_lose(dataset, participant, (int)event.number, event.text);
    else
        return MALFORMED(error);
    return 0;
}

static int replay_record(struct recovery *recovery, struct dataset *dataset, struct record *record,
                         struct muster_error *error)
{
    switch (record->type) {
    case RECORD_RESUMED:
        return replay_kept(dataset, &record->body, error);
    case RECORD_JOIN:
        return replay_join(recovery, dataset, &record->body, error);
    case RECORD_FRAME:
        return replay_frame(dataset, &record->body, error);
    case RECORD_PUBLISH:
        return replay_publish(dataset, &record->body, error);
    case RECORD_SUMMARY:
        return saved_summary_replay(dataset, &record->body, error);
    default:
        return replay_event(recovery, dataset, record, error);
    }
}

/* A damaged file is left as it is, so every recovery finds the same. */
static int mark_damaged(struct dataset *dataset, const char *why, struct muster_error *error)
{
    char name[FILE_NAME_BYTES];
    struct muster_error damage;
    error_set(&damage, 0, "%s cannot be read past byte %" PRIu64 " (%s)",
              journal_name(dataset->log.id, name), dataset->log.size, why);
    return dataset_mark_damaged(dataset, damage.message, error);
}

static int replay_records(struct recovery *recovery, struct dataset *dataset,
                          struct record_reader *reader, bool has_label, struct muster_error *error)
{
    for (dataset->log.size = reader->at; record_next(reader); dataset->log.size = reader->at) {
        struct muster_error cause;
        int status = replay_record(recovery, dataset, &reader->record, &cause);
        if (recovery_is_stuck(status))
            return error_copy(error, &cause);
        if (status != 0)
            return mark_damaged(dataset, cause.message, error);
    }
    /* The label is written after the first join. */
    if (record_reader_met_damage(reader) || (has_label && !dataset->joined))
        return mark_damaged(dataset, "a checksum fails", error);
    return record_reader_adopt(reader, &dataset->log, error);
}

static int replay_label(struct recovery *recovery, uint64_t number, struct dataset **out,
                        struct muster_error *error)
{
    struct record_reader reader;
    struct file_id id = {number, FILE_LABEL};
    int status = record_reader_open(&reader, recovery->aggregator->journal, id, error);
    if (status == 0)
        status = replay_terms(recovery, &reader, out, error);
    record_reader_close(&reader);
    return status;
}

/* The caller owns what it is given, even after a failure. */
static int replay_file(struct recovery *recovery, struct record_reader *reader,
                       struct journal_file log, bool has_label, struct dataset **out,
                       struct muster_error *error)
{
    TRY(replay_terms(recovery, reader, out, error));
    bool begins_well = *out;
    if (!begins_well && has_label)
        TRY(replay_label(recovery, log.id.number, out, error));
    if (!*out)
        return 0;
    (*out)->log = log;
    (*out)->replaying = true;
    TRY(begins_well ? replay_records(recovery, *out, reader, has_label, error)
                    : mark_damaged(*out, "a checksum fails", error));
    (*out)->replaying = false;
    return 0;
}

int replay_dataset(struct recovery *recovery, uint64_t number, bool has_label,
                   struct muster_error *error)
{
    struct journal_file log = {recovery->aggregator->journal, {number, FILE_DATASET}};
    struct record_reader reader;
    struct dataset *dataset = NULL;
    int status = record_reader_open(&reader, log.journal, log.id, error);
    if (status == 0)
        status = replay_file(recovery, &reader, log, has_label, &dataset, error);
    bool nameless = status == 0 && !dataset && (has_label || record_reader_met_damage(&reader));
    record_reader_close(&reader);

    if (status == 0 && dataset && (dataset->joined || dataset->damage)) {
        dataset_enlist(dataset);
        buffer_append(&recovery->datasets, (const void *)&dataset, sizeof(struct dataset *));
        return recovery->datasets.failed ? FAIL_MEMORY(error) : 0;
    }
    char name[FILE_NAME_BYTES];
    recovery->met_nameless |= nameless;
    if (nameless)
        log_event(LOG_WARNING, "%s is too damaged to say which dataset it was, and is left alone",
                  journal_name(log.id, name));
    else if (status == 0) /* its open was never answered */
        journal_discard(&log);
    if (dataset)
        dataset_free(dataset);
    return status;
}
