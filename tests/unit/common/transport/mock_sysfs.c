#include "tests/unit/common/transport/mock_sysfs.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "tests/support/c/expect.h"

static char root[] = "/tmp/muster-sysfs-XXXXXX";
static char sysfs[sizeof root + sizeof "/sys"];

const char *mock_sysfs_create(void)
{
    TRUE(mkdtemp(root));
    snprintf(sysfs, sizeof sysfs, "%s/sys", root);
    EQUAL(mkdir(sysfs, 0700), 0);
    return sysfs;
}

/* nftw's callback: deletes one file or empty directory. */
static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

void mock_sysfs_remove(void)
{
    EQUAL(nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
}

const char *mock_sysfs_path(const char *directory, const char *name)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/%s", sysfs, directory, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    return path;
}

void mock_sysfs_write(const char *directory, const char *name, const char *text)
{
    FILE *file = fopen(mock_sysfs_path(directory, name), "we");
    TRUE(file && fprintf(file, "%s\n", text) > 0 && fclose(file) == 0);
}
