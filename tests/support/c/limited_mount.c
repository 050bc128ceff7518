/* Stands in for a network or FUSE file system, by LD_PRELOAD. In any directory named "mount", the
 * calls that the file "mount.fails" beside it lists fail: "rename", "replace", "link", "tmpfile",
 * "seek", "sync", "directory-sync", "close", "chmod" and "attribute". A test may change the file
 * anytime. While it lists "stall", a file's sync waits, and creates "stalled" in the working
 * directory. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

enum { STALL_CHECK_US = 10000, MAX_STALL_CHECKS = 12000 };

/* Whether `call` is to fail on the descriptor of the mount or a file in it. If so, sets errno. */
static bool fails(int descriptor, const char *call, int number)
{
    static const char mount[] = "/mount";
    char self[64], path[PATH_MAX + sizeof ".fails"] = "", calls[256] = " ", word[64];
    snprintf(self, sizeof self, "/proc/self/fd/%d", descriptor);
    char *end = readlink(self, path, PATH_MAX) > 0 ? strstr(path, mount) : NULL;
    if (!end || (end[strlen(mount)] && end[strlen(mount)] != '/'))
        return false;
    memcpy(end + strlen(mount), ".fails", sizeof ".fails");
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = file < 0 ? 0 : read(file, calls + 1, sizeof calls - 3);
    syscall(SYS_close, file);
    calls[1 + (size > 0 ? size : 0)] = ' ';
    snprintf(word, sizeof word, " %s ", call);
    errno = number;
    return strstr(calls, word);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved */
EXPORTED int renameat(int from, const char *old_name, int to, const char *new_name)
{
    bool is_taken = faccessat(to, new_name, F_OK, 0) == 0;
    if (fails(to, "rename", ENOSYS) || (is_taken && fails(to, "replace", EEXIST)))
        return -1;
    return (int)syscall(SYS_renameat2, from, old_name, to, new_name, 0);
}

EXPORTED int linkat(int from, const char *old_name, int to, const char *new_name, int flags)
{
    return fails(to, "link", EPERM) ? -1
                                    : (int)syscall(SYS_linkat, from, old_name, to, new_name, flags);
}

EXPORTED int openat(int directory, const char *name, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = is_nameless || (flags & O_CREAT) ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    if (is_nameless && fails(directory, "tmpfile", EOPNOTSUPP))
        return -1;
    return (int)syscall(SYS_openat, directory, name, flags, mode);
}

EXPORTED ssize_t pwrite(int file, const void *bytes, size_t size, off_t offset)
{
    struct stat status;
    if (fstat(file, &status) == 0 && offset != status.st_size && fails(file, "seek", EINVAL))
        return -1;
    return syscall(SYS_pwrite64, file, bytes, size, offset);
}

EXPORTED int fsync(int file)
{
    struct stat status;
    bool is_directory = fstat(file, &status) == 0 && S_ISDIR(status.st_mode);
    for (int i = 0; i < MAX_STALL_CHECKS && !is_directory && fails(file, "stall", 0); i++) {
        mknod("stalled", S_IFREG | S_IRUSR, 0);
        usleep(STALL_CHECK_US);
    }
    return fails(file, is_directory ? "directory-sync" : "sync", EIO)
               ? -1
               : (int)syscall(SYS_fsync, file);
}

EXPORTED int setxattr(const char *path, const char *name, const void *value, size_t size, int flags)
{
    int file = open(path, O_PATH | O_CLOEXEC);
    bool has_failed = fails(file, "attribute", ENOTSUP);
    syscall(SYS_close, file);
    return has_failed ? -1 : (int)syscall(SYS_setxattr, path, name, value, size, flags);
}

EXPORTED int close(int file)
{
    bool has_failed = (fcntl(file, F_GETFL) & O_ACCMODE) && fails(file, "close", EDQUOT);
    int status = (int)syscall(SYS_close, file);
    return has_failed ? -1 : status;
}

EXPORTED int fchmod(int file, mode_t mode)
{
    return fails(file, "chmod", EPERM) ? -1 : (int)syscall(SYS_fchmod, file, mode);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
