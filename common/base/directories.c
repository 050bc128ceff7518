#include "common/base/directories.h"

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Makes the name of the directory at `path` durable, by syncing the directory that holds it. */
static int sync_parent(const char *path, struct muster_error *error)
{
    char parent_path[PATH_MAX + sizeof "/.."];
    snprintf(parent_path, sizeof parent_path, "%s/..", path);
    int parent = open(parent_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int status = 0;
    if (parent < 0 || fsync(parent) != 0)
        status = FAIL_ERRNO(error, "cannot sync the directory that holds %s", path);
    if (parent >= 0)
        close(parent);
    return status;
}

/* Does as directories_make, with that mode. Sets `*failure` to the errno of the first directory
 * that is missing and cannot be made, if there is one. */
static int make_with_mode(const char *path, mode_t mode, int *failure, struct muster_error *error)
{
    int status = 0;
    for (size_t end = 0; path[end];) {
        end += 1 + strcspn(path + end + 1, "/");
        char prefix[PATH_MAX];
        snprintf(prefix, sizeof prefix, "%.*s", (int)end, path);
        if (mkdir(prefix, mode) != 0)
            *failure = *failure || errno == EEXIST ? *failure : errno;
        else if (sync_parent(prefix, error) != 0)
            status = MUSTER_E_SYSTEM;
    }
    return status;
}

int directories_make(const char *path, struct muster_error *error)
{
    return make_with_mode(path, 0700, &(int){0}, error);
}

int directories_open(const char *path, int *descriptor, struct muster_error *error)
{
    int flags = O_PATH | O_DIRECTORY | O_CLOEXEC;
    *descriptor = open(path, flags);
    if (*descriptor < 0 && errno == ENOENT) {
        int failure = 0;
        make_with_mode(path, 0777, &failure, NULL); /* not every mount can sync a directory */
        *descriptor = open(path, flags);
        errno = failure ? failure : errno;
    }
    return *descriptor >= 0 ? 0 : FAIL_ERRNO(error, "cannot make or open its directory");
}

bool directories_find_home(char out[static PATH_MAX])
{
    const char *home = getenv("HOME");
    char space[4 * PATH_MAX];
    struct passwd entry, *found = NULL;
    if ((!home || !*home) && getpwuid_r(geteuid(), &entry, space, sizeof space, &found) == 0)
        home = found ? found->pw_dir : NULL;
    return home && *home && snprintf(out, PATH_MAX, "%s", home) < PATH_MAX;
}
