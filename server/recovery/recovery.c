/* Rebuilds the aggregator from its journal: launches, then datasets, then the sessions that hold
 * them. Only the rows of open datasets are read; the rest wait until they are asked for. */
#include "server/recovery/recovery.h"

#include "server/base/log.h"
#include "server/job/retention.h"

int recovery_launch(struct recovery *recovery, const struct launch_record *record, struct job **job,
                    struct launch **launch, struct muster_error *error)
{
    if (strlen(record->job) > MAX_JOB_NAME_BYTES)
        return FAIL(error, MUSTER_E_PROTOCOL, "a job's name is too long");
    *job = aggregator_job(recovery->aggregator, record->job);
    *launch = NULL;
    if (*job && record->number)
        *launch = launch_find_or_add(*job, record->number, record->name, record->world_size);
    if (!*job || (record->number && !*launch))
        return FAIL_MEMORY(error);
    if (*launch && (*launch)->world_size != record->world_size)
        return FAIL(error, MUSTER_E_PROTOCOL, "two files disagree on a launch's world size");
    return 0;
}

int64_t recovery_time(const struct recovery *recovery, int64_t recorded)
{
    int64_t epoch_ms = recovery->aggregator->epoch_ms;
    return MIN(MAX(recorded, 0), recovery->now + epoch_ms) - epoch_ms;
}

void recovery_rank_slot(struct recovery *recovery, struct launch *launch, uint32_t rank,
                        const struct nonce *process)
{
    if (!launch->slots[rank].taken)
        launch->slots[rank] =
            (struct rank_slot){.taken = true, .process = *process, .left_at = recovery->now};
}

static size_t dataset_count(const struct recovery *recovery)
{
    return recovery->datasets.size / sizeof(struct dataset *);
}

static struct dataset *dataset_at(const struct recovery *recovery, size_t index)
{
    return ((struct dataset **)recovery->datasets.data)[index];
}

struct dataset *recovery_dataset(const struct recovery *recovery, uint64_t number)
{
    for (size_t low = 0, high = dataset_count(recovery); low < high;) {
        size_t middle = low + (high - low) / 2;
        uint64_t found = dataset_at(recovery, middle)->log.id.number;
        if (found == number)
            return dataset_at(recovery, middle);
        if (found < number)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

static void replay_rank_slot(struct recovery *recovery, struct launch *launch,
                             struct record *record)
{
    struct rank_slot_record slot;
    CODEC_VALUE(&record->body, slot);
    if (record->type != RECORD_RANK_SLOT || record->body.failed || slot.rank >= launch->world_size)
        return;
    launch->slots[slot.rank] = (struct rank_slot){
        .taken = true, .lost = slot.lost, .process = slot.process, .left_at = recovery->now};
    if (slot.first_loss_at != NEVER)
        launch->first_loss_at = recovery_time(recovery, slot.first_loss_at);
}

static int replay_rank_slots(struct recovery *recovery, struct record_reader *reader,
                             struct file_id id, struct muster_error *error)
{
    struct record *record = record_next(reader);
    struct launch_record first = {0};
    if (record && record->type == RECORD_LAUNCH)
        launch_record_codec(&record->body, &first);
    if (!first.number || record->body.failed)
        return MUSTER_E_PROTOCOL;
    struct job *job;
    struct launch *launch;
    TRY(recovery_launch(recovery, &first, &job, &launch, error));
    while ((record = record_next(reader)))
        replay_rank_slot(recovery, launch, record);
    journal_discard(&launch->log);
    launch->log = (struct journal_file){recovery->aggregator->journal, id};
    return record_reader_adopt(reader, &launch->log, error);
}

/* Datasets and sessions name their launches too, so one can do without its file. */
static int replay_launch(struct recovery *recovery, struct file_id id, struct muster_error *error)
{
    struct record_reader reader;
    int status = record_reader_open(&reader, recovery->aggregator->journal, id, error);
    if (status == 0)
        status = replay_rank_slots(recovery, &reader, id, error);
    record_reader_close(&reader);
    if (status != 0 && !recovery_is_stuck(status))
        journal_remove(recovery->aggregator->journal, id);
    return recovery_is_stuck(status) ? status : 0;
}

static int replay_files(struct recovery *recovery, const struct file_id *ids, size_t count,
                        struct muster_error *error)
{
    for (size_t i = 0; i < count; i++)
        if (ids[i].kind == FILE_LAUNCH)
            TRY(replay_launch(recovery, ids[i], error));
    for (size_t i = 0; i < count; i++) {
        /* A label is listed right after its dataset. */
        bool labelled =
            i + 1 < count && ids[i + 1].number == ids[i].number && ids[i + 1].kind == FILE_LABEL;
        if (ids[i].kind == FILE_LABEL || (ids[i].kind == FILE_DATASET && !labelled))
            TRY(replay_dataset(recovery, ids[i].number, ids[i].kind == FILE_LABEL, error));
    }
    for (size_t i = 0; i < count; i++)
        if (ids[i].kind == FILE_SESSION)
            TRY(replay_session(recovery, ids[i], error));
    return 0;
}

/* A participant that only its dataset refers to has no worker to come back for it. */
static void lose_orphans(struct dataset *dataset)
{
    for (uint32_t rank = 0; rank < dataset->launch->world_size; rank++) {
        struct participant *participant = dataset->participants[rank];
        if (!participant || participant->references > 1)
            continue;
        dataset_lose(dataset, participant, 0, "was lost in a restart of the aggregator");
        promises_fail_unpublished(dataset, participant);
    }
}

static int revive(struct recovery *recovery, struct muster_error *error)
{
    for (size_t i = 0; i < dataset_count(recovery); i++) {
        struct dataset *dataset = dataset_at(recovery, i);
        lose_orphans(dataset);
        if (dataset->open)
            TRY(dataset_load(dataset, error));
    }
    for (struct job *job = recovery->aggregator->jobs; job; job = job->next) {
        for (struct launch *launch = job->launches; launch; launch = launch->previous)
            if (launch->superseded)
                journal_discard(&launch->log);
        for (struct session *session = job->sessions; session; session = session->next)
            TRY(replay_resume(session, error));
    }
    for (size_t i = 0; i < dataset_count(recovery); i++)
        dataset_review(dataset_at(recovery, i), recovery->now);
    return 0;
}

static bool are_rows_needed(const struct recovery *recovery, const struct file_id *id,
                            const struct file_id *first)
{
    /* Even a dataset that cannot be read at all keeps its rows, for a person to look at. */
    if (id > first && id[-1].number == id->number)
        return true;
    for (const struct job *job = recovery->aggregator->jobs; job; job = job->next)
        if (job_needs_rows(job, id->number))
            return true;
    return false;
}

/* Only a dataset's own file says which rows it has resumed. */
static bool are_all_needs_known(const struct recovery *recovery)
{
    for (size_t i = 0; i < dataset_count(recovery); i++)
        if (dataset_at(recovery, i)->resumed && dataset_at(recovery, i)->damage)
            return false;
    return !recovery->met_nameless;
}

/* Finishes removals that a kill cut short. */
static void sweep_rows(const struct recovery *recovery, const struct file_id *ids, size_t count)
{
    if (!are_all_needs_known(recovery))
        return;
    for (const struct file_id *id = ids; id < ids + count; id++)
        if (id->kind == FILE_ROWS && !are_rows_needed(recovery, id, ids))
            journal_remove(recovery->aggregator->journal, *id);
}

static int recover(struct recovery *recovery, struct buffer *listed, struct muster_error *error)
{
    TRY(journal_list(recovery->aggregator->journal, listed, error));
    const struct file_id *ids = (const struct file_id *)listed->data;
    size_t count = listed->size / sizeof *ids;
    if (count == 0)
        return 0;
    TRY(replay_files(recovery, ids, count, error));
    TRY(revive(recovery, error));
    sweep_rows(recovery, ids, count);
    log_event(LOG_INFO, "datasets recovered from the journal: %zu", dataset_count(recovery));
    return 0;
}

int aggregator_recover(struct aggregator *aggregator, int64_t now, struct muster_error *error)
{
    struct recovery recovery = {aggregator, now};
    struct buffer listed = {0};
    pthread_mutex_lock(&aggregator->lock);
    int status = recover(&recovery, &listed, error);
    pthread_mutex_unlock(&aggregator->lock);
    buffer_free(&listed);
    buffer_free(&recovery.datasets);
    if (status != 0)
        error_prefix(error, "cannot recover from the journal: ");
    return status;
}
