#include "server/job/retention.h"

#include <inttypes.h>

#include "server/dataset/records.h"
#include "server/dataset/result.h"
#include "server/job/dataset_events.h"
#include "server/job/handle.h"

/* Drops a client handle's reference to its assembled result, so that the dataset's rows can be
 * freed. If the rows are in the journal but have changed since, the result is kept, because it
 * could not be assembled again. */
static void handle_drop_result(struct handle *handle)
{
    const struct dataset *dataset = &handle->entry->dataset;
    if (dataset->rows.location == ROWS_ON_DISK && handle->kind != HANDLE_RESUMED &&
        handle->rows_digest != dataset->rows.totals.digest)
        return;
    result_unreference(handle->result);
    handle->result = NULL;
}

/* Whether the dataset is among the last `count` closed ones of its name: fewer than `count` newer
 * ones are closed. */
static bool is_among_last_closed(const struct dataset_entry *entry, uint64_t count)
{
    uint64_t newer = 0;
    for (const struct dataset_entry *at = entry->name_group->datasets; at != entry && newer < count;
         at = entry_next(at, LIST_SAME_NAME))
        newer += dataset_is_closed(&at->dataset);
    return newer < count;
}

/* Whether the dataset is among the last `count` of its name whose rows its own launch has in
 * memory, while that launch has a worker to read them. */
static bool is_among_last_of_live_launch(const struct dataset_entry *entry, uint64_t count)
{
    const struct launch *launch = entry->dataset.launch;
    if (!launch->session_count)
        return false;
    uint64_t newer = 0;
    for (const struct dataset_entry *at = entry->name_group->closed_in_memory; at && newer < count;
         at = entry_next(at, LIST_CLOSED_IN_MEMORY))
        newer += at->dataset.launch == launch && at->order > entry->order;
    return newer < count;
}

/* Whether the dataset's rows may leave memory: it is idle, not lately read, and not among the last
 * `max_in_memory` of its name. */
static bool may_evict(const struct dataset_entry *entry, uint64_t max_in_memory, int64_t now)
{
    const struct dataset *dataset = &entry->dataset;
    /* Without a journal, the summary is all that will be left, so there must be one. */
    return dataset_is_idle(dataset) && !dataset->retention.used &&
           now >= dataset->retention.loaded_until &&
           (dataset->job->journal || dataset->results.summary) &&
           !is_among_last_closed(entry, max_in_memory);
}

void retention_evict(struct dataset_group *name_group, int64_t now)
{
    uint64_t max_in_memory = name_group->datasets->job->aggregator->policy.max_in_memory;
    for (struct dataset_entry *entry = name_group->closed_in_memory, *next; entry && max_in_memory;
         entry = next) {
        next = entry_next(entry, LIST_CLOSED_IN_MEMORY);
        bool is_due = may_evict(entry, max_in_memory, now);
        /* With no journal the rows would be gone, and other launches must not cause that. */
        entry->kept_for_launch = is_due && !entry->dataset.job->journal &&
                                 is_among_last_of_live_launch(entry, max_in_memory);
        if (entry->kept_for_launch)
            entry_set_listed(entry, LIST_WATCHED, true);
        if (!is_due || entry->kept_for_launch)
            continue;
        entry_apply(entry, &(struct dataset_event){EVENT_EVICT}, NULL);
        for (struct handle *handle = entry->handles; handle; handle = handle->next)
            handle_drop_result(handle);
    }
}

void retention_note_times(struct dataset_entry *entry, int64_t now)
{
    struct dataset *dataset = &entry->dataset;
    struct dataset_retention *retention = &dataset->retention;
    if (retention->used && !dataset_has_work(dataset)) {
        retention->used = false;
        retention->loaded_until = now + dataset->job->lease_ms;
    }
    if (retention->closed_at == NEVER && dataset_is_closed(dataset)) {
        retention->closed_at = now;
        entry_set_listed(entry, LIST_CLOSED, true);
        dataset_record_closing_time(dataset);
    }
}

/* Deletes the journal's file of rows numbered `file`, which the dataset `removed` used, unless
 * another dataset of the same name and step also has rows in it. `when` chooses the thread that
 * deletes it. */
static void remove_rows_file_unless_used(const struct dataset_entry *removed, uint64_t file,
                                         enum removal_time when)
{
    for (const struct dataset_entry *at = removed->step_group->datasets; at;
         at = entry_next(at, LIST_SAME_STEP))
        if (at != removed && dataset_uses_rows_file(&at->dataset, file))
            return;
    journal_remove(removed->dataset.job->journal, (struct file_id){file, FILE_ROWS}, when);
}

/* Deletes a dataset's journal files, except files of rows that another attempt at the dataset uses.
 * They go in an order that lets a recovery find either the whole dataset, or files that nothing
 * needs. `is_recorded` says that the removal has been journalled, so they can go in the background.
 * Otherwise a restart would bring the dataset back, so they go as soon as the job is unlocked. */
static void remove_dataset_files(struct dataset_entry *entry, bool is_recorded)
{
    struct dataset_rows *rows = &entry->dataset.rows;
    uint64_t number = rows->log.id.number;
    enum removal_time when = is_recorded ? REMOVE_IN_BACKGROUND : REMOVE_AFTER_UNLOCK;
    journal_remove(rows->log.journal, (struct file_id){number, FILE_LABEL}, when);
    journal_discard(&rows->log, when);
    remove_rows_file_unless_used(entry, number, when);
    for (size_t i = 0; i < rows->resumed_files.size / sizeof number; i++)
        remove_rows_file_unless_used(entry, ((const uint64_t *)rows->resumed_files.data)[i], when);
}

/* Removes a dataset that is closed and has no work pending from its job, with its rows and files.
 * `remover` names what removed it, such as "--retain", for the log and for errors. */
static void remove_dataset(struct dataset_entry *entry, const char *remover)
{
    /* These come first: they say how much of each session's stream the dataset had. */
    for (const struct handle *handle = entry->handles; handle; handle = handle->next)
        handle_record_release(handle);
    bool is_recorded = dataset_record_removal(&entry->dataset);
    entry_apply(entry, &(struct dataset_event){EVENT_REMOVE, .text = remover}, NULL);
    for (struct handle *handle = entry->handles; handle; handle = handle->next)
        handle_drop_result(handle);
    if (entry->dataset.rows.log.journal)
        remove_dataset_files(entry, is_recorded);
    job_unlist_dataset(entry);
}

int64_t retention_remove_old(struct job *job, int64_t now)
{
    int64_t retain_ms = job->aggregator->policy.retain_ms;
    for (struct dataset_entry *entry = job->closed, *next; entry && retain_ms; entry = next) {
        next = entry_next(entry, LIST_CLOSED);
        int64_t due = entry->dataset.retention.closed_at + retain_ms;
        if (due > now)
            return due;
        if (dataset_is_idle(&entry->dataset))
            remove_dataset(entry, "--retain");
    }
    return NEVER;
}

struct muster_removal retention_remove(struct job *job, const struct attach_request *request,
                                       const char *remover)
{
    struct muster_removal removed = {0};
    for (struct dataset_entry *entry = job->datasets, *next; entry; entry = next) {
        next = entry_next(entry, LIST_ALL);
        if (!dataset_spec_matches(entry->dataset.spec, request))
            continue;
        if (!dataset_is_idle(&entry->dataset)) {
            removed.spared++;
            continue;
        }
        removed.datasets++;
        removed.bytes += entry->dataset.rows.totals.bytes;
        remove_dataset(entry, remover);
    }
    return removed;
}

int retention_make_room(struct job *job, struct muster_error *error)
{
    uint64_t quota = job->aggregator->policy.job_datasets;
    if (!quota || job->dataset_count < quota)
        return 0;
    struct dataset_entry *entry = job->datasets;
    do {
        entry = entry->links[LIST_ALL].prev; /* from the oldest to the newest */
        if (entry->dataset.rows.location == ROWS_DROPPED) {
            remove_dataset(entry, "the quota that --job-datasets sets");
            return 0;
        }
    } while (entry != job->datasets);
    return FAIL(error, MUSTER_E_LIMIT,
                "job \"%s\" has its quota of %" PRIu64
                " datasets; make room with `muster rm`, or raise --job-datasets",
                job->context.name, quota);
}
