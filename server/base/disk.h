/* One directory, as a table, so that tests can put a failing one in its place.
 * Any thread may call any of these. */
#ifndef SERVER_BASE_DISK_H
#define SERVER_BASE_DISK_H

#include <pthread.h>

#include "common/base/buffer.h"
#include "common/base/error.h"
#include "common/compute/pool.h"

/* Mappings begin at a multiple of this, which every page size divides. */
#define DISK_MAP_ALIGNMENT ((uint64_t)1 << 16)

/* The state of server/journal/write_back.h, for one disk. It begins as all zeros. */
struct write_back {
    _Atomic uint64_t last_spill_number; /* numbers the datasets that have no journal file */
    _Atomic size_t closing_count;       /* descriptors that are open only for their last sync */
    _Atomic bool has_failures;

    pthread_mutex_t mutex; /* guards the rest, and is never held over a call to the disk */
    pthread_cond_t work_ended;
    struct written_file *files;
    uint64_t last_ticket;
    struct write_failure *failures;
};

struct disk {
    /* Makes the file if there is none. With no name, it is a temporary one. */
    int (*open)(struct disk *disk, const char *name, int *file, struct muster_error *error);
    /* Fails if a write through this descriptor was lost. It is closed all the same. */
    int (*close)(struct disk *disk, int file, struct muster_error *error);

    /* Once this succeeds the bytes outlive the process, unless a sync or the close then fails.
     * After a failure any part may be there. */
    int (*write)(struct disk *disk, int file, uint64_t offset, const void *bytes, size_t size,
                 struct muster_error *error);
    int (*measure)(struct disk *disk, int file, uint64_t *size, struct muster_error *error);
    int (*truncate)(struct disk *disk, int file, uint64_t size, struct muster_error *error);

    /* Gives back the space of a range that is no longer read, if the file system can. */
    void (*discard)(struct disk *disk, int file, uint64_t offset, uint64_t size);

    /* A view that shows later writes, and outlives the file. Only what is written may be read. */
    int (*map)(struct disk *disk, int file, uint64_t offset, size_t size, const uint8_t **out,
               struct muster_error *error);
    void (*unmap)(struct disk *disk, const uint8_t *bytes, size_t size);

    /* Sets the error for written bytes that a view cannot supply, and returns its code. */
    int (*fail_unreadable)(struct disk *disk, struct muster_error *error);

    /* Makes a file, or with "." the list of them, outlive a power cut. It may miss the loss of a
     * write that another descriptor has made. */
    int (*sync)(struct disk *disk, const char *name, struct muster_error *error);
    /* Makes an open file outlive a power cut. Fails if a write was lost since the descriptor was
     * opened or last synced, and so only once for each loss. */
    int (*sync_open)(struct disk *disk, int file, struct muster_error *error);

    void (*remove)(struct disk *disk, const char *name);

    /* Appends the names, each ending in NUL, in bytewise order. */
    int (*list)(struct disk *disk, struct buffer *names, struct muster_error *error);

    /* One thread each, for the calls that can take seconds, so that no ingest thread makes them.
     * They are apart so that a slow removal holds up no answer that is waiting for a sync. */
    struct pool *cleanup_pool; /* removes and unmaps files, in the order in which it is asked */
    struct pool *sync_pool;    /* syncs files, and writes the spill file */

    /* A write that fails may be the only report that earlier ones were lost, as on NFS. */
    bool writes_report_losses;
    struct write_back write_back;
};

#endif
