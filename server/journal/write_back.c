#include "server/journal/write_back.h"

#include <stdlib.h>

#include "common/base/list.h"
#include "server/base/log.h"

/* A descriptor that has been written through. It is in the disk's list while it has writes to sync,
 * is to be closed, or is busy. */
struct written_file {
    uint64_t dataset;
    int descriptor;
    bool is_journalled;
    bool holds_rows;
    bool is_new;            /* its name is to be synced too */
    bool closing;           /* its writer has done with it */
    bool busy;              /* a thread is syncing or closing it */
    uint64_t first_written; /* these two are positions, or NO_FAILURE for none */
    uint64_t first_unsynced;
    uint64_t first_syncing; /* while it is busy */
    bool is_doubted;        /* its next sync counts as failed */
    uint64_t busy_ticket;   /* when it got the work that is under way */
    uint64_t ticket;        /* when it got the work that is still to begin, or 0 */
    struct buffer heirs;    /* uint64_t */
    struct written_file *prev, *next;
};

struct write_failure {
    uint64_t dataset;
    uint64_t position;
    struct muster_error cause;
    struct write_failure *next;
};

static bool is_chosen(uint64_t dataset, uint64_t chosen)
{
    return chosen == ALL_DATASETS || dataset == chosen;
}

/* Puts the file in the list of those that have work to begin. Needs the mutex. */
static void add_work(struct write_back *all, struct written_file *file)
{
    if (!file->ticket && !file->busy)
        DOUBLY_APPEND(all->files, file);
    if (!file->ticket)
        file->ticket = ++all->last_ticket;
}

bool write_back_note(struct disk *disk, struct journal_file *file, uint64_t position)
{
    if (!file->written) {
        file->written = malloc(sizeof *file->written);
        if (!file->written)
            return false;
        *file->written =
            (struct written_file){file->id.number,
                                  file->descriptor,
                                  .is_journalled = file->journal != NULL,
                                  .holds_rows = file->id.kind == FILE_ROWS,
                                  .is_new = journal_syncs(file->journal) && !file->was_written,
                                  .first_written = NO_FAILURE,
                                  .first_unsynced = NO_FAILURE};
        file->was_written = true;
    }
    struct written_file *written = file->written;
    pthread_mutex_lock(&disk->write_back.mutex);
    written->first_written = MIN(written->first_written, position);
    written->first_unsynced = MIN(written->first_unsynced, position);
    add_work(&disk->write_back, written);
    pthread_mutex_unlock(&disk->write_back.mutex);
    return true;
}

void write_back_close(struct disk *disk, struct journal_file *file)
{
    pthread_mutex_lock(&disk->write_back.mutex);
    file->written->closing = true;
    disk->write_back.closing_count++;
    add_work(&disk->write_back, file->written);
    pthread_mutex_unlock(&disk->write_back.mutex);
    file->written = NULL;
    file->is_open = false;
}

bool write_back_has_work(struct disk *disk)
{
    pthread_mutex_lock(&disk->write_back.mutex);
    bool has_work = disk->write_back.files != NULL;
    pthread_mutex_unlock(&disk->write_back.mutex);
    return has_work;
}

/* Notes that the dataset's writes from `position` on may be lost. Needs the mutex. */
static void add_failure(struct write_back *all, uint64_t dataset, uint64_t position,
                        const struct muster_error *cause)
{
    struct write_failure *failure;
    SINGLY_FIND(all->failures, failure, dataset, dataset);
    if (failure) {
        failure->position = MIN(failure->position, position);
        return;
    }
    failure = malloc(sizeof *failure);
    if (!failure) { /* to go on would give a wrong result */
        log_event(LOG_ERROR, "stopping, for want of memory to note this: %s", cause->message);
        abort();
    }
    *failure = (struct write_failure){dataset, position, *cause, all->failures};
    all->failures = failure;
    all->has_failures = true;
}

void write_back_fail(struct disk *disk, uint64_t dataset, const struct muster_error *cause)
{
    log_event(LOG_WARNING, "%s", cause->message);
    pthread_mutex_lock(&disk->write_back.mutex);
    add_failure(&disk->write_back, dataset, AFTER_ALL_ROWS, cause);
    pthread_mutex_unlock(&disk->write_back.mutex);
}

void write_back_doubt(struct disk *disk, uint64_t dataset, const struct muster_error *cause)
{
    struct write_back *all = &disk->write_back;
    pthread_mutex_lock(&all->mutex);
    for (struct written_file *file = all->files; file; file = file->next) {
        uint64_t position =
            MIN(file->first_unsynced, file->busy ? file->first_syncing : NO_FAILURE);
        if (file->dataset != dataset || !file->holds_rows || file->closing ||
            position == NO_FAILURE)
            continue;
        add_failure(all, dataset, position, cause);
        file->first_unsynced = position;
        file->is_doubted = true;
        add_work(all, file);
    }
    pthread_mutex_unlock(&all->mutex);
}

/* Cuts a dataset's journal file at `position`, if the disk allows it. The page cache may still have
 * rows that the disk lost, so their checksums alone would not stop a restart from counting them. A
 * cut needs no room, unlike a record of the failure. */
static void cut_records(struct disk *disk, uint64_t dataset, uint64_t position)
{
    char name[FILE_NAME_BYTES];
    int file;
    uint64_t size;
    if (disk->open(disk, journal_name((struct file_id){dataset, FILE_DATASET}, name), &file, NULL))
        return;
    if (disk->measure(disk, file, &size, NULL) == 0 && position < size &&
        disk->truncate(disk, file, position, NULL) == 0)
        disk->sync_open(disk, file, NULL);
    disk->close(disk, file, NULL);
}

/* Fails a busy file's dataset from `position` on, and the datasets that have resumed it. */
static void fail_file(struct disk *disk, struct written_file *file, uint64_t position,
                      const struct muster_error *cause)
{
    log_event(LOG_WARNING, "%s", cause->message);
    if (file->is_journalled)
        cut_records(disk, file->dataset, position);
    pthread_mutex_lock(&disk->write_back.mutex);
    struct buffer heirs = file->heirs;
    file->heirs = (struct buffer){0};
    const uint64_t *numbers = (const uint64_t *)heirs.data;
    add_failure(&disk->write_back, file->dataset, position, cause);
    for (size_t i = 0; i < heirs.size / sizeof *numbers; i++)
        add_failure(&disk->write_back, numbers[i], 0, cause);
    pthread_mutex_unlock(&disk->write_back.mutex);
    for (size_t i = 0; file->is_journalled && i < heirs.size / sizeof *numbers; i++)
        cut_records(disk, numbers[i], 0);
    buffer_free(&heirs);
}

/* Does a file's work: syncs it if it has been written to, and closes it if it is to be closed.
 * `work` is the file as it was when it became busy. */
static void sync_and_close(struct disk *disk, struct written_file *file,
                           const struct written_file *work)
{
    struct muster_error cause;
    bool failed =
        work->first_unsynced != NO_FAILURE &&
        ((work->is_doubted && write_back_check(disk, work->dataset, &cause) != NO_FAILURE) ||
         disk->sync_open(disk, work->descriptor, &cause) != 0 ||
         (work->is_new && disk->sync(disk, ".", &cause) != 0));
    if (failed)
        fail_file(disk, file, work->first_unsynced, &cause);
    /* If only the close tells of a loss, the syncs before it have proved nothing. */
    if (work->closing && disk->close(disk, work->descriptor, &cause) != 0 &&
        write_back_check(disk, work->dataset, NULL) == NO_FAILURE)
        fail_file(disk, file, work->first_written, &cause);
}

/* Takes a file's waiting work and marks it busy. Returns the file as it was. Needs the mutex. */
static struct written_file begin_work(struct written_file *file)
{
    struct written_file work = *file;
    file->busy = true;
    file->busy_ticket = file->ticket;
    file->ticket = 0;
    file->first_syncing = file->first_unsynced;
    file->first_unsynced = NO_FAILURE;
    file->is_new = file->is_doubted = false;
    return work;
}

/* Ends a busy file's work, and frees it if it was `closed`. Needs the mutex. */
static void end_work(struct write_back *all, struct written_file *file, bool closed)
{
    file->busy = false;
    pthread_cond_broadcast(&all->work_ended);
    if (file->ticket)
        return;
    DOUBLY_REMOVE(all->files, file);
    buffer_free(&file->heirs);
    if (closed) {
        all->closing_count--;
        free(file);
    }
}

/* Returns one of the dataset's files that has work from `last_ticket` or before, whether under way
 * or waiting, or NULL. Needs the mutex. */
static struct written_file *find_work(const struct write_back *all, uint64_t dataset,
                                      uint64_t last_ticket)
{
    struct written_file *file = all->files;
    while (file && !(is_chosen(file->dataset, dataset) &&
                     (file->busy ? file->busy_ticket : file->ticket) <= last_ticket))
        file = file->next;
    return file;
}

void write_back_sync(struct disk *disk, uint64_t dataset)
{
    struct write_back *all = &disk->write_back;
    pthread_mutex_lock(&all->mutex);
    uint64_t last_ticket = all->last_ticket;
    for (struct written_file *file; (file = find_work(all, dataset, last_ticket));) {
        /* Of two syncs at once, only one would hear of a failure. */
        if (file->busy) {
            pthread_cond_wait(&all->work_ended, &all->mutex);
            continue;
        }
        struct written_file work = begin_work(file);
        pthread_mutex_unlock(&all->mutex);
        sync_and_close(disk, file, &work);
        pthread_mutex_lock(&all->mutex);
        end_work(all, file, work.closing);
    }
    pthread_mutex_unlock(&all->mutex);
}

void write_back_abandon(struct disk *disk, uint64_t dataset)
{
    struct write_back *all = &disk->write_back;
    pthread_mutex_lock(&all->mutex);
    for (struct written_file *file = all->files; file;) {
        /* A journal's dataset may have been loaded again, and added to. */
        bool is_needed =
            dataset != ALL_DATASETS && file->is_journalled && file->first_unsynced < AFTER_ALL_ROWS;
        if (!is_chosen(file->dataset, dataset) || !file->closing || file->busy || is_needed) {
            file = file->next;
            continue;
        }
        begin_work(file);
        pthread_mutex_unlock(&all->mutex);
        disk->close(disk, file->descriptor, NULL);
        pthread_mutex_lock(&all->mutex);
        struct written_file *next = file->next;
        end_work(all, file, true);
        file = next;
    }
    pthread_mutex_unlock(&all->mutex);
}

bool write_back_add_heir(struct disk *disk, uint64_t dataset, uint64_t heir)
{
    bool added = true;
    pthread_mutex_lock(&disk->write_back.mutex);
    for (struct written_file *file = disk->write_back.files; file; file = file->next) {
        if (file->dataset != dataset || !file->holds_rows)
            continue;
        buffer_append(&file->heirs, &heir, sizeof heir);
        added &= !file->heirs.failed;
    }
    pthread_mutex_unlock(&disk->write_back.mutex);
    return added;
}

uint64_t write_back_check(struct disk *disk, uint64_t dataset, struct muster_error *error)
{
    struct write_back *all = &disk->write_back;
    if (!all->has_failures)
        return NO_FAILURE;
    pthread_mutex_lock(&all->mutex);
    const struct write_failure *failure;
    SINGLY_FIND(all->failures, failure, dataset, dataset);
    uint64_t position = failure ? failure->position : NO_FAILURE;
    if (failure)
        error_copy(error, &failure->cause);
    pthread_mutex_unlock(&all->mutex);
    return position;
}

void write_back_forget(struct disk *disk, uint64_t dataset)
{
    struct write_back *all = &disk->write_back;
    pthread_mutex_lock(&all->mutex);
    for (struct write_failure **at = &all->failures; *at;) {
        struct write_failure *failure = *at;
        if (is_chosen(failure->dataset, dataset)) {
            *at = failure->next;
            free(failure);
        } else {
            at = &failure->next;
        }
    }
    all->has_failures = all->failures != NULL;
    pthread_mutex_unlock(&all->mutex);
}
