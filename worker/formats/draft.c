#include "worker/formats/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/standard_descriptors.h"

enum { MAX_LINKS = 40 };

/* Sets errno to `number`, and returns -1. */
static int fail_with_errno(int number)
{
    errno = number;
    return -1;
}

/* Follows the path `given` through any symbolic links, opens the directory at the end as
 * draft->parent, and sets draft->name to the file's name in it. Returns 0, or -1 with errno set. */
static int resolve_symlinks(struct draft *draft, const char *given)
{
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s", given) >= (int)sizeof path)
        return fail_with_errno(ENAMETOOLONG);
    for (int links = 0; links < MAX_LINKS; links++) {
        char copy[PATH_MAX];
        const char *name = basename(memcpy(copy, path, sizeof copy));
        if (snprintf(draft->name, sizeof draft->name, "%s", name) > NAME_MAX)
            return fail_with_errno(ENAMETOOLONG);
        int from = draft->parent;
        int parent =
            openat(links ? from : AT_FDCWD, dirname(path), O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (parent < 0)
            return -1;
        if (links)
            close(from);
        draft->parent = parent;
        ssize_t size = readlinkat(parent, draft->name, path, sizeof path - 1);
        if (size < 0)
            return 0;
        path[size] = '\0';
    }
    return fail_with_errno(ELOOP);
}

int draft_locate(struct draft *draft, const char *path)
{
    standard_descriptors_reserve();
    uint64_t random;
    if (getrandom(&random, sizeof random, 0) != sizeof random)
        return -1;
    snprintf(draft->hidden_name, sizeof draft->hidden_name, ".muster-%016" PRIx64, random);
    return resolve_symlinks(draft, path);
}

int draft_create_file(struct draft *draft)
{
    int flags = O_WRONLY | O_CLOEXEC;
    int file = -1;
    if (access("/proc/self/fd", F_OK) == 0) /* which it takes to name the file later */
        file = openat(draft->parent, ".", flags | O_TMPFILE, 0666);
    if (file < 0) {
        file = openat(draft->parent, draft->hidden_name, flags | O_CREAT | O_EXCL, 0666);
        draft->has_hidden_name = file >= 0;
    }
    if (file >= 0)
        draft_copy_permissions(draft, file, 0777);
    return file;
}

void draft_copy_permissions(const struct draft *draft, int descriptor, mode_t mask)
{
    struct stat old;
    if (fstatat(draft->parent, draft->name, &old, 0) == 0)
        fchmod(descriptor, old.st_mode & mask);
}

int draft_publish_file(struct draft *draft, int descriptor)
{
    char self[64];
    snprintf(self, sizeof self, "/proc/self/fd/%d", descriptor);
    if (!draft->has_hidden_name &&
        linkat(AT_FDCWD, self, draft->parent, draft->hidden_name, AT_SYMLINK_FOLLOW) != 0)
        return -1;
    int status = renameat(draft->parent, draft->hidden_name, draft->parent, draft->name);
    draft->has_hidden_name = status != 0;
    return status;
}

void draft_remove_file(struct draft *draft)
{
    if (draft->has_hidden_name)
        unlinkat(draft->parent, draft->hidden_name, 0);
    draft->has_hidden_name = false;
}
