/* The files of a data directory, which docs/journal.md explains. Each is known by a number and a
 * kind, so no name that a user chose ever becomes a path. */
#ifndef SERVER_JOURNAL_JOURNAL_H
#define SERVER_JOURNAL_JOURNAL_H

#include <pthread.h>

#include "server/base/disk.h"

enum file_kind { FILE_ROWS, FILE_DATASET, FILE_LABEL, FILE_LAUNCH, FILE_SESSION, FILE_KINDS };

struct file_id {
    uint64_t number; /* from 1 */
    enum file_kind kind;
};

enum sync_mode {
    SYNC_NEVER,
    SYNC_PERIODIC, /* the owner calls journal_sync */
    SYNC_ALWAYS
};

enum { FILE_NAME_BYTES = 32 };

struct journal {
    struct disk *disk;
    enum sync_mode mode;
    _Atomic uint64_t last_number;

    pthread_mutex_t sync_lock; /* held for a whole sync, so that a second caller waits for it */
    pthread_mutex_t lock;      /* guards the rest, and each file's `noted_in` */
    struct buffer unsynced;    /* struct file_id */
    bool list_changed;
    uint64_t round;
};

/* One thread at a time may use a file, but any may call journal_note. */
struct journal_file {
    struct journal *journal; /* NULL if nothing is to be written */
    struct file_id id;
    uint64_t size;
    bool is_open;
    int descriptor;
    uint64_t noted_in; /* the round of syncing that it awaits */
};

void journal_init(struct journal *journal, struct disk *disk, enum sync_mode mode);
void journal_free(struct journal *journal);

/* Appends the ids of the files that are there, by number. Call before any is made. */
int journal_list(struct journal *journal, struct buffer *ids, struct muster_error *error);

const char *journal_name(struct file_id id, char out[static FILE_NAME_BYTES]);

/* A file that will be made when it is first opened. `journal` may be NULL. */
struct journal_file journal_new_file(struct journal *journal, enum file_kind kind);

int journal_open(struct journal_file *file, struct muster_error *error);

/* Gives back its descriptor. It can be opened again. */
void journal_close(struct journal_file *file);

/* Call after a write, so that the next sync covers it. */
void journal_note(struct journal_file *file);

void journal_remove(struct journal *journal, struct file_id id);

/* Removes the file, if there is one. Nothing more is written to it. */
void journal_discard(struct journal_file *file);

/* Returns once all that has been noted would outlive a power cut. */
void journal_sync(struct journal *journal);

#endif
