#include "server/journal/sync.h"

#include <utlist.h>

/* Flushes one of the journal's files to the disk. */
static void sync_file(struct journal *journal, struct file_id id)
{
    char name[FILE_NAME_BYTES];
    journal->disk->sync(journal->disk, journal_name(id, name));
}

void journal_mark_unsynced(struct journal_file *file)
{
    struct journal *journal = file->journal;
    if (!journal || journal->mode == SYNC_NEVER)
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

/* Records that the journal's sync numbered `round` has ended, and wakes the waiters whose writes it
 * covered, taking them off the list. That list is in order of round. */
static void end_sync_round(struct journal *journal, uint64_t round)
{
    pthread_mutex_lock(&journal->mutex);
    journal->synced_round = round;
    while (journal->waiters && journal->waiters->round <= round) {
        struct sync_waiter *waiter = journal->waiters;
        DL_DELETE(journal->waiters, waiter);
        waiter->waiting = false;
        waker_wake(waiter->waker);
    }
    pthread_mutex_unlock(&journal->mutex);
}

void journal_sync(struct journal *journal)
{
    pthread_mutex_lock(&journal->mutex);
    struct buffer unsynced = journal->unsynced;
    bool directory_changed = journal->directory_changed;
    journal->unsynced = (struct buffer){0};
    journal->directory_changed = false;
    uint64_t round = journal->round++;
    pthread_mutex_unlock(&journal->mutex);

    for (size_t i = 0; i < unsynced.size / sizeof(struct file_id); i++)
        sync_file(journal, ((const struct file_id *)unsynced.data)[i]);
    if (directory_changed)
        journal->disk->sync(journal->disk, ".");
    buffer_free(&unsynced);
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
    pthread_mutex_lock(&journal->mutex);
    bool needs_new_round = journal->unsynced.size || journal->directory_changed;
    /* With nothing new to sync, only a round that is under way has to end. */
    waiter->round = needs_new_round ? journal->round : journal->round - 1;
    waiter->waiting = waiter->round > journal->synced_round;
    if (waiter->waiting)
        DL_APPEND(journal->waiters, waiter);
    pthread_mutex_unlock(&journal->mutex);
    if (needs_new_round)
        journal_request_sync(journal);
}

void journal_cancel_sync_wait(struct journal *journal, struct sync_waiter *waiter)
{
    pthread_mutex_lock(&journal->mutex);
    if (waiter->waiting)
        DL_DELETE(journal->waiters, waiter);
    waiter->waiting = false;
    pthread_mutex_unlock(&journal->mutex);
}
