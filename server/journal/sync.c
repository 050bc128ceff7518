#include "server/journal/sync.h"

#include "common/base/list.h"
#include "server/base/log.h"
#include "server/journal/write_back.h"

/* Past this many descriptors that only wait for a sync, a dataset's records are synced by name. */
enum { MAX_CLOSING_FILES = 64 };

/* Flushes one of the journal's files to the disk. */
static void sync_file(struct journal *journal, struct file_id id)
{
    char name[FILE_NAME_BYTES];
    struct muster_error cause;
    if (journal->disk->sync(journal->disk, journal_name(id, name), &cause) != 0)
        journal_note_lost_write(journal, id, &cause);
}

void journal_mark_unsynced(struct journal_file *file)
{
    struct journal *journal = file->journal;
    if (!journal_syncs(journal))
        return;
    pthread_mutex_lock(&journal->mutex);
    journal->directory_changed |= !file->unsynced_in;
    if (file->unsynced_in != journal->round)
        buffer_append(&journal->unsynced, &file->id, sizeof file->id);
    bool listed = !journal->unsynced.failed;
    if (listed)
        file->unsynced_in = journal->round;
    pthread_mutex_unlock(&journal->mutex);
    if (!listed)
        sync_file(journal, file->id);
}

void journal_mark_recovered(struct journal *journal, struct file_id id)
{
    if (!journal_syncs(journal))
        return;
    pthread_mutex_lock(&journal->mutex);
    buffer_append(&journal->recovered, &id, sizeof id);
    bool listed = !journal->recovered.failed;
    pthread_mutex_unlock(&journal->mutex);
    if (!listed)
        sync_file(journal, id);
}

void journal_mark_written(struct journal_file *file, uint64_t position)
{
    struct disk *disk = file->journal->disk;
    bool keeps_descriptor = file->id.kind == FILE_DATASET && journal_syncs(file->journal) &&
                            (file->written || disk->write_back.closing_count < MAX_CLOSING_FILES);
    if (!keeps_descriptor || !write_back_note(disk, file, position))
        journal_mark_unsynced(file);
}

/* Records that the journal's sync numbered `round` has ended, and wakes the waiters whose writes it
 * covered, taking them off the list. That list is in order of round. */
static void end_sync_round(struct journal *journal, uint64_t round)
{
    pthread_mutex_lock(&journal->mutex);
    journal->synced_round = round;
    while (journal->waiters && journal->waiters->round <= round) {
        struct sync_waiter *waiter = journal->waiters;
        DOUBLY_REMOVE(journal->waiters, waiter);
        waiter->waiting = false;
        waker_wake(waiter->waker);
    }
    pthread_mutex_unlock(&journal->mutex);
}

void journal_sync(struct journal *journal)
{
    pthread_mutex_lock(&journal->mutex);
    struct buffer unsynced = journal->unsynced;
    struct buffer recovered = journal->recovered;
    bool directory_changed = journal->directory_changed;
    journal->unsynced = journal->recovered = (struct buffer){0};
    journal->directory_changed = false;
    uint64_t round = journal->round++;
    pthread_mutex_unlock(&journal->mutex);

    write_back_sync(journal->disk, ALL_DATASETS);
    for (size_t i = 0; i < unsynced.size / sizeof(struct file_id); i++)
        sync_file(journal, ((const struct file_id *)unsynced.data)[i]);
    for (size_t i = 0; i < recovered.size / sizeof(struct file_id) && !journal->is_stopping; i++)
        sync_file(journal, ((const struct file_id *)recovered.data)[i]);
    struct muster_error cause;
    if (directory_changed && journal->disk->sync(journal->disk, ".", &cause) != 0)
        log_event(LOG_WARNING, "%s", cause.message);
    buffer_free(&unsynced);
    buffer_free(&recovered);
    end_sync_round(journal, round);
}

/* On the sync thread: syncs the journal's written files to disk. */
static void run_sync_task(struct task *task)
{
    struct journal *journal = CONTAINER_OF(task, struct journal, sync_task);
    pthread_mutex_lock(&journal->mutex);
    journal->sync_task_queued = false;
    pthread_mutex_unlock(&journal->mutex);
    journal_sync(journal);
}

void journal_request_sync(struct journal *journal)
{
    pthread_mutex_lock(&journal->mutex);
    bool was_queued = journal->sync_task_queued;
    journal->sync_task_queued = true;
    pthread_mutex_unlock(&journal->mutex);
    if (was_queued)
        return;
    journal->sync_task.run = run_sync_task;
    pool_submit(journal->disk->sync_pool, &journal->sync_task);
}

void journal_begin_sync_wait(struct journal *journal, struct sync_waiter *waiter)
{
    bool has_written_files = write_back_has_work(journal->disk);
    pthread_mutex_lock(&journal->mutex);
    bool needs_new_round = has_written_files || journal->unsynced.size || journal->recovered.size ||
                           journal->directory_changed;
    /* With nothing new to sync, only a round that is under way has to end. */
    waiter->round = needs_new_round ? journal->round : journal->round - 1;
    waiter->waiting = waiter->round > journal->synced_round;
    if (waiter->waiting)
        DOUBLY_APPEND(journal->waiters, waiter);
    pthread_mutex_unlock(&journal->mutex);
    if (needs_new_round)
        journal_request_sync(journal);
}

void journal_cancel_sync_wait(struct journal *journal, struct sync_waiter *waiter)
{
    pthread_mutex_lock(&journal->mutex);
    if (waiter->waiting)
        DOUBLY_REMOVE(journal->waiters, waiter);
    waiter->waiting = false;
    pthread_mutex_unlock(&journal->mutex);
}
