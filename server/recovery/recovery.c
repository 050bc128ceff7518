#include "server/recovery/recovery.h"

#include "server/job/dataset_events.h"
#include "server/job/job_lock.h"
#include "server/job/registry.h"
#include "server/journal/sync.h"
#include "server/recovery/replay.h"

/* Rebuilds what the journal's files describe. Launches come first, then datasets, and then the
 * sessions that hold those. */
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

/* Marks as lost the dataset's open ranks whose sessions were not recovered, since no worker can
 * come back for them, and fails the metrics that ranks without a session had yet to deliver. Also
 * drops the dataset's references to the records of processes that a newer one replaced. */
static void lose_participants_without_sessions(struct dataset_entry *entry)
{
    for (uint32_t rank = 0; rank < entry->dataset.spec->world_size; rank++) {
        struct participant *participant = entry->dataset.members.participants[rank];
        if (participant)
            participant_forget_replaced(participant);
        if (!participant || participant->references > 1)
            continue;
        entry_lose_participant(entry, participant, 0, "was lost in a restart of the aggregator");
        entry_abandon_promises(entry, participant);
    }
}

/* For each recovered dataset: marks as lost the ranks whose sessions were not recovered, and then
 * loads its rows if a rank still has it open. */
static int load_open_datasets(const struct recovery *recovery, struct muster_error *error)
{
    for (size_t i = 0; i < recovery_dataset_count(recovery); i++) {
        struct dataset_entry *entry = recovery_dataset_at(recovery, i);
        job_lock(entry->job);
        lose_participants_without_sessions(entry);
        bool has_open_ranks = entry->dataset.members.open;
        job_unlock(entry->job);
        if (has_open_ranks)
            TRY(entry_load_now(entry, error));
    }
    return 0;
}

/* Finishes a job's recovery: readies its sessions for their workers' return, closes the datasets
 * that a later launch has resumed, checks for ranks that are late to open a dataset, and frees
 * unused launches. */
static int resume_job(struct job *job, int64_t now, struct muster_error *error)
{
    for (struct session *session = job_newest_session(job); session;
         session = session_next(session))
        TRY(resume_session(session, error));
    job_lock(job);
    job_sort_closed_datasets(job);
    for (struct dataset_entry *entry = job->datasets; entry; entry = entry_next(entry, LIST_ALL)) {
        entry_take_over_resumed(entry, now);
        entry_check_join_deadlines(entry, now);
    }
    launches_remove_unused(&job->launches);
    job_unlock(job);
    return 0;
}

/* Finishes the recovery of every job, once its files are replayed and its open datasets loaded. */
static int resume_jobs(const struct recovery *recovery, struct muster_error *error)
{
    int status = 0;
    for (struct job *job = NULL; (job = registry_next_job(&recovery->aggregator->registry, job));)
        if (status == 0)
            status = resume_job(job, recovery->now, error);
    return status;
}

/* Whether the file of rows `id` must be kept: its dataset's journal file still exists, or a
 * recovered dataset has carried rows over from it. `id` points into the sorted list of files that
 * begins at `first`. */
static bool is_rows_file_needed(const struct recovery *recovery, const struct file_id *id,
                                const struct file_id *first)
{
    /* Even a dataset that cannot be read at all keeps its rows, for a person to look at. */
    if (id > first && id[-1].number == id->number)
        return true;
    for (size_t i = 0; i < recovery_dataset_count(recovery); i++)
        if (dataset_uses_rows_file(&recovery_dataset_at(recovery, i)->dataset, id->number))
            return true;
    return false;
}

/* Whether it is known which files of rows every dataset has resumed from. Only a dataset's own file
 * says which rows it has resumed, so damage to that can hide some. */
static bool are_all_resumed_files_known(const struct recovery *recovery)
{
    for (size_t i = 0; i < recovery_dataset_count(recovery); i++) {
        const struct dataset *dataset = &recovery_dataset_at(recovery, i)->dataset;
        if (dataset->spec->resumed && dataset->rows.damage)
            return false;
    }
    return !recovery->has_unreadable_dataset;
}

/* Removes the files of rows that no dataset has: a kill cut their removal short. */
static int remove_unused_rows_files(const struct recovery *recovery, struct muster_error *error)
{
    if (!are_all_resumed_files_known(recovery))
        return 0;
    /* The files are listed again, since the replay has removed those of removed datasets. */
    struct buffer listed = {0};
    int status = journal_list(recovery->aggregator->journal, &listed, error);
    const struct file_id *ids = (const struct file_id *)listed.data;
    for (size_t i = 0; status == 0 && i < listed.size / sizeof *ids; i++)
        if (ids[i].kind == FILE_ROWS && !is_rows_file_needed(recovery, &ids[i], ids))
            journal_remove(recovery->aggregator->journal, ids[i], REMOVE_AFTER_UNLOCK);
    buffer_free(&listed);
    return status;
}

/* Lists the journal's files in `listed`, which the caller frees, and runs each step of the recovery
 * on them. */
static int recover_from_files(struct recovery *recovery, struct buffer *listed,
                              struct muster_error *error)
{
    TRY(journal_list(recovery->aggregator->journal, listed, error));
    const struct file_id *ids = (const struct file_id *)listed->data;
    size_t count = listed->size / sizeof *ids;
    if (count == 0)
        return 0;
    for (size_t i = 0; i < count; i++)
        if (ids[i].kind == FILE_ROWS)
            journal_mark_recovered(recovery->aggregator->journal, ids[i]);
    TRY(replay_files(recovery, ids, count, error));
    TRY(load_open_datasets(recovery, error));
    TRY(remove_unused_rows_files(recovery, error));
    TRY(resume_jobs(recovery, error));
    log_event(LOG_INFO, "datasets recovered from the journal: %zu",
              recovery_dataset_count(recovery));
    return 0;
}

int aggregator_recover(struct aggregator *aggregator, int64_t now, struct muster_error *error)
{
    struct recovery recovery = {aggregator, now};
    struct buffer listed = {0};
    int status = recover_from_files(&recovery, &listed, error);
    buffer_free(&listed);
    buffer_free(&recovery.datasets);
    if (status != 0)
        error_prefix(error, "cannot recover from the journal: ");
    return status;
}
