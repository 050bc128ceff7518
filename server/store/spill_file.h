/* Where the rows of closed datasets go when they leave memory and there is no journal. All share
 * one temporary file, so that any number of them take one descriptor and no mapping. */
#ifndef SERVER_STORE_SPILL_FILE_H
#define SERVER_STORE_SPILL_FILE_H

#include <pthread.h>

#include "server/base/disk.h"

struct spill_file {
    struct disk *disk;
    bool is_failing; /* the last attempt to write to it failed */

    pthread_mutex_t mutex;        /* guards the rest, and the links of the regions */
    struct spilled_rows *regions; /* a list, in order of offset */
    uint64_t used_bytes;          /* by the regions, without the gaps between them */
    int descriptor;               /* open while there is any region */
};

/* A copy of one store's rows, in a region of the spill file. */
struct spilled_rows {
    _Atomic size_t references; /* from its dataset, and from stores that have mapped it */
    struct spill_file *file;
    uint64_t offset;
    uint64_t size;
    size_t chunk_count;
    struct spilled_rows *prev, *next;
    struct task cleanup_task;
};

/* Sets up a spill file, which is made on `disk` when it is first needed. It must last until the
 * disk's cleanup pool has freed the last region. */
void spill_file_init(struct spill_file *file, struct disk *disk);

/* Sets `out` to a new region of `size` bytes, with one reference, opening the file if it has no
 * other. Call it with no lock held. */
int spill_file_reserve(struct spill_file *file, uint64_t size, struct spilled_rows **out,
                       struct muster_error *error);

/* Adds a reference to spilled rows, and returns them. Accepts NULL. */
struct spilled_rows *spilled_rows_reference(struct spilled_rows *spilled);

/* Drops a reference. After the last, the cleanup thread frees the region. Accepts NULL. */
void spilled_rows_unreference(struct spilled_rows *spilled);

#endif
