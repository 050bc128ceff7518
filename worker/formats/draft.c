#include "worker/formats/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/base/directories.h"
#include "common/base/standard_descriptors.h"

enum { MAX_LINKS = 40, COPY_BYTES = 1 << 30 };

#define HIDDEN_PREFIX ".muster-"
#ifndef STATX_ATTR_MOUNT_ROOT
#define STATX_ATTR_MOUNT_ROOT 0x2000
#endif

/* Sets the draft's directory and name from `path`, which is relative to its present directory. */
static int follow_path(struct draft *draft, const char *path, struct muster_error *error)
{
    char whole[PATH_MAX], copy[PATH_MAX];
    bool is_absolute = *path == '/';
    if (snprintf(whole, sizeof whole, "%s%s%s", is_absolute ? "" : draft->directory,
                 is_absolute ? "" : "/", path) >= PATH_MAX)
        return FAIL(error, MUSTER_E_INVALID, "the path is longer than %d bytes", PATH_MAX - 1);
    const char *name = basename(memcpy(copy, whole, sizeof copy));
    if (snprintf(draft->name, sizeof draft->name, "%s", name) > NAME_MAX)
        return FAIL(error, MUSTER_E_INVALID, "a file's name may have %d bytes", NAME_MAX);
    snprintf(draft->directory, sizeof draft->directory, "%s", dirname(whole));
    return 0;
}

int draft_open_directory(struct draft *draft, struct muster_error *error)
{
    int parent;
    TRY(directories_open(draft->directory, &parent, error));
    if (draft->parent >= 0)
        close(draft->parent);
    draft->parent = parent;
    return 0;
}

/* Whether the draft's name is a link or a pipe by which any user could be diverting the rows. */
static bool is_foreign_link_or_pipe(const struct draft *draft)
{
    struct stat old;
    return fstatat(draft->parent, draft->name, &old, AT_SYMLINK_NOFOLLOW) == 0 &&
           (S_ISLNK(old.st_mode) || S_ISFIFO(old.st_mode)) &&
           is_foreign_in_sticky_directory(draft->parent, draft->name);
}

int draft_locate(struct draft *draft, const char *path, struct muster_error *error)
{
    standard_descriptors_reserve();
    bool has_path = getcwd(draft->directory, sizeof draft->directory);
    if (!has_path && errno == ENOENT && *path != '/')
        return FAIL(error, MUSTER_E_INVALID,
                    "the working directory is gone; give an absolute path");
    if (!has_path || access(draft->directory, X_OK) != 0) /* as after sudo -u */
        snprintf(draft->directory, sizeof draft->directory, ".");
    char target[PATH_MAX];
    for (int links = 0; links < MAX_LINKS; links++, path = target) {
        TRY(follow_path(draft, path, error));
        TRY(draft_open_directory(draft, error));
        draft->is_foreign = is_foreign_link_or_pipe(draft);
        if (draft->is_foreign)
            return FAIL(error, MUSTER_E_INVALID,
                        "it is another user's link or pipe, in a directory where others can make "
                        "one; choose another name");
        ssize_t size = readlinkat(draft->parent, draft->name, target, sizeof target - 1);
        if (size < 0)
            return 0;
        target[size] = '\0';
        struct statfs mount;
        draft->is_descriptor =
            fstatfs(draft->parent, &mount) == 0 && mount.f_type == PROC_SUPER_MAGIC;
        if (draft->is_descriptor)
            return FAIL(error, MUSTER_E_INVALID,
                        "it leads to an open descriptor, as /dev/stdout does; name a file");
    }
    return FAIL(error, MUSTER_E_INVALID, "its symbolic links go round in a loop");
}

/* Opens the draft's directory, takes the permissions of what has the final name, and picks a hidden
 * name. That is new each time, since another user may have seen the last one, and taken it. */
static int prepare_to_create(struct draft *draft, struct muster_error *error)
{
    TRY(draft_open_directory(draft, error));
    permissions_narrow_to(&draft->permissions, draft->parent, draft->name);
    uint64_t random;
    if (getrandom(&random, sizeof random, 0) != sizeof random)
        return FAIL_ERRNO(error, "cannot name a draft");
    snprintf(draft->hidden_name, sizeof draft->hidden_name, HIDDEN_PREFIX "%016" PRIx64, random);
    return 0;
}

int draft_create_file(struct draft *draft, struct muster_error *error)
{
    TRY(prepare_to_create(draft, error));
    draft->file = permissions_create(&draft->permissions, draft->parent, ".", O_RDWR | O_TMPFILE);
    if (draft->file < 0) {
        draft->file = permissions_create(&draft->permissions, draft->parent, draft->hidden_name,
                                         O_RDWR | O_CREAT | O_EXCL);
        draft->has_hidden_name = draft->file >= 0;
    }
    return draft->file >= 0 ? 0 : FAIL_ERRNO(error, "cannot make a file in its directory");
}

int draft_create_directory(struct draft *draft, int *directory, struct muster_error *error)
{
    TRY(prepare_to_create(draft, error));
    mode_t mode = permissions_creation_mode(&draft->permissions, 0777);
    if (mkdirat(draft->parent, draft->hidden_name, mode) != 0)
        return FAIL_ERRNO(error, "cannot make a directory beside it");
    draft->has_hidden_name = true;
    *directory =
        openat(draft->parent, draft->hidden_name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (*directory < 0)
        return FAIL_ERRNO(error, "cannot open the draft");
    permissions_apply(&draft->permissions, *directory);
    return 0;
}

void draft_update_permissions(struct draft *draft, int descriptor)
{
    struct permissions before = draft->permissions;
    permissions_narrow_to(&draft->permissions, draft->parent, draft->name);
    if (draft->permissions.kind != before.kind || draft->permissions.mode != before.mode ||
        draft->permissions.owner != before.owner)
        permissions_apply(&draft->permissions, descriptor);
}

/* Closes the draft's file, if it is open. Returns false, with errno set, if that fails. */
static bool close_file(struct draft *draft)
{
    int file = draft->file;
    draft->file = -1;
    return file < 0 || close(file) == 0;
}

/* Copies the open file `source` to a new file with the draft's directory and permissions, and syncs
 * that. After a failure it leaves no such file. */
static int copy_file(const struct draft *draft, int source, const char *name,
                     struct muster_error *error)
{
    int copy =
        permissions_create(&draft->permissions, draft->parent, name, O_WRONLY | O_CREAT | O_EXCL);
    if (copy < 0)
        return FAIL_ERRNO(error, "cannot make a file in its directory");
    off_t offset = 0;
    ssize_t sent;
    do
        sent = sendfile(copy, source, &offset, COPY_BYTES);
    while (sent > 0 || (sent < 0 && errno == EINTR));
    int status = sent == 0 && fsync(copy) == 0 ? 0 : FAIL_ERRNO(error, "cannot copy the draft");
    if (close(copy) != 0 && status == 0)
        status = FAIL_ERRNO(error, "cannot copy the draft");
    if (status != 0)
        unlinkat(draft->parent, name, 0);
    return status;
}

/* Closes the draft file, and leaves it under its hidden name in the directory that now has the
 * draft's path. It copies a file that it cannot link, such as one whose directory was removed. */
static int close_under_hidden_name(struct draft *draft, struct muster_error *error)
{
    TRY(draft_open_directory(draft, error));
    draft_update_permissions(draft, draft->file);
    if (!draft->has_hidden_name || faccessat(draft->parent, draft->hidden_name, F_OK, 0) != 0) {
        char self[64];
        snprintf(self, sizeof self, "/proc/self/fd/%d", draft->file);
        if (linkat(AT_FDCWD, self, draft->parent, draft->hidden_name, AT_SYMLINK_FOLLOW) != 0)
            TRY(copy_file(draft, draft->file, draft->hidden_name, error));
    }
    draft->has_hidden_name = true;
    return close_file(draft) ? 0 : FAIL_ERRNO(error, "cannot close the file");
}

/* Fails if something has the draft's final name, and a rename could not or should not replace
 * it. */
static int check_replaceable(const struct draft *draft, struct muster_error *error)
{
    struct statx old;
    if (statx(draft->parent, draft->name, AT_SYMLINK_NOFOLLOW, STATX_TYPE, &old) != 0)
        return errno == ENOENT ? 0 : FAIL_ERRNO(error, "cannot use that name");
    if (!S_ISREG(old.stx_mode))
        return FAIL(error, MUSTER_E_INVALID, "it is a %s; name a file",
                    S_ISDIR(old.stx_mode) ? "directory" : "pipe, socket or device");
    if (old.stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return FAIL(error, MUSTER_E_INVALID,
                    "a file that is mounted by itself cannot be replaced; mount its directory");
    /* Linux checks the right to remove a name before it finds that this is no directory. */
    if (unlinkat(draft->parent, draft->name, AT_REMOVEDIR) != 0 && errno == EPERM)
        return FAIL(error, MUSTER_E_INVALID,
                    "the file that is there cannot be replaced, since it is another user's or is "
                    "immutable; choose another name");
    return 0;
}

/* Writes a draft of two bytes, in order or the second first, and closes it under its hidden
 * name. */
static int write_trial_file(struct draft *draft, bool in_order, struct muster_error *error)
{
    close_file(draft);
    draft_remove_file(draft);
    TRY(draft_create_file(draft, error));
    if (pwrite(draft->file, "", 1, !in_order) < 0 || pwrite(draft->file, "", 1, in_order) < 0)
        return FAIL_ERRNO(error, "cannot write in its directory");
    return close_under_hidden_name(draft, error);
}

/* Writes, renames and removes a small hidden file, and sets draft->can_seek. */
static int try_directory(struct draft *draft, struct muster_error *error)
{
    draft->can_seek = write_trial_file(draft, false, NULL) == 0;
    if (!draft->can_seek)
        TRY(write_trial_file(draft, true, error));

    /* Some mounts rename only to a name that is free. */
    char other[sizeof draft->hidden_name + 4];
    snprintf(other, sizeof other, "%s.old", draft->hidden_name);
    if (faccessat(draft->parent, draft->name, F_OK, 0) == 0) {
        int old = openat(draft->parent, other, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (old >= 0)
            close(old);
    }
    int status = 0;
    if (renameat(draft->parent, draft->hidden_name, draft->parent, other) != 0)
        status = FAIL(error, MUSTER_E_INVALID,
                      "files cannot be renamed in its directory (%m); save on another file system, "
                      "and copy the file afterwards");
    unlinkat(draft->parent, other, 0);
    draft_remove_file(draft);
    return status;
}

int draft_check(struct draft *draft, struct muster_error *error)
{
    TRY(check_replaceable(draft, error));
    return draft_check_directory(draft, error);
}

int draft_check_directory(struct draft *draft, struct muster_error *error)
{
    struct draft trial = *draft;
    trial.parent = -1;
    trial.permissions.kind = PERMISSIONS_PRIVATE;
    int status = try_directory(&trial, error);
    draft_close(&trial);
    draft->can_seek = trial.can_seek;
    return status;
}

int draft_sync_directory(const struct draft *draft, struct muster_error *error)
{
    int directory = openat(draft->parent, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0 && errno == EACCES) /* one that may be written to, but not listed */
        return 0;
    int status = 0;
    if (directory < 0 || (fsync(directory) != 0 && errno != EINVAL && errno != ENOTSUP))
        status = FAIL_ERRNO(error, "it is written, but its directory cannot be synced");
    if (directory >= 0)
        close(directory);
    return status;
}

/* Gives what has the hidden name the name `visible`, by a rename or else by a copy. Returns whether
 * it could. */
static bool make_visible(struct draft *draft, const char *visible)
{
    if (renameat(draft->parent, draft->hidden_name, draft->parent, visible) == 0)
        return true;
    int source = openat(draft->parent, draft->hidden_name, O_RDONLY | O_CLOEXEC);
    if (source < 0)
        return false;
    bool copied = copy_file(draft, source, visible, NULL) == 0;
    close(source);
    if (copied)
        draft_remove_file(draft);
    return copied;
}

int draft_keep(struct draft *draft, struct muster_error *error)
{
    /* Of a long name it keeps the end, which has the suffix. */
    const char *end = draft->name;
    while (strlen(end) > NAME_MAX / 2 || (*end & 0xC0) == 0x80)
        end++;
    char visible[NAME_MAX + 1];
    snprintf(visible, sizeof visible, "unsaved-%.8s-%.*s",
             draft->hidden_name + strlen(HIDDEN_PREFIX), NAME_MAX / 2, end);
    const char *name = make_visible(draft, visible) ? visible : draft->hidden_name;
    draft->has_hidden_name = false;
    draft_sync_directory(draft, NULL);
    error_prefix(error, "the rows are kept in %s/%s; ", draft->directory, name);
    return error->code;
}

int draft_sync_file(const struct draft *draft, struct muster_error *error)
{
    return fsync(draft->file) == 0 ? 0 : FAIL_ERRNO(error, "cannot sync the file");
}

int draft_publish_file(struct draft *draft, const char *old_name, struct muster_error *error)
{
    TRY(close_under_hidden_name(draft, error));
    int parent = draft->parent;
    if ((old_name && renameat(parent, draft->name, parent, old_name) != 0 && errno != ENOENT) ||
        renameat(parent, draft->hidden_name, parent, draft->name) != 0) {
        error_set_errno(error, "the rename failed");
        return draft_keep(draft, error);
    }
    draft->has_hidden_name = false;
    return draft_sync_directory(draft, error);
}

void draft_remove_file(struct draft *draft)
{
    if (draft->has_hidden_name)
        unlinkat(draft->parent, draft->hidden_name, 0);
    draft->has_hidden_name = false;
}

void draft_close(struct draft *draft)
{
    close_file(draft); /* first, since NFS only renames a file that is removed while open */
    draft_remove_file(draft);
    if (draft->parent >= 0)
        close(draft->parent);
    draft->parent = -1;
}
