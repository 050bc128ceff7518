/* A directory of parts is replaced whole, so no reader finds parts of two exports side by side. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "worker/cli/export/destination.h"
#include "worker/formats/registry.h"

/* Whether a file's name is one that an export gives a part, such as part-00003.csv. */
static bool is_part_name(const char *name)
{
    static const char prefix[] = "part-";
    enum { DIGITS = 5 };
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return false;
    name += strlen(prefix);
    return strspn(name, "0123456789") == DIGITS && name[DIGITS] == '.' &&
           file_format_find(name + DIGITS + 1);
}

/* Opens a directory for listing, without following a symbolic link. Returns NULL on failure. */
static DIR *open_directory(int parent, const char *name)
{
    int descriptor = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *directory = descriptor < 0 ? NULL : fdopendir(descriptor);
    if (!directory && descriptor >= 0)
        close(descriptor);
    return directory;
}

/* The directory's next entry other than "." and "..", or NULL at the end. */
static const char *next_entry_name(DIR *directory)
{
    const struct dirent *entry;
    do
        entry = readdir(directory);
    while (entry && (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0));
    return entry ? entry->d_name : NULL;
}

/* Whether the directory `name` in `parent` is a mount point or the working directory. An export
 * cannot replace either: a mount point cannot be renamed, and the shell would lose its working
 * directory. */
static bool is_mount_or_working_directory(int parent, const char *name)
{
    struct stat own, parent_status, working;
    if (fstatat(parent, name, &own, 0) != 0 || fstat(parent, &parent_status) != 0)
        return false;
    return own.st_dev != parent_status.st_dev || name[strspn(name, "./")] == '\0' ||
           (stat(".", &working) == 0 && own.st_dev == working.st_dev &&
            own.st_ino == working.st_ino);
}

int parts_check_replaceable(int parent, const char *name, const char *shown,
                            struct muster_error *error)
{
    if (is_mount_or_working_directory(parent, name))
        return FAIL(error, MUSTER_E_INVALID,
                    "parts need a directory of their own, which each export replaces; name a new "
                    "one inside %s",
                    shown);
    DIR *directory = open_directory(parent, name);
    if (!directory)
        return errno == ENOENT ? 0 : FAIL_ERRNO(error, "cannot look into %s", shown);
    const char *other;
    do
        other = next_entry_name(directory);
    while (other && is_part_name(other));
    if (other)
        error_set(error, MUSTER_E_INVALID,
                  "%s holds \"%s\", which is no part of an export; name a directory that is new, "
                  "empty, or an earlier export",
                  shown, other);
    closedir(directory);
    return other ? MUSTER_E_INVALID : 0;
}

void parts_read_permissions(int parent, const char *name, struct permissions *permissions)
{
    DIR *directory = open_directory(parent, name);
    if (!directory)
        return;
    for (const char *entry; (entry = next_entry_name(directory));)
        permissions_narrow_to(permissions, dirfd(directory), entry);
    closedir(directory);
}

void parts_remove(int parent, const char *name)
{
    DIR *directory = open_directory(parent, name);
    if (!directory)
        return;
    for (const char *entry; (entry = next_entry_name(directory));)
        if (is_part_name(entry))
            unlinkat(dirfd(directory), entry, 0);
    closedir(directory);
    unlinkat(parent, name, AT_REMOVEDIR);
}

/* Moves the old directory `name` aside, renames `draft` into its place, and removes the old one, or
 * after a failure tries to put it back. This is for NFS and Lustre, which cannot exchange two
 * names. The name is absent for a moment. */
static int replace_by_two_renames(int parent, const char *draft, const char *name,
                                  const char *shown, struct muster_error *error)
{
    char aside[NAME_MAX + 1];
    snprintf(aside, sizeof aside, "%s.old", draft);
    if (renameat(parent, name, parent, aside) != 0)
        return FAIL_ERRNO(error, "cannot replace %s", shown);
    if (renameat(parent, draft, parent, name) == 0) {
        parts_remove(parent, aside);
        return 0;
    }
    error_set_errno(error, "cannot replace %s", shown);
    if (renameat(parent, aside, parent, name) != 0)
        error_prefix(error, "the earlier export is now in %s; ", aside);
    return MUSTER_E_SYSTEM;
}

int parts_replace(int parent, const char *draft, const char *name, const char *shown,
                  struct muster_error *error)
{
    if (renameat(parent, draft, parent, name) == 0)
        return 0;
    TRY(parts_check_replaceable(parent, name, shown,
                                error)); /* again, since the export may have been long */
    if (renameat2(parent, draft, parent, name, RENAME_EXCHANGE) != 0)
        return replace_by_two_renames(parent, draft, name, shown, error);
    parts_remove(parent, draft);
    return 0;
}
