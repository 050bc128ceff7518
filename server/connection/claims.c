#include "server/connection/claims.h"

#include "server/dataset/result.h"
#include "server/job/dataset_events.h"

enum {
    /* How long an open dataset's claim is put off, for the rows in other ranks' rings to arrive and
     * for other ranks to fail too. It doubles with each claim, as ranks may fail one by one. */
    GATHER_MS = 500,
    MAX_DOUBLINGS = 3,
    /* How long a claim is kept for the rank that should take it, which may have died. */
    PRECEDENCE_MS = 2000,
};

/* Answers that the rank has nothing to write. Returns NEVER, as the time to check again. */
static int64_t decline(struct pending_request *pending)
{
    if (!pending->error.code)
        error_set(&pending->error, MUSTER_E_NOT_FOUND, "%s has no rows for this rank to write",
                  pending->handle.entry->dataset.spec->title);
    pending_stop_waiting(pending, PENDING_DONE);
    return NEVER;
}

/* Gives the claim to the dataset's handle `writer`, and starts assembling the rows for its request.
 * Returns NEVER, as the time to check again. */
static int64_t grant(struct pending_request *pending, const struct handle *writer, int64_t rows)
{
    struct dataset_entry *entry = pending->handle.entry;
    if (entry_need(entry, NEED_ROWS, NULL) == RETRY_AFTER_TASK)
        return NEVER;
    struct result *result = result_snapshot(&entry->dataset, false);
    if (!result) {
        (void)FAIL_MEMORY(&pending->error);
        return decline(pending);
    }
    metric_list_free(&result->metrics);
    result->metrics = (struct metric_list){0};
    result->table.keeps_conflicts = result->spec->on_conflict != MUSTER_CONFLICT_WARN;
    pending->handle.kind = HANDLE_PEEK;
    pending->handle.rows_digest = result->rows_digest;
    pending->handle.result = result;
    pending_stop_waiting(pending, PENDING_RUNNING);

    struct partial_file *file = &entry->partial_file;
    file->is_wanted = false;
    file->has_standby = pending->wait.claim == MUSTER_CLAIM_STANDBY;
    file->claims++;
    file->claimed_rows = rows;
    file->writer = writer;
    file->writers_result = pending->handle.number;
    return NEVER;
}

/* Notes that a file is wanted, and returns the time at which its claim is due. */
static int64_t want_file(struct dataset_entry *entry, int64_t now)
{
    struct partial_file *file = &entry->partial_file;
    int64_t delay = (int64_t)GATHER_MS << MIN(file->claims, (uint64_t)MAX_DOUBLINGS);
    int64_t due = dataset_is_closed(&entry->dataset) ? now : now + delay;
    if (!file->is_wanted || due < file->due_at) {
        file->is_wanted = true;
        file->due_at = due;
        partial_file_wake(entry);
    }
    return file->due_at;
}

/* As claim_advance, for a rank that stands by, while no rank is writing. It writes when another
 * asks, when the dataset is first sure to fail, and when it has closed as failed. */
static int64_t advance_standby(struct pending_request *pending, const struct handle *handle,
                               int64_t rows, int64_t now)
{
    struct dataset_entry *entry = pending->handle.entry;
    const struct dataset *dataset = &entry->dataset;
    struct partial_file *file = &entry->partial_file;
    bool is_closed = dataset_is_closed(dataset);
    bool has_failed = dataset->state == DATASET_FAILED || dataset_cannot_complete(dataset);
    bool has_news = rows > file->reported_rows && (is_closed || !file->claims);
    if (file->is_wanted || (has_failed && has_news)) {
        int64_t due = want_file(entry, now);
        return now < due ? due : grant(pending, handle, rows);
    }
    if (!is_closed || dataset->state == DATASET_SCORING)
        return NEVER;
    file->has_standby = false;
    return decline(pending);
}

/* As claim_advance, for a rank that wants a file and has none yet, while no rank is writing. */
static int64_t advance_asker(struct pending_request *pending, const struct handle *handle,
                             int64_t rows, int64_t now)
{
    struct partial_file *file = &pending->handle.entry->partial_file;
    bool can_write = pending->wait.claim == MUSTER_CLAIM_OFFER;
    if (!can_write && !file->has_standby && !file->is_wanted)
        return decline(pending);
    int64_t due = want_file(pending->handle.entry, now);
    due += (int64_t)(file->has_standby + !can_write) * PRECEDENCE_MS;
    if (now < due)
        return due;
    return can_write ? grant(pending, handle, rows) : decline(pending);
}

int64_t claim_advance(struct pending_request *pending, int64_t now)
{
    struct dataset_entry *entry = pending->handle.entry;
    struct partial_file *file = &entry->partial_file;
    const struct handle *handle =
        session_find_handle(pending->connection->session, pending->wait.handle);
    if (!handle || handle->entry != entry || entry_check_has_rows(entry, &pending->error) != 0 ||
        pending_check_dataset_failure(pending) != 0)
        return decline(pending);
    if (file->writers_result == pending->handle.number) /* its answer was lost */
        partial_file_end_claim(handle, NULL);

    int64_t rows = dataset_read_totals(&entry->dataset).count;
    bool stands_by = pending->wait.claim == MUSTER_CLAIM_STANDBY;
    file->has_standby |= stands_by;
    if (!pending->needed_claim)
        pending->needed_claim = file->claims + (!file->claims || rows > file->claimed_rows);
    if (!stands_by && file->reported >= pending->needed_claim)
        return decline(pending);
    if (now >= pending->deadline) {
        error_set(&pending->error, MUSTER_E_TIMEOUT, "still waiting for the rows of %s to be saved",
                  entry->dataset.spec->title);
        return decline(pending);
    }
    if (file->writer)
        return pending->deadline;
    int64_t due = (stands_by ? advance_standby : advance_asker)(pending, handle, rows, now);
    return pending->state == PENDING_WAITING ? MIN(due, pending->deadline) : NEVER;
}
