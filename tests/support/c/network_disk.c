/* Stands in for a network file system, by LD_PRELOAD.
 *
 * FLOCK=granted grants every lock, as another host's would be where locks are local, and FLOCK=none
 * fails them all. With BOOT_ID set, the host's boot id is read from that file. With
 * DISKS=none every directory is on a ramfs, as on a host that has no disk. While the file that
 * NO_NEW_FILES names exists, no file can be made, as when a quota of files is used up.
 *
 * While the file that LOSE_WRITE names exists, the next write of the bytes "DOOMED!!" is accepted
 * and lost, and that file is removed. Only the descriptor that made the write is told, and only
 * once. LOSS says how:
 *
 *     sync    the bytes read back as zeros, and a sync fails
 *     close   the same, but only the close fails
 *     cached  the bytes still read back, as from a page cache, and a sync fails
 *     short   the file ends before them, so a mapping gives SIGBUS, and a sync fails
 *     write   the bytes read back as zeros, and only a later push's write fails, as it may on NFS
 *     record  it is the next write to a .dataset file that is lost, and a sync fails */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define MARK "DOOMED!!"

static _Atomic int failed_descriptor = -1;

static bool is_set_to(const char *variable, const char *value)
{
    const char *text = getenv(variable);
    return text && strcmp(text, value) == 0;
}

static bool is_dataset_file(int file)
{
    char link[32];
    char path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".dataset");
}

/* Returns `result`, unless this is the first call to report the descriptor's lost write. */
static int report_loss(int file, long result)
{
    if (file < 0 || !atomic_compare_exchange_strong(&failed_descriptor, &file, -1))
        return (int)result;
    errno = EDQUOT;
    return -1;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved */
EXPORTED ssize_t pwrite(int file, const void *bytes, size_t size, off_t offset)
{
    if (is_set_to("LOSS", "write") && memmem(bytes, size, "LATER!!!", 8) &&
        report_loss(file, 0) != 0)
        return -1;
    ssize_t written = syscall(SYS_pwrite64, file, bytes, size, offset);
    const char *trigger = getenv("LOSE_WRITE");
    const char *mark = memmem(bytes, size, MARK, strlen(MARK));
    bool is_chosen = is_set_to("LOSS", "record") ? is_dataset_file(file) : mark != NULL;
    if (!trigger || !is_chosen || unlink(trigger) != 0)
        return written;
    off_t lost_at = offset + (mark ? mark - (const char *)bytes : 0);
    if (is_set_to("LOSS", "short"))
        syscall(SYS_ftruncate, file, lost_at);
    else if (!is_set_to("LOSS", "cached"))
        syscall(SYS_pwrite64, file, (char[8]){0}, 8, lost_at);
    failed_descriptor = file;
    return written;
}

EXPORTED int fdatasync(int file)
{
    long result = syscall(SYS_fdatasync, file);
    return is_set_to("LOSS", "close") ? (int)result : report_loss(file, result);
}

EXPORTED int close(int file)
{
    int status = report_loss(file, 0);
    /* Not the system call, since ThreadSanitizer must see that the number is free again. */
    int (*next_close)(int);
    *(void **)&next_close = dlsym(RTLD_NEXT, "close");
    return next_close(file) != 0 ? -1 : status;
}

EXPORTED int flock(int file, int operation)
{
    if (is_set_to("FLOCK", "none")) {
        errno = ENOSYS;
        return -1;
    }
    return is_set_to("FLOCK", "granted") ? 0 : (int)syscall(SYS_flock, file, operation);
}

EXPORTED int statfs(const char *path, struct statfs *out)
{
    int status = (int)syscall(SYS_statfs, path, out);
    if (is_set_to("DISKS", "none"))
        out->f_type = RAMFS_MAGIC;
    if (is_set_to("LOSS", "write"))
        out->f_type = NFS_SUPER_MAGIC;
    return status;
}

EXPORTED int open(const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    int mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, int) : 0;
    va_end(arguments);
    const char *boot_id = strstr(path, "/random/boot_id") ? getenv("BOOT_ID") : NULL;
    return (int)syscall(SYS_openat, AT_FDCWD, boot_id ? boot_id : path, flags, mode);
}

EXPORTED int openat(int directory, const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    int mode = flags & O_CREAT ? va_arg(arguments, int) : 0;
    va_end(arguments);
    const char *trigger = getenv("NO_NEW_FILES");
    if (flags & O_CREAT && trigger && access(trigger, F_OK) == 0 &&
        faccessat(directory, path, F_OK, 0) != 0) {
        errno = EDQUOT;
        return -1;
    }
    return (int)syscall(SYS_openat, directory, path, flags, mode);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
