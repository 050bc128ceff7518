#include "common/base/directories.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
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

int directories_make(const char *path, struct muster_error *error)
{
    int status = 0;
    for (size_t end = 0; path[end];) {
        end += 1 + strcspn(path + end + 1, "/");
        char prefix[PATH_MAX];
        snprintf(prefix, sizeof prefix, "%.*s", (int)end, path);
        if (mkdir(prefix, 0700) == 0 && sync_parent(prefix, error) != 0)
            status = MUSTER_E_SYSTEM;
    }
    return status;
}
