#include "server/journal/records.h"

#include "server/base/log.h"
#include "server/job/session.h"

enum { KEPT_PER_RECORD = 1024 };

static struct launch_record describe_launch(const struct job *job, const struct launch *launch)
{
    if (!launch)
        return (struct launch_record){job->name};
    return (struct launch_record){job->name, launch->number, launch->name, launch->world_size};
}

/* These files are written seldom, so they hold no descriptor meanwhile. */
static void settle(struct journal_file *file, int status, const struct muster_error *error)
{
    journal_close(file);
    if (status == 0)
        return;
    log_event(LOG_WARNING, "a worker will not outlast a restart: %s", error->message);
    journal_discard(file);
}

void record_launch(struct launch *launch)
{
    launch->log = journal_new_file(launch->job->aggregator->journal, FILE_LAUNCH);
    struct launch_record record = describe_launch(launch->job, launch);
    struct buffer body = {0};
    struct codec codec = codec_writer(&body);
    launch_record_codec(&codec, &record);
    struct muster_error error;
    settle(&launch->log, record_append_buffer(&launch->log, RECORD_LAUNCH, &body, &error), &error);
}

void record_rank_slot(struct launch *launch, uint32_t rank)
{
    const struct rank_slot *slot = &launch->slots[rank];
    int64_t first_loss_at = launch->first_loss_at;
    if (first_loss_at != NEVER)
        first_loss_at += launch->job->aggregator->epoch_ms;
    struct rank_slot_record record = {slot->process, first_loss_at, rank, slot->lost};
    struct muster_error error;
    int status = record_append(&launch->log, RECORD_RANK_SLOT, &record, sizeof record, &error);
    settle(&launch->log, status, &error);
}

void record_session(struct session *session)
{
    session->log = journal_new_file(session->aggregator->journal, FILE_SESSION);
    struct session_record record = {describe_launch(session->job, session->launch),
                                    session->identity,
                                    session->process,
                                    session->rank,
                                    session->worker->pid,
                                    session->worker->host};
    struct buffer body = {0};
    struct codec codec = codec_writer(&body);
    session_record_codec(&codec, &record);
    struct muster_error error;
    int status = record_append_buffer(&session->log, RECORD_SESSION, &body, &error);
    settle(&session->log, status, &error);
}

void record_in_session(struct session *session, uint32_t type, const void *body, size_t size)
{
    struct muster_error error;
    settle(&session->log, record_append(&session->log, type, body, size, &error), &error);
}

static bool is_recorded(const struct dataset *dataset)
{
    return dataset->log.journal && !dataset->replaying && !dataset->damage;
}

int record_in_dataset(struct dataset *dataset, uint32_t type, const void *body, size_t size,
                      struct muster_error *error)
{
    if (!is_recorded(dataset))
        return 0;
    int status = record_append(&dataset->log, type, body, size, error);
    if (!dataset->open)
        journal_close(&dataset->log);
    return status;
}

/* Frees the body. */
static int record_encoded(struct dataset *dataset, uint32_t type, struct buffer *body,
                          struct muster_error *error)
{
    int status = body->failed && is_recorded(dataset)
                     ? FAIL_MEMORY(error)
                     : record_in_dataset(dataset, type, body->data, body->size, error);
    buffer_free(body);
    return status;
}

static struct buffer encode_dataset(const struct dataset *dataset, const struct open_request *terms)
{
    struct dataset_record record = {
        describe_launch(dataset->job, dataset->launch), dataset->generation,
        dataset->opened_at + dataset->aggregator->epoch_ms, dataset->leader, *terms};
    record.terms.metric_count = 0; /* each rank's come with its join */
    struct buffer body = {0};
    struct codec codec = codec_writer(&body);
    dataset_record_codec(&codec, &record);
    return body;
}

int record_dataset(struct dataset *dataset, const struct open_request *terms,
                   struct muster_error *error)
{
    if (!is_recorded(dataset))
        return 0;
    struct buffer body = encode_dataset(dataset, terms);
    TRY(record_encoded(dataset, RECORD_DATASET, &body, error));
    size_t count = store_chunk_count(dataset->store);
    for (size_t i = 0; i < count; i++) {
        const struct chunk *chunk = store_chunk(dataset->store, i);
        struct resumed_record kept = {chunk->rank, chunk->rows, chunk->extent};
        buffer_append(&body, &kept, sizeof kept);
        if (i + 1 == count || (i + 1) % KEPT_PER_RECORD == 0)
            TRY(record_encoded(dataset, RECORD_RESUMED, &body, error));
    }
    return 0;
}

void record_label(const struct dataset *dataset, const struct open_request *terms)
{
    if (!is_recorded(dataset))
        return;
    struct journal_file label = {dataset->log.journal, {dataset->log.id.number, FILE_LABEL}};
    struct buffer body = encode_dataset(dataset, terms);
    record_append_buffer(&label, RECORD_DATASET, &body, NULL); /* the dataset can do without */
    journal_close(&label);
}

int record_join(struct dataset *dataset, struct join_record *join, struct muster_error *error)
{
    struct buffer body = {0};
    struct codec codec = codec_writer(&body);
    join_record_codec(&codec, join);
    return record_encoded(dataset, RECORD_JOIN, &body, error);
}

int record_event(struct dataset *dataset, uint32_t type, struct event_record event,
                 struct muster_error *error)
{
    struct buffer body = {0};
    struct codec codec = codec_writer(&body);
    event_record_codec(&codec, &event);
    return record_encoded(dataset, type, &body, error);
}
