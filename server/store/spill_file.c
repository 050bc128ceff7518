#include "server/store/spill_file.h"

#include <stdlib.h>

#include "common/base/limits.h"
#include "common/base/list.h"

/* Regions are whole blocks of a file system, so that discarding one gives all of its space back. */
#define BLOCK_BYTES (4 * KIB)

void spill_file_init(struct spill_file *file, struct disk *disk)
{
    *file = (struct spill_file){disk, .mutex = PTHREAD_MUTEX_INITIALIZER};
}

/* The bytes of the file that a region takes, which are whole blocks and never none. */
static uint64_t taken_bytes(const struct spilled_rows *region)
{
    return (region->size / BLOCK_BYTES + 1) * BLOCK_BYTES;
}

/* Gives a region the first gap in the file that it fits in, or else the end. Needs the mutex. */
static void place_region(struct spill_file *file, struct spilled_rows *region)
{
    uint64_t wanted = taken_bytes(region);
    struct spilled_rows *before = file->regions ? file->regions->prev : NULL;
    if (before && before->offset + taken_bytes(before) - file->used_bytes >= wanted) {
        before = NULL;
        for (struct spilled_rows *at = file->regions; at && at->offset - region->offset < wanted;
             at = at->next) {
            before = at;
            region->offset = at->offset + taken_bytes(at);
        }
    }
    region->offset = before ? before->offset + taken_bytes(before) : 0;
    DOUBLY_INSERT(file->regions, before, region);
    file->used_bytes += wanted;
}

int spill_file_reserve(struct spill_file *file, uint64_t size, struct spilled_rows **out,
                       struct muster_error *error)
{
    struct spilled_rows *region = malloc(sizeof *region);
    if (!region)
        return FAIL_MEMORY(error);
    *region = (struct spilled_rows){.references = 1, .file = file, .size = size};
    pthread_mutex_lock(&file->mutex);
    int status = file->regions ? 0 : file->disk->open(file->disk, NULL, &file->descriptor, error);
    if (status == 0)
        place_region(file, region);
    pthread_mutex_unlock(&file->mutex);
    if (status == 0)
        *out = region;
    else
        free(region);
    return status;
}

/* On the cleanup thread: gives a region's space back, and closes the file after its last. */
static void free_region(struct task *task)
{
    struct spilled_rows *region = CONTAINER_OF(task, struct spilled_rows, cleanup_task);
    struct spill_file *file = region->file;
    int descriptor = file->descriptor;
    file->disk->discard(file->disk, descriptor, region->offset, taken_bytes(region));
    pthread_mutex_lock(&file->mutex);
    DOUBLY_REMOVE(file->regions, region);
    file->used_bytes -= taken_bytes(region);
    bool was_last = !file->regions;
    pthread_mutex_unlock(&file->mutex);
    if (was_last)
        file->disk->close(file->disk, descriptor, NULL);
    free(region);
}

struct spilled_rows *spilled_rows_reference(struct spilled_rows *spilled)
{
    if (spilled)
        spilled->references++;
    return spilled;
}

void spilled_rows_unreference(struct spilled_rows *spilled)
{
    if (!spilled || --spilled->references > 0)
        return;
    spilled->cleanup_task.run = free_region;
    pool_submit(spilled->file->disk->cleanup_pool, &spilled->cleanup_task);
}
