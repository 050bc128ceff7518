/* A disk in memory that can fail, die with its process, and lose power. For one thread. */
#ifndef TESTS_SUPPORT_C_MEMORY_DISK_H
#define TESTS_SUPPORT_C_MEMORY_DISK_H

#include <sys/types.h>

#include "server/journal/journal.h"
#include "server/runtime/directory.h"

enum { MAX_MEMORY_FILES = 512 };

struct memory_file {
    char name[FILE_NAME_BYTES];
    int contents; /* these two are descriptors */
    int synced;
    ino_t inode; /* of `contents` */
    bool present;
    bool present_at_sync; /* when the list of files was last synced */
};

struct memory_disk {
    struct disk disk;
    /* Asked before each call that can fail. A write that fails still writes half. */
    bool (*fails)(void);
    /* Optional: whether this sync of a descriptor, whose file has grown, fails. The bytes stay, as
     * in a page cache. */
    bool (*loses_writes)(const char *name);
    void (*before_map)(void);  /* optional */
    bool dead;                 /* nothing has any effect */
    bool may_block_under_lock; /* else a slow call under one of the aggregator's locks aborts */
    int in_use;                /* descriptors and mappings */

    struct directory real; /* does what needs no name */
    struct memory_file files[MAX_MEMORY_FILES];
    size_t file_count;
};

void memory_disk_init(struct memory_disk *disk, bool (*fails)(void));
void memory_disk_free(struct memory_disk *disk);

/* Runs the tasks that are queued for the disk's two threads. Returns false if there were none. */
bool memory_disk_run_tasks(struct memory_disk *disk);

/* Undoes all that was not synced. */
void memory_disk_cut_power(struct memory_disk *disk);

/* Flips a bit in every copy of these bytes, in every file. Returns how many copies there were. */
size_t memory_disk_corrupt_bytes(struct memory_disk *disk, const void *bytes, size_t size);

/* Flips a bit at `offset` in the nth file, from 0 in order of name, whose name has this suffix. */
void memory_disk_corrupt_file(struct memory_disk *disk, const char *suffix, size_t nth,
                              size_t offset);

#endif
