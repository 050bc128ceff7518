#include "server/journal/journal.h"

#include <stdlib.h>
#include <string.h>

#include "server/base/lock.h"
#include "server/base/log.h"
#include "server/journal/write_back.h"

/* Past this many, a descriptor is closed under the lock, so that they cannot run out. */
enum { MAX_QUEUED_CLOSES = 64 };

void journal_init(struct journal *journal, struct disk *disk, enum sync_mode mode)
{
    *journal = (struct journal){.disk = disk, .mode = mode, .directory_changed = true, .round = 1};
    pthread_mutex_init(&journal->mutex, NULL);
}

void journal_free(struct journal *journal)
{
    write_back_abandon(journal->disk, ALL_DATASETS);
    write_back_forget(journal->disk, ALL_DATASETS);
    buffer_free(&journal->unsynced);
    buffer_free(&journal->recovered);
    pthread_mutex_destroy(&journal->mutex);
}

int journal_list(struct journal *journal, struct buffer *ids, struct muster_error *error)
{
    struct buffer names = {0};
    int status = journal->disk->list(journal->disk, &names, error);
    for (size_t at = 0; status == 0 && at < names.size; at += strlen((char *)names.data + at) + 1) {
        struct file_id id;
        if (!journal_parse_name((char *)names.data + at, &id))
            continue;
        buffer_append(ids, &id, sizeof id);
        if (id.number > journal->last_number)
            journal->last_number = id.number;
    }
    buffer_free(&names);
    return status == 0 && ids->failed ? FAIL_MEMORY(error) : status;
}

struct journal_file journal_new_file(struct journal *journal, enum file_kind kind)
{
    return (struct journal_file){journal, {journal ? ++journal->last_number : 0, kind}};
}

int journal_open(struct journal_file *file, struct muster_error *error)
{
    struct disk *disk = file->journal->disk;
    char name[FILE_NAME_BYTES];
    if (!file->is_open)
        TRY(disk->open(disk, journal_name(file->id, name), &file->descriptor, error));
    file->is_open = true;
    return 0;
}

void journal_note_lost_write(struct journal *journal, struct file_id id,
                             const struct muster_error *cause)
{
    if (id.kind == FILE_DATASET || id.kind == FILE_ROWS)
        write_back_fail(journal->disk, id.number, cause);
    else if (id.kind != FILE_LABEL)
        log_event(LOG_WARNING, "a worker may not outlast a restart: %s", cause->message);
}

static void close_descriptor(const struct journal_file *file)
{
    struct disk *disk = file->journal->disk;
    struct muster_error cause;
    if (disk->close(disk, file->descriptor, &cause) != 0 && file->unsynced_in)
        journal_note_lost_write(file->journal, file->id, &cause);
}

/* Closes the descriptor in a heap copy of a struct journal_file, and frees the copy. */
static void close_and_free_copy(void *copy)
{
    close_descriptor(copy);
    free(copy);
}

void journal_close(struct journal_file *file)
{
    if (file->written)
        write_back_close(file->journal->disk, file);
    if (!file->is_open)
        return;
    file->is_open = false;
    bool queues = thread_holds_any_lock() && after_unlock_count() < MAX_QUEUED_CLOSES;
    struct journal_file *copy = queues ? malloc(sizeof *copy) : NULL;
    if (!copy) {
        close_descriptor(file);
        return;
    }
    *copy = *file;
    after_unlock(close_and_free_copy, copy);
}

/* Removes a journal file on this thread, and notes that the directory needs a sync. */
static void remove_file_now(struct journal *journal, struct file_id id)
{
    char name[FILE_NAME_BYTES];
    journal->disk->remove(journal->disk, journal_name(id, name));
    if (id.kind == FILE_DATASET)
        write_back_forget(journal->disk, id.number);
    pthread_mutex_lock(&journal->mutex);
    journal->directory_changed = true;
    pthread_mutex_unlock(&journal->mutex);
}

struct queued_removal {
    struct task task;
    struct journal *journal;
    struct file_id id;
};

/* Deletes the journal file that a struct queued_removal names, and frees the struct. */
static void run_queued_removal(void *argument)
{
    struct queued_removal *removal = argument;
    remove_file_now(removal->journal, removal->id);
    free(removal);
}

/* On the cleanup thread: deletes one journal file whose removal was queued. */
static void run_removal_task(struct task *task)
{
    run_queued_removal(CONTAINER_OF(task, struct queued_removal, task));
}

void journal_remove(struct journal *journal, struct file_id id, enum removal_time when)
{
    struct queued_removal *removal = malloc(sizeof *removal);
    if (!removal) {
        remove_file_now(journal, id);
        return;
    }
    *removal = (struct queued_removal){{.run = run_removal_task}, journal, id};
    /* It is submitted under the caller's lock, so that a job's removals keep their order. */
    if (when == REMOVE_IN_BACKGROUND)
        pool_submit(journal->disk->cleanup_pool, &removal->task);
    else
        after_unlock(run_queued_removal, removal);
}

void journal_discard(struct journal_file *file, enum removal_time when)
{
    if (!file->journal)
        return;
    journal_close(file);
    journal_remove(file->journal, file->id, when);
    file->journal = NULL;
}
