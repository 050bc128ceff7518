#include "server/dataset/records.h"

#include "server/journal/record.h"

enum { RESUMED_CHUNKS_PER_RECORD = 1024 };

/* Whether the dataset's changes are written to a journal: it has one, and that is not damaged. */
static bool is_journalled(const struct dataset *dataset)
{
    return dataset->rows.log.journal && !dataset->rows.damage;
}

/* Closes the dataset's journal files unless a rank can still push to it. Needs the rows lock. */
static void close_idle_files(struct dataset *dataset)
{
    if (dataset->members.open)
        return;
    journal_close(&dataset->rows.log);
    if (dataset->rows.store)
        space_close_idle_file(&dataset->rows.store->space);
}

/* The body of the journal record that describes a dataset: its launch, generation and options. */
static struct buffer encode_dataset_record(const struct dataset *dataset,
                                           const struct open_request *options)
{
    const struct dataset_spec *spec = dataset->spec;
    struct dataset_record record = {launch_to_record(dataset->launch), spec->generation,
                                    spec->opened_at + dataset->job->epoch_ms, spec->leader,
                                    *options};
    record.options.metric_count = 0; /* each rank's come with its join */
    struct buffer body = {0};
    struct codec codec = codec_writer(&body);
    dataset_record_codec(&codec, &record);
    return body;
}

/* No rank has joined yet, so no other thread is using the file. */
int dataset_record_creation(struct dataset *dataset, const struct open_request *options,
                            struct muster_error *error)
{
    if (!is_journalled(dataset))
        return 0;
    struct buffer body = encode_dataset_record(dataset, options);
    TRY(record_append_buffer(&dataset->rows.log, RECORD_DATASET, &body, error));
    const struct store *store = dataset->rows.store;
    for (size_t i = 0; i < store->chunk_count; i++) {
        const struct stored_chunk *stored = &store->chunks[i];
        struct resumed_record resumed = {stored->chunk->rank, stored->chunk->rows, stored->extent};
        buffer_append(&body, &resumed, sizeof resumed);
        if (i + 1 == store->chunk_count || (i + 1) % RESUMED_CHUNKS_PER_RECORD == 0)
            TRY(record_append_buffer(&dataset->rows.log, RECORD_RESUMED, &body, error));
    }
    return 0;
}

void dataset_record_label(const struct dataset *dataset, const struct open_request *options)
{
    if (!is_journalled(dataset))
        return;
    struct journal_file label = {dataset->job->journal, {dataset->rows.log.id.number, FILE_LABEL}};
    struct buffer body = encode_dataset_record(dataset, options);
    record_append_buffer(&label, RECORD_DATASET, &body, NULL); /* the dataset can do without */
    journal_close(&label);
}

/* Appends a record to the dataset's journal file, and frees `body`. Takes the rows lock, and closes
 * the dataset's files if no rank can push. Returns whether the record was written, which it is not
 * if there is no journal or that is damaged. */
static bool try_to_append(struct dataset *dataset, uint32_t type, struct buffer *body)
{
    lock_acquire(&dataset->rows.lock);
    bool written =
        is_journalled(dataset) && record_append_buffer(&dataset->rows.log, type, body, NULL) == 0;
    close_idle_files(dataset);
    lock_release(&dataset->rows.lock);
    buffer_free(body);
    return written;
}

void dataset_record_closing_time(struct dataset *dataset)
{
    struct event_record record = {.number = dataset->retention.closed_at + dataset->job->epoch_ms};
    struct buffer body = {0};
    struct codec codec = codec_writer(&body);
    event_record_codec(&codec, &record);
    try_to_append(dataset, RECORD_CLOSED, &body);
}

void dataset_record_overdue(struct dataset *dataset)
{
    try_to_append(dataset, RECORD_OVERDUE, &(struct buffer){0});
}

bool dataset_record_removal(struct dataset *dataset)
{
    return try_to_append(dataset, RECORD_REMOVED, &(struct buffer){0});
}

/* Encodes a dataset's event as the body of a journal record, and returns the record's type, or 0 if
 * such an event is not journalled. */
static uint32_t encode_event_record(struct dataset_event *event, struct buffer *body)
{
    static const uint32_t plain_records[EVENT_TYPES] = {
        [EVENT_FINISHED] = RECORD_FINISH,       [EVENT_LOST] = RECORD_LOSS,
        [EVENT_EXTRA_RANK] = RECORD_EXTRA_RANK, [EVENT_EXPECTED] = RECORD_EXPECT,
        [EVENT_PROMISED] = RECORD_PROMISE,
    };
    struct codec codec = codec_writer(body);
    if (event->type == EVENT_JOINED || event->type == EVENT_REPLACED) {
        join_record_codec(&codec, event->join);
        return RECORD_JOIN;
    }
    if (event->type == EVENT_PUBLISHED) {
        event->metric->promised_by = (int32_t)event->promise->rank;
        publish_record_codec(&codec, event->metric);
        return RECORD_PUBLISH;
    }
    if (event->type == EVENT_BUILT && !event->outdated && event->summary_record.size) {
        *body = event->summary_record;
        event->summary_record = (struct buffer){0};
        return RECORD_SUMMARY;
    }
    /* A time on this process's clock would mean nothing to the next. */
    int64_t number = event->type == EVENT_FINISHED ? 0 : event->number;
    if (plain_records[event->type])
        event_record_codec(&codec, &(struct event_record){event->rank, number, event->text});
    return plain_records[event->type];
}

/* Whether an event of this type is applied even if its journal record cannot be written. If a
 * rank's loss is missing, a recovery still finds that the rank never finished. If a result's
 * summary is missing, it shows the dataset as stored but not scored. */
static bool is_record_optional(enum event_type type)
{
    return type == EVENT_LOST || type == EVENT_EXTRA_RANK || type == EVENT_BUILT;
}

int dataset_record_and_apply(struct dataset *dataset, struct dataset_event *event,
                             unsigned *effects, struct muster_error *error)
{
    struct buffer body = {0};
    uint32_t type = is_journalled(dataset) ? encode_event_record(event, &body) : 0;
    /* One hold covers both, so that the file has frames and events in the order of their effects.
     */
    lock_acquire(&dataset->rows.lock);
    int status = type ? record_append_buffer(&dataset->rows.log, type, &body, error) : 0;
    if (is_record_optional(event->type))
        status = 0;
    *effects = status == 0 ? dataset_apply(dataset, event) : 0;
    close_idle_files(dataset);
    lock_release(&dataset->rows.lock);
    return status;
}

unsigned dataset_apply_recorded(struct dataset *dataset, struct dataset_event *event)
{
    lock_acquire(&dataset->rows.lock);
    unsigned effects = dataset_apply(dataset, event);
    lock_release(&dataset->rows.lock);
    return effects;
}
