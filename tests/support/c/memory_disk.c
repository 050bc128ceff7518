#include "tests/support/c/memory_disk.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/base/lock.h"

static struct memory_disk *memory_of(struct disk *disk)
{
    return CONTAINER_OF(disk, struct memory_disk, disk);
}

static void require_no_lock(struct disk *disk, const char *call)
{
    if (!thread_holds_any_lock() || memory_of(disk)->may_block_under_lock)
        return;
    fprintf(stderr, "the disk was asked to %s a file under a lock\n", call);
    abort();
}

static struct disk *real(struct disk *disk)
{
    return &memory_of(disk)->real.disk;
}

static int chance(struct disk *disk, struct muster_error *error)
{
    struct memory_disk *memory = memory_of(disk);
    if (memory->dead || (memory->fails && memory->fails()))
        return FAIL(error, MUSTER_E_SYSTEM, "the disk has failed");
    return 0;
}

static int copy_of(int original)
{
    int copy = memfd_create("disk", MFD_CLOEXEC);
    if (copy < 0)
        abort();
    for (off_t at = 0; original >= 0 && sendfile(copy, original, &at, INT32_MAX / 2) > 0;)
        continue;
    return copy;
}

static ino_t inode_of(int descriptor)
{
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        abort();
    return status.st_ino;
}

static struct memory_file *find(struct memory_disk *memory, const char *name)
{
    for (size_t i = 0; i < memory->file_count; i++)
        if (memory->files[i].present && strcmp(memory->files[i].name, name) == 0)
            return &memory->files[i];
    return NULL;
}

static int open_file(struct disk *disk, const char *name, int *out, struct muster_error *error)
{
    struct memory_disk *memory = memory_of(disk);
    TRY(chance(disk, error));
    struct memory_file *file = name ? find(memory, name) : NULL;
    if (name && !file) {
        if (memory->file_count == MAX_MEMORY_FILES)
            return FAIL(error, MUSTER_E_SYSTEM, "the disk has too many files");
        file = &memory->files[memory->file_count++];
        *file = (struct memory_file){.contents = copy_of(-1), .synced = -1, .present = true};
        file->inode = inode_of(file->contents);
        snprintf(file->name, sizeof file->name, "%s", name);
    }
    *out = file ? dup(file->contents) : copy_of(-1);
    memory->in_use++;
    return 0;
}

static int close_file(struct disk *disk, int file, struct muster_error *error)
{
    (void)error;
    memory_of(disk)->in_use--;
    if (close(file) != 0)
        abort();
    return 0;
}

static int write_file(struct disk *disk, int file, uint64_t offset, const void *bytes, size_t size,
                      struct muster_error *error)
{
    bool was_dead = memory_of(disk)->dead;
    int status = chance(disk, error);
    if (!was_dead)
        TRY(real(disk)->write(real(disk), file, offset, bytes, status ? size / 2 : size, error));
    return status;
}

static int measure_file(struct disk *disk, int file, uint64_t *size, struct muster_error *error)
{
    TRY(chance(disk, error));
    return real(disk)->measure(real(disk), file, size, error);
}

static int truncate_file(struct disk *disk, int file, uint64_t size, struct muster_error *error)
{
    require_no_lock(disk, "truncate");
    TRY(chance(disk, error));
    return real(disk)->truncate(real(disk), file, size, error);
}

static void discard_range(struct disk *disk, int file, uint64_t offset, uint64_t size)
{
    require_no_lock(disk, "discard");
    real(disk)->discard(real(disk), file, offset, size);
}

static int map_file(struct disk *disk, int file, uint64_t offset, size_t size, const uint8_t **out,
                    struct muster_error *error)
{
    require_no_lock(disk, "map");
    if (memory_of(disk)->before_map)
        memory_of(disk)->before_map();
    TRY(chance(disk, error));
    TRY(real(disk)->map(real(disk), file, offset, size, out, error));
    memory_of(disk)->in_use++;
    return 0;
}

static void unmap_file(struct disk *disk, const uint8_t *bytes, size_t size)
{
    require_no_lock(disk, "unmap");
    memory_of(disk)->in_use--;
    real(disk)->unmap(real(disk), bytes, size);
}

static void replace(int *descriptor, int with)
{
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = with;
}

static int fail_unreadable(struct disk *disk, struct muster_error *error)
{
    return real(disk)->fail_unreadable(real(disk), error);
}

/* The named file that a descriptor is of, or NULL. */
static struct memory_file *find_open(struct memory_disk *memory, int descriptor)
{
    ino_t inode = inode_of(descriptor);
    for (size_t i = 0; i < memory->file_count; i++)
        if (memory->files[i].inode == inode)
            return &memory->files[i];
    return NULL;
}

static bool has_grown(const struct memory_file *file)
{
    return lseek(file->contents, 0, SEEK_END) > MAX(lseek(file->synced, 0, SEEK_END), 0);
}

static int sync_open_file(struct disk *disk, int descriptor, struct muster_error *error)
{
    require_no_lock(disk, "sync");
    struct memory_disk *memory = memory_of(disk);
    struct memory_file *file = find_open(memory, descriptor);
    if (memory->dead || !file)
        return 0;
    if (memory->loses_writes && has_grown(file) && memory->loses_writes(file->name))
        return fail_unreadable(disk, error);
    replace(&file->synced, copy_of(file->contents));
    return 0;
}

static int sync_file(struct disk *disk, const char *name, struct muster_error *error)
{
    (void)error;
    require_no_lock(disk, "sync");
    struct memory_disk *memory = memory_of(disk);
    if (memory->dead)
        return 0;
    struct memory_file *file = find(memory, name);
    if (file)
        replace(&file->synced, copy_of(file->contents));
    for (size_t i = 0; strcmp(name, ".") == 0 && i < memory->file_count; i++)
        memory->files[i].present_at_sync = memory->files[i].present;
    return 0;
}

static void remove_file(struct disk *disk, const char *name)
{
    require_no_lock(disk, "remove");
    struct memory_file *file = find(memory_of(disk), name);
    if (file && !memory_of(disk)->dead)
        file->present = false;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct memory_file *)a)->name, ((const struct memory_file *)b)->name);
}

static int list_files(struct disk *disk, struct buffer *names, struct muster_error *error)
{
    struct memory_disk *memory = memory_of(disk);
    TRY(chance(disk, error));
    qsort(memory->files, memory->file_count, sizeof memory->files[0], by_name);
    for (size_t i = 0; i < memory->file_count; i++)
        if (memory->files[i].present)
            buffer_append(names, memory->files[i].name, strlen(memory->files[i].name) + 1);
    return names->failed ? FAIL_MEMORY(error) : 0;
}

void memory_disk_init(struct memory_disk *disk, bool (*fails)(void))
{
    *disk =
        (struct memory_disk){{open_file, close_file, write_file, measure_file, truncate_file,
                              discard_range, map_file, unmap_file, fail_unreadable, sync_file,
                              sync_open_file, remove_file, list_files, pool_new(0), pool_new(0)},
                             fails};
    directory_for_spill(&disk->real, "memory", NULL);
}

bool memory_disk_run_tasks(struct memory_disk *disk)
{
    bool ran = false;
    while (pool_run_one(disk->disk.cleanup_pool) || pool_run_one(disk->disk.sync_pool))
        ran = true;
    return ran;
}

void memory_disk_free(struct memory_disk *disk)
{
    pool_free(disk->disk.cleanup_pool);
    pool_free(disk->disk.sync_pool);
    for (size_t i = 0; i < disk->file_count; i++) {
        replace(&disk->files[i].contents, -1);
        replace(&disk->files[i].synced, -1);
    }
}

void memory_disk_cut_power(struct memory_disk *disk)
{
    for (size_t i = 0; i < disk->file_count; i++) {
        struct memory_file *file = &disk->files[i];
        file->present = file->present_at_sync;
        replace(&file->contents, copy_of(file->synced));
        file->inode = inode_of(file->contents);
    }
}

static void flip_bit(int file, off_t offset)
{
    uint8_t byte;
    if (pread(file, &byte, 1, offset) != 1 || pwrite(file, &(uint8_t){byte ^ 1}, 1, offset) != 1)
        abort();
}

size_t memory_disk_corrupt_bytes(struct memory_disk *disk, const void *bytes, size_t size)
{
    size_t copies = 0;
    for (size_t i = 0; i < disk->file_count; i++) {
        int file = disk->files[i].contents;
        size_t length = (size_t)lseek(file, 0, SEEK_END);
        if (!disk->files[i].present || length == 0)
            continue;
        uint8_t *contents = mmap(NULL, length, PROT_READ, MAP_SHARED, file, 0);
        if (contents == MAP_FAILED)
            abort();
        for (const uint8_t *copy; (copy = memmem(contents, length, bytes, size)); copies++)
            flip_bit(file, copy - contents);
        munmap(contents, length);
    }
    return copies;
}

void memory_disk_corrupt_file(struct memory_disk *disk, const char *suffix, size_t nth,
                              size_t offset)
{
    qsort(disk->files, disk->file_count, sizeof disk->files[0], by_name);
    for (size_t i = 0; i < disk->file_count; i++) {
        const struct memory_file *file = &disk->files[i];
        const char *dot = strrchr(file->name, '.');
        if (file->present && dot && strcmp(dot, suffix) == 0 && nth-- == 0) {
            flip_bit(file->contents, (off_t)offset);
            return;
        }
    }
    abort();
}
