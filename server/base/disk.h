/* One directory, as a table, so that tests can put a failing one in its place.
 * Any thread may call any of these. */
#ifndef SERVER_BASE_DISK_H
#define SERVER_BASE_DISK_H

#include "common/base/buffer.h"
#include "common/base/error.h"
#include "common/compute/pool.h"

/* Mappings begin at a multiple of this, which every page size divides. */
#define DISK_MAP_ALIGNMENT ((uint64_t)1 << 16)

struct disk {
    /* Makes the file if there is none. With no name, it is a temporary one. */
    int (*open)(struct disk *disk, const char *name, int *file, struct muster_error *error);
    void (*close)(struct disk *disk, int file);

    /* Once this succeeds the bytes outlive the process. After a failure any part may be there. */
    int (*write)(struct disk *disk, int file, uint64_t offset, const void *bytes, size_t size,
                 struct muster_error *error);
    int (*measure)(struct disk *disk, int file, uint64_t *size, struct muster_error *error);
    int (*truncate)(struct disk *disk, int file, uint64_t size, struct muster_error *error);

    /* A view that shows later writes, and outlives the file. Only what is written may be read. */
    int (*map)(struct disk *disk, int file, uint64_t offset, size_t size, const uint8_t **out,
               struct muster_error *error);
    void (*unmap)(struct disk *disk, const uint8_t *bytes, size_t size);

    /* Makes a file, or with "." the list of them, outlive a power cut. If it cannot, it ends the
     * process: the kernel may have dropped the pages, and only a recovery can tell which. */
    void (*sync)(struct disk *disk, const char *name);

    void (*remove)(struct disk *disk, const char *name);

    /* Appends the names, each ending in NUL, in bytewise order. */
    int (*list)(struct disk *disk, struct buffer *names, struct muster_error *error);

    /* One thread each, for the calls that can take seconds, so that no ingest thread makes them.
     * They are apart so that a slow removal holds up no answer that is waiting for a sync. */
    struct pool *cleanup_pool; /* removes and unmaps files, in the order in which it is asked */
    struct pool *sync_pool;
};

#endif
