#include "server/job/retention.h"

#include <inttypes.h>

#include "common/compute/budget.h"
#include "server/dataset/records.h"
#include "server/dataset/result.h"
#include "server/job/dataset_events.h"
#include "server/job/handle.h"

/* Of a job's closed datasets: those that stay in memory however large they are, so that two can be
 * read side by side, and the most that stay, since each may have a descriptor and mappings. */
enum { ALWAYS_IN_MEMORY = 2, MAX_CLOSED_IN_MEMORY = 256 };

/* Drops a client handle's reference to its assembled result, so that the dataset's rows can be
 * freed. If the rows are on disk but have changed since, or a late rank may reopen the dataset, the
 * result is kept, because it could not be assembled again. */
static void handle_drop_result(struct handle *handle)
{
    const struct dataset *dataset = &handle->entry->dataset;
    if (dataset->rows.location == ROWS_ON_DISK && handle->kind != HANDLE_RESUMED &&
        (handle->rows_digest != dataset->rows.totals.digest || dataset_lacks_ranks(dataset)))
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

/* Whether the dataset is among the last `count` closed ones of its name whose rows its own launch
 * has, while that launch has a worker to read them. */
static bool is_among_last_of_live_launch(const struct dataset_entry *entry, uint64_t count)
{
    const struct launch *launch = entry->dataset.launch;
    if (!launch->session_count)
        return false;
    uint64_t newer = 0;
    for (const struct dataset_entry *at = entry;
         at != entry->name_group->datasets && newer < count;) {
        at = at->links[LIST_SAME_NAME].prev;
        newer += at->dataset.launch == launch && dataset_is_closed(&at->dataset) &&
                 at->dataset.rows.location != ROWS_DROPPED;
    }
    return newer < count;
}

/* Takes an idle dataset's rows out of memory if they are on disk, and else has them spilled first.
 * One that a late rank may yet change is not spilled, since its results could not be assembled
 * again. */
static void move_to_disk(struct dataset_entry *entry)
{
    const struct dataset *dataset = &entry->dataset;
    if (dataset_has_rows_on_disk(dataset)) {
        /* Or the tick would go on visiting it until that time. */
        entry->dataset.retention.loaded_until = INT64_MIN;
        entry->dataset.retention.used = false;
        entry_apply(entry, &(struct dataset_event){EVENT_EVICT}, NULL);
        for (struct handle *handle = entry->handles; handle; handle = handle->next)
            handle_drop_result(handle);
    } else if (entry->spill_state == SPILL_NONE && !dataset_lacks_ranks(dataset)) {
        entry_want_spill(entry);
    }
}

/* Logs the `event` that the dataset, or just its rows, are about to go for good. */
static void audit_removal_of(const struct dataset *dataset, const char *event, const char *cause,
                             struct audit_client client)
{
    int64_t rows = dataset->rows.location == ROWS_DROPPED ? 0 : dataset->rows.totals.count;
    audit_removal(client, dataset_log_topic(dataset, event), cause, rows,
                  dataset->rows.totals.bytes);
}

/* Drops an idle dataset's rows for good, and leaves its summary. */
static void drop_rows(struct dataset_entry *entry)
{
    audit_removal_of(&entry->dataset, "rows_removed", "--keep", (struct audit_client){0});
    entry_apply(entry, &(struct dataset_event){EVENT_EVICT, .is_for_good = true}, NULL);
}

/* Drops the rows of an idle dataset that is past --keep, or moves them to disk, or leaves them for
 * now. */
static void evict_older(struct dataset_entry *entry, const struct policy *policy, int64_t now)
{
    const struct dataset *dataset = &entry->dataset;
    /* The summary is all that will be left, so there must be one. */
    if (policy->drops_rows && !entry->handles && dataset->results.summary) {
        /* Other launches must not cause the loss. */
        entry->kept_for_launch = is_among_last_of_live_launch(entry, policy->max_in_memory);
        if (entry->kept_for_launch)
            entry_set_listed(entry, LIST_WATCHED, true);
        else
            drop_rows(entry);
    } else if (dataset->rows.store && !dataset->retention.used &&
               now >= dataset->retention.loaded_until) {
        if (entry->spill_state == SPILL_FAILED)
            entry->spill_state = SPILL_NONE;
        move_to_disk(entry);
    }
}

/* About how much of the memory budget a closed dataset that is in memory takes. */
static uint64_t memory_bytes_of(const struct dataset *dataset)
{
    return (uint64_t)dataset->rows.totals.count * sizeof(struct row_ref) +
           store_chunk_list_bytes(dataset->rows.store) +
           (dataset_has_rows_on_disk(dataset) ? 0 : dataset->rows.totals.bytes);
}

/* Moves a job's least recently used closed datasets to disk, whatever their names, while they are
 * too many or take more than a quarter of the memory budget. */
static void evict_least_recent(struct job *job)
{
    uint64_t count = 0, bytes = 0;
    for (const struct dataset_entry *at = job->closed_in_memory; at;
         at = entry_next(at, LIST_CLOSED_IN_MEMORY)) {
        count++;
        bytes += memory_bytes_of(&at->dataset);
    }
    for (struct dataset_entry *entry = job->closed_in_memory, *next;
         count > ALWAYS_IN_MEMORY && (count > MAX_CLOSED_IN_MEMORY || bytes > budget_limit() / 4);
         entry = next, count--) {
        next = entry_next(entry, LIST_CLOSED_IN_MEMORY);
        bytes -= memory_bytes_of(&entry->dataset);
        if (dataset_is_idle(&entry->dataset) && !entry->waiters)
            move_to_disk(entry);
    }
}

/* Drops the rows of a job's datasets that no client holds, whatever their names, but for the last
 * `kept` to be let go. */
static void drop_oldest_unheld(struct job *job, uint64_t kept)
{
    uint64_t count = 0;
    for (const struct dataset_entry *at = job->unheld; at; at = entry_next(at, LIST_UNHELD))
        count++;
    for (struct dataset_entry *entry = job->unheld, *next; count > kept; entry = next, count--) {
        next = entry_next(entry, LIST_UNHELD);
        if (!entry->handles && dataset_is_idle(&entry->dataset) && entry->dataset.results.summary)
            drop_rows(entry);
    }
}

void retention_evict(struct dataset_group *name_group, int64_t now)
{
    struct job *job = name_group->datasets->job;
    const struct policy *policy = &job->aggregator->policy;
    if (!policy->max_in_memory)
        return;
    for (struct dataset_entry *entry = name_group->evictable, *next; entry; entry = next) {
        next = entry_next(entry, LIST_EVICTABLE);
        entry->kept_for_launch = false;
        if (dataset_is_idle(&entry->dataset) && !is_among_last_closed(entry, policy->max_in_memory))
            evict_older(entry, policy, now);
    }
    drop_oldest_unheld(job, policy->max_unheld);
    evict_least_recent(job);
}

void retention_end_spill(struct dataset_entry *entry, bool failed)
{
    if (failed) {
        entry->spill_state = SPILL_FAILED;
        entry->dataset.retention.used = true;
    } else if (entry->dataset.rows.spilled && dataset_is_idle(&entry->dataset) && !entry->waiters) {
        move_to_disk(entry);
    }
    entry_set_listed(entry, LIST_WATCHED, true);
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
 * `remover` names what removed it, such as "--retain", for the log and for errors. `client` is the
 * one who asked, or all zeros. */
static void remove_dataset(struct dataset_entry *entry, const char *remover,
                           struct audit_client client)
{
    audit_removal_of(&entry->dataset, "dataset_removed", remover, client);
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

/* Whether a client whose token is not read-only has a handle on the dataset. */
static bool is_held_against_removal(const struct dataset_entry *entry)
{
    const struct handle *handle = entry->handles;
    while (handle && handle->session->read_only)
        handle = handle->next;
    return handle != NULL;
}

int64_t retention_remove_old(struct job *job, int64_t now)
{
    int64_t retain_ms = job->aggregator->policy.retain_ms;
    for (struct dataset_entry *entry = job->closed, *next; entry && retain_ms; entry = next) {
        next = entry_next(entry, LIST_CLOSED);
        int64_t due = entry->dataset.retention.closed_at + retain_ms;
        if (due > now)
            return due;
        if (dataset_is_idle(&entry->dataset) && !is_held_against_removal(entry))
            remove_dataset(entry, "--retain", (struct audit_client){0});
    }
    return NEVER;
}

struct muster_removal retention_remove(struct job *job, const struct attach_request *request,
                                       const char *remover, struct audit_client client)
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
        remove_dataset(entry, remover, client);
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
            remove_dataset(entry, "the quota that --job-datasets sets", (struct audit_client){0});
            return 0;
        }
    } while (entry != job->datasets);
    return FAIL(error, MUSTER_E_LIMIT,
                "job \"%s\" has its quota of %" PRIu64
                " datasets; make room with `muster rm`, or raise --job-datasets",
                job->context.name, quota);
}
