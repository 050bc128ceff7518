/* The files of a data directory, which docs/journal.md explains. Each is known by a number and a
 * kind, so no name that a user chose ever becomes a path. */
#ifndef SERVER_JOURNAL_JOURNAL_H
#define SERVER_JOURNAL_JOURNAL_H

#include <pthread.h>

#include "server/base/disk.h"
#include "server/base/waker.h"
#include "server/journal/file_name.h"

enum sync_mode {
    SYNC_NEVER,
    SYNC_PERIODIC, /* for a flush or a result, and when the owner calls journal_request_sync */
    SYNC_ALWAYS    /* no answer is sent before what it tells of is synced */
};

struct sync_waiter;

struct journal {
    struct disk *disk;
    enum sync_mode mode;
    _Atomic uint64_t last_number;
    _Atomic bool is_stopping; /* so syncs leave `recovered` to the next aggregator */

    pthread_mutex_t mutex;   /* guards the rest, and each file's `unsynced_in` */
    struct buffer unsynced;  /* struct file_id */
    struct buffer recovered; /* the same, of files that the last aggregator may not have synced */
    bool directory_changed;
    uint64_t round;        /* the number of the sync that will cover what is written now */
    uint64_t synced_round; /* the last that has ended */
    struct sync_waiter *waiters;
    struct task sync_task;
    bool sync_task_queued;
};

/* One thread at a time may use a file. */
struct journal_file {
    struct journal *journal; /* NULL if nothing is to be written */
    struct file_id id;
    uint64_t size;
    bool is_open;
    bool was_written; /* `written` has been set before */
    int descriptor;
    uint64_t unsynced_in;         /* the round of syncing that will cover its last write */
    struct written_file *written; /* set while write_back.h has charge of the descriptor */
};

/* Whether there is a journal, and it is ever synced. */
static inline bool journal_syncs(const struct journal *journal)
{
    return journal && journal->mode != SYNC_NEVER;
}

/* Sets up a journal that writes through `disk`. It touches no file. */
void journal_init(struct journal *journal, struct disk *disk, enum sync_mode mode);

/* Frees the journal's memory, and leaves its files. Call once the disk's pools are idle. */
void journal_free(struct journal *journal);

/* Appends a struct file_id for each of the journal's files, in order of number, and has new files
 * numbered after them. Call before any is made. */
int journal_list(struct journal *journal, struct buffer *ids, struct muster_error *error);

/* Takes the next file number, and returns a file that will be made when it is first opened.
 * `journal` may be NULL, and then nothing is ever written. */
struct journal_file journal_new_file(struct journal *journal, enum file_kind kind);

/* Opens the file, unless it is open. */
int journal_open(struct journal_file *file, struct muster_error *error);

/* Acts on a failed sync or close of one of the journal's files. A dataset's file fails its dataset.
 * The other files are read only by a recovery, which checks them, so they cost a warning. */
void journal_note_lost_write(struct journal *journal, struct file_id id,
                             const struct muster_error *cause);

/* Closes the file's descriptor, once this thread holds no lock or, if write_back.h has charge of
 * it, at its next sync. It can be opened again at once. */
void journal_close(struct journal_file *file);

/* Who removes files. */
enum removal_time {
    REMOVE_IN_BACKGROUND, /* the disk's cleanup thread, after those that it was given before */
    REMOVE_AFTER_UNLOCK,  /* this thread, once it holds no lock, and so before it answers anyone */
};

/* Deletes one of the journal's files, on the thread that `when` chooses. */
void journal_remove(struct journal *journal, struct file_id id, enum removal_time when);

/* Closes and removes the file, if there is one. Nothing more is written to it. */
void journal_discard(struct journal_file *file, enum removal_time when);

#endif
