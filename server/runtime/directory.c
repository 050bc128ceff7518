#include "server/runtime/directory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/base/directories.h"
#include "server/base/log.h"
#include "server/journal/file_name.h"

#define FORMAT_FILE "format"
#define FORMAT_PREFIX "muster journal "

/* Returns the directory in which `disk`, its table of file operations, is embedded. */
static struct directory *directory_of(struct disk *disk)
{
    return CONTAINER_OF(disk, struct directory, disk);
}

static bool is_full(int cause)
{
    return cause == ENOSPC || cause == EDQUOT;
}

/* Sets `error` from errno after a file operation in the directory has failed, and returns its code.
 * `verb` names the operation in the message, such as "write". */
static int fail_disk_call(struct disk *disk, const char *verb, struct muster_error *error)
{
    const struct directory *directory = directory_of(disk);
    if (is_full(errno))
        return FAIL(error, MUSTER_E_SYSTEM,
                    "the aggregator's disk is full at %s; make room, as `muster rm` does, or give "
                    "it another %s",
                    directory->path, directory->flag);
    return FAIL_ERRNO(error, "the aggregator cannot %s a file in its %s, %s", verb, directory->flag,
                      directory->path);
}

/* Opens a temporary file that has no name, and returns its descriptor, or -1. Not every file system
 * has O_TMPFILE, so it may make a named one and unlink that. */
static int open_unnamed(const struct directory *directory)
{
    int file = open(directory->path, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (file >= 0)
        return file;
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/muster-spill-XXXXXX", directory->path);
    file = mkostemp(path, O_CLOEXEC);
    if (file >= 0)
        unlink(path);
    return file;
}

/* Whether an open file of the directory is this user's or root's. Some mounts show all of a user's
 * files under another owner, so that of a new file counts too. */
static bool is_own_file(struct directory *directory, int file)
{
    struct stat status, new_status;
    if (fstat(file, &status) != 0)
        return false;
    if (status.st_uid == directory->own_user || status.st_uid == 0)
        return true;
    int new_file = open_unnamed(directory);
    if (new_file < 0)
        return false;
    if (fstat(new_file, &new_status) == 0)
        directory->own_user = new_status.st_uid;
    close(new_file);
    return status.st_uid == directory->own_user;
}

/* Whether a file may be another user's, as it is once a journal has changed hands. That holds for
 * none that this aggregator begins, since their names can be foreseen and taken. */
static bool may_have_other_owner(const struct directory *directory, const char *name)
{
    struct file_id id;
    return !directory->is_public &&
           (!journal_parse_name(name, &id) || id.number <= directory->last_number_at_start);
}

/* Opens or creates the named file in the directory, or a temporary one if `name` is NULL. */
static int open_file(struct disk *disk, const char *name, int *file, struct muster_error *error)
{
    struct directory *directory = directory_of(disk);
    if (directory->memory_setting)
        return FAIL(error, MUSTER_E_SYSTEM,
                    "the rows have outgrown the aggregator's memory, and it has no disk to spill "
                    "them to, since $TMPDIR, /var/tmp and /tmp are each in memory (tmpfs) or "
                    "cannot be written; set %s to a directory on a disk, or raise %s",
                    directory->flag, directory->memory_setting);
    ownership_confirm(directory->ownership);
    int flags = O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC;
    *file = name ? openat(directory->descriptor, name, flags, 0600) : open_unnamed(directory);
    if (*file < 0 && name && errno == ELOOP)
        return FAIL(error, MUSTER_E_SYSTEM,
                    "%s/%s is a symbolic link, which a journal may not hold; if it is yours, put "
                    "its target there",
                    directory->path, name);
    if (*file < 0)
        return fail_disk_call(disk, "open", error);
    if (!name || may_have_other_owner(directory, name) || is_own_file(directory, *file))
        return 0;
    close(*file);
    *file = -1;
    return FAIL(error, MUSTER_E_SYSTEM,
                "%s/%s belongs to another user, who could read or forge its rows; give a %s "
                "that other users cannot write to",
                directory->path, name, directory->flag);
}

/* Sets `error` from errno after a sync or a close has failed, and returns its code. */
static int fail_lost_write(struct disk *disk, struct muster_error *error)
{
    const struct directory *directory = directory_of(disk);
    return FAIL(error, MUSTER_E_SYSTEM,
                "the aggregator's disk at %s lost a write that it had accepted (%m); %s, or give "
                "it another %s",
                directory->path, is_full(errno) ? "make room there" : "repair that disk",
                directory->flag);
}

static int fail_unreadable(struct disk *disk, struct muster_error *error)
{
    errno = EIO;
    return fail_lost_write(disk, error);
}

static int close_file(struct disk *disk, int file, struct muster_error *error)
{
    return close(file) != 0 && errno != EINTR ? fail_lost_write(disk, error) : 0;
}

static int write_file(struct disk *disk, int file, uint64_t offset, const void *bytes, size_t size,
                      struct muster_error *error)
{
    for (size_t done = 0; done < size;) {
        if (!ownership_confirm(directory_of(disk)->ownership))
            return fail_disk_call(disk, "write", error);
        ssize_t count =
            pwrite(file, (const uint8_t *)bytes + done, size - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return fail_disk_call(disk, "write", error);
        done += (size_t)MAX(count, 0);
    }
    return 0;
}

static int get_file_size(struct disk *disk, int file, uint64_t *size, struct muster_error *error)
{
    struct stat status;
    if (fstat(file, &status) != 0)
        return fail_disk_call(disk, "measure", error);
    *size = (uint64_t)status.st_size;
    return 0;
}

static int truncate_file(struct disk *disk, int file, uint64_t size, struct muster_error *error)
{
    ownership_confirm(directory_of(disk)->ownership);
    return ftruncate(file, (off_t)size) != 0 ? fail_disk_call(disk, "shorten", error) : 0;
}

static void discard_range(struct disk *disk, int file, uint64_t offset, uint64_t size)
{
    (void)disk;
    fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size);
}

/* Maps part of a file into memory, read-only. */
static int map_file(struct disk *disk, int file, uint64_t offset, size_t size, const uint8_t **out,
                    struct muster_error *error)
{
    void *bytes = mmap(NULL, size, PROT_READ, MAP_SHARED, file, (off_t)offset);
    if (bytes == MAP_FAILED)
        return fail_disk_call(disk, "map", error);
    *out = bytes;
    return 0;
}

static void unmap_file(struct disk *disk, const uint8_t *bytes, size_t size)
{
    (void)disk;
    munmap((void *)bytes, size);
}

static int sync_open_file(struct disk *disk, int file, struct muster_error *error)
{
    if (fdatasync(file) == 0)
        return 0;
    int status = fail_lost_write(disk, error);
    /* The cache keeps pages that the disk lost, and they would pass their checksums. */
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    return status;
}

/* Flushes the named file to the disk, unless it has been removed. */
static int sync_file(struct disk *disk, const char *name, struct muster_error *error)
{
    const struct directory *directory = directory_of(disk);
    int file = openat(directory->descriptor, name, O_RDONLY | O_CLOEXEC);
    if (file < 0 && errno == ENOENT) /* it has been removed since */
        return 0;
    if (file < 0) /* with no descriptor to spare, the whole file system will do */
        return syncfs(directory->descriptor) != 0 ? fail_lost_write(disk, error) : 0;
    int status = sync_open_file(disk, file, error);
    close(file);
    return status;
}

/* Removes a file of the data directory if it is there. A failure is only logged. */
static void remove_file(struct disk *disk, const char *name)
{
    const struct directory *directory = directory_of(disk);
    ownership_confirm(directory->ownership);
    if (unlinkat(directory->descriptor, name, 0) != 0 && errno != ENOENT)
        log_event(LOG_WARNING, "cannot remove %s/%s: %m", directory->path, name);
}

/* Appends the sorted names of the directory's entries, each ending in NUL. */
static int list_files(struct disk *disk, struct buffer *names, struct muster_error *error)
{
    struct dirent **entries;
    int count = scandirat(directory_of(disk)->descriptor, ".", &entries, NULL, alphasort);
    if (count < 0)
        return fail_disk_call(disk, "list", error);
    for (int i = 0; i < count; i++) {
        buffer_append(names, entries[i]->d_name, strlen(entries[i]->d_name) + 1);
        free(entries[i]);
    }
    free((void *)entries);
    return names->failed ? FAIL_MEMORY(error) : 0;
}

/* The magic number of the path's file system, or 0 if that cannot be had. */
static unsigned file_system_of(const char *path)
{
    struct statfs status;
    return statfs(path, &status) == 0 ? (unsigned)status.f_type : 0;
}

/* Fills in the directory's path and table of file operations, and opens nothing. `flag` is the
 * command-line flag that gave the path, for errors. Fails if the path is empty or too long. */
static int directory_init(struct directory *directory, const char *path, const char *flag,
                          struct muster_error *error)
{
    *directory = (struct directory){
        .disk = {open_file, close_file, write_file, get_file_size, truncate_file, discard_range,
                 map_file, unmap_file, fail_unreadable, sync_file, sync_open_file, remove_file,
                 list_files},
        .flag = flag,
        .descriptor = -1,
        .lock = -1,
        .own_user = geteuid(),
    };
    directory->disk.writes_report_losses = file_system_of(path) == NFS_SUPER_MAGIC;
    if (!*path || snprintf(directory->path, PATH_MAX, "%s", path) >= PATH_MAX)
        return FAIL(error, MUSTER_E_INVALID, "%s needs a path of 1 to %d bytes", flag,
                    PATH_MAX - 1);
    return 0;
}

bool directory_is_memory(const char *path)
{
    unsigned type = file_system_of(path);
    return type == TMPFS_MAGIC || type == RAMFS_MAGIC;
}

/* Warns if a directory that the user has named is in memory. */
static void warn_if_memory(const struct directory *directory)
{
    if (directory_is_memory(directory->path))
        log_event(
            LOG_WARNING,
            "%s %s is in memory, so its rows take memory beyond --memory, and go with a reboot",
            directory->flag, directory->path);
}

int directory_for_spill(struct directory *directory, const char *path, struct muster_error *error)
{
    TRY(directory_init(directory, path, "--spill-dir", error));
    warn_if_memory(directory);
    return 0;
}

int directory_for_default_spill(struct directory *directory, bool embedded,
                                struct muster_error *error)
{
    const char *paths[] = {getenv("TMPDIR"), "/var/tmp", "/tmp"};
    const char *flag = embedded ? "TMPDIR" : "--spill-dir";
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (paths[i] && access(paths[i], W_OK | X_OK) == 0 && !directory_is_memory(paths[i]))
            return directory_init(directory, paths[i], flag, error);
    TRY(directory_init(directory, "/var/tmp", flag, error));
    directory->memory_setting = embedded ? "MUSTER_MEMORY" : "--memory";
    return 0;
}

/* Writes and syncs the current format's number in the directory's format file. */
static int write_format(struct directory *directory, struct muster_error *error)
{
    char text[64];
    snprintf(text, sizeof text, FORMAT_PREFIX "%d\n", JOURNAL_FORMAT);
    /* Not by write_file, since an older journal must open even with no room for an owner's file. */
    if (pwrite(directory->lock, text, strlen(text), 0) < 0)
        return fail_disk_call(&directory->disk, "write", error);
    return sync_open_file(&directory->disk, directory->lock, error);
}

/* Fails unless this release can read the journal format that the data directory is marked with. A
 * new or older directory is marked with the current format, since an older release would misread
 * what is about to be written. */
static int check_format(struct directory *directory, struct muster_error *error)
{
    char text[64] = "";
    ssize_t size = pread(directory->lock, text, sizeof text - 1, 0);
    if (size < 0)
        return fail_disk_call(&directory->disk, "read", error);
    if (size == 0)
        return write_format(directory, error);
    size_t prefix = strlen(FORMAT_PREFIX);
    long format = strncmp(text, FORMAT_PREFIX, prefix) == 0 ? strtol(text + prefix, NULL, 10) : 0;
    if (format < 1)
        return FAIL(error, MUSTER_E_UNSUPPORTED,
                    "%s/" FORMAT_FILE " is not Muster's; give --data-dir a directory of its own",
                    directory->path);
    if (format > JOURNAL_FORMAT)
        return FAIL(error, MUSTER_E_UNSUPPORTED,
                    "%s is of format %ld, which is newer than the %d that Muster " MUSTER_VERSION
                    " reads; upgrade Muster",
                    directory->path, format, JOURNAL_FORMAT);
    return format < JOURNAL_FORMAT ? write_format(directory, error) : 0;
}

/* Notes the highest number of the journal's files. Those that it begins later have higher ones. */
static int note_last_number(struct directory *directory, struct muster_error *error)
{
    struct buffer names = {0};
    int status = list_files(&directory->disk, &names, error);
    for (size_t at = 0; status == 0 && at < names.size; at += strlen((char *)names.data + at) + 1) {
        struct file_id id;
        if (journal_parse_name((char *)names.data + at, &id))
            directory->last_number_at_start = MAX(directory->last_number_at_start, id.number);
    }
    buffer_free(&names);
    return status;
}

int directory_for_journal(struct directory *directory, const char *path, int64_t lease_ms,
                          struct muster_error *error)
{
    struct muster_error unsynced;
    if (*path && directories_make(path, &unsynced) != 0)
        log_event(LOG_WARNING, "%s", unsynced.message);
    TRY(directory_init(directory, path, "--data-dir", error));
    directory->descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    if (directory->descriptor < 0 || fstat(directory->descriptor, &status) != 0)
        return FAIL_ERRNO(error, "cannot use %s as --data-dir", path);
    directory->is_public = status.st_mode & S_ISVTX && status.st_mode & S_IWOTH;
    if (access(path, W_OK) != 0 && errno == EROFS)
        return FAIL(
            error, MUSTER_E_SYSTEM,
            "cannot use %s as --data-dir, since it is read-only here; under systemd, name it "
            "in ReadWritePaths= with `systemctl edit muster`",
            path);
    TRY(open_file(&directory->disk, FORMAT_FILE, &directory->lock, error));
    TRY(ownership_take(directory->descriptor, directory->path, directory->lock, lease_ms,
                       &directory->ownership, error));
    TRY(note_last_number(directory, error));
    warn_if_memory(directory);
    return check_format(directory, error);
}

void directory_close(struct directory *directory)
{
    ownership_release(directory->ownership);
    if (directory->flag && directory->lock >= 0)
        close(directory->lock);
    if (directory->flag && directory->descriptor >= 0)
        close(directory->descriptor);
}
