#include "server/journal/journal.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const suffixes[FILE_KINDS] = {
    [FILE_ROWS] = "rows",     [FILE_DATASET] = "dataset", [FILE_LABEL] = "label",
    [FILE_LAUNCH] = "launch", [FILE_SESSION] = "session",
};

void journal_init(struct journal *journal, struct disk *disk, enum sync_mode mode)
{
    *journal = (struct journal){.disk = disk, .mode = mode, .list_changed = true, .round = 1};
    pthread_mutex_init(&journal->sync_lock, NULL);
    pthread_mutex_init(&journal->lock, NULL);
}

void journal_free(struct journal *journal)
{
    buffer_free(&journal->unsynced);
    pthread_mutex_destroy(&journal->lock);
    pthread_mutex_destroy(&journal->sync_lock);
}

const char *journal_name(struct file_id id, char out[static FILE_NAME_BYTES])
{
    snprintf(out, FILE_NAME_BYTES, "%012" PRIu64 ".%s", id.number, suffixes[id.kind]);
    return out;
}

static bool parse_name(const char *name, struct file_id *id)
{
    char proper[FILE_NAME_BYTES];
    id->number = strtoull(name, NULL, 10);
    for (id->kind = 0; id->kind < FILE_KINDS; id->kind++)
        if (strcmp(name, journal_name(*id, proper)) == 0)
            return true;
    return false;
}

int journal_list(struct journal *journal, struct buffer *ids, struct muster_error *error)
{
    struct buffer names = {0};
    int status = journal->disk->list(journal->disk, &names, error);
    for (size_t at = 0; status == 0 && at < names.size; at += strlen((char *)names.data + at) + 1) {
        struct file_id id;
        if (!parse_name((char *)names.data + at, &id))
            continue;
        buffer_append(ids, &id, sizeof id);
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

void journal_close(struct journal_file *file)
{
    if (file->is_open)
        file->journal->disk->close(file->journal->disk, file->descriptor);
    file->is_open = false;
}

static void sync_file(struct journal *journal, struct file_id id)
{
    char name[FILE_NAME_BYTES];
    journal->disk->sync(journal->disk, journal_name(id, name));
}

void journal_note(struct journal_file *file)
{
    struct journal *journal = file->journal;
    if (!journal || journal->mode == SYNC_NEVER)
        return;
    pthread_mutex_lock(&journal->lock);
    journal->list_changed |= !file->noted_in;
    if (file->noted_in != journal->round)
        buffer_append(&journal->unsynced, &file->id, sizeof file->id);
    bool noted = !journal->unsynced.failed;
    if (noted)
        file->noted_in = journal->round;
    pthread_mutex_unlock(&journal->lock);
    if (!noted)
        sync_file(journal, file->id);
}

void journal_remove(struct journal *journal, struct file_id id)
{
    char name[FILE_NAME_BYTES];
    journal->disk->remove(journal->disk, journal_name(id, name));
    pthread_mutex_lock(&journal->lock);
    journal->list_changed = true;
    pthread_mutex_unlock(&journal->lock);
}

void journal_discard(struct journal_file *file)
{
    if (!file->journal)
        return;
    journal_close(file);
    journal_remove(file->journal, file->id);
    file->journal = NULL;
}

void journal_sync(struct journal *journal)
{
    pthread_mutex_lock(&journal->sync_lock);
    pthread_mutex_lock(&journal->lock);
    struct buffer unsynced = journal->unsynced;
    bool list_changed = journal->list_changed;
    journal->unsynced = (struct buffer){0};
    journal->list_changed = false;
    journal->round++;
    pthread_mutex_unlock(&journal->lock);

    for (size_t i = 0; i < unsynced.size / sizeof(struct file_id); i++)
        sync_file(journal, ((const struct file_id *)unsynced.data)[i]);
    if (list_changed)
        journal->disk->sync(journal->disk, ".");
    pthread_mutex_unlock(&journal->sync_lock);
    buffer_free(&unsynced);
}
