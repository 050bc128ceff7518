#include "worker/formats/permissions.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/posix_acl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ACCESS_ACL "system.posix_acl_access"
#define DEFAULT_ACL "system.posix_acl_default"

/* The user or group that Linux shows for any that a user namespace or a mount does not map. Two
 * files that show it need not have the same one. */
enum { UNMAPPED_ID = 65534 };

bool is_foreign_in_sticky_directory(int parent, const char *name)
{
    struct stat directory, file;
    return fstat(parent, &directory) == 0 && directory.st_mode & S_ISVTX &&
           directory.st_mode & S_IWOTH && fstatat(parent, name, &file, AT_SYMLINK_NOFOLLOW) == 0 &&
           file.st_uid != geteuid() && file.st_uid != 0 &&
           (file.st_uid != directory.st_uid || file.st_uid == UNMAPPED_ID);
}

/* After a failed call on an ACL's attribute: whether that is because there is no ACL. */
static bool has_no_acl(void)
{
    return errno == ENODATA || errno == ENOTSUP;
}

/* Reads one of the ACLs of `name` in `parent`. Returns false if it cannot tell what that is. */
static bool read_acl(int parent, const char *name, const char *attribute, struct acl *acl)
{
    char path[PATH_MAX]; /* by which no right to read the file is needed */
    snprintf(path, sizeof path, "/proc/self/fd/%d/%s", parent, name);
    ssize_t size = lgetxattr(path, attribute, &acl->value, sizeof acl->value);
    acl->size = size > 0 ? (size_t)size : 0;
    return size >= 0 || has_no_acl();
}

/* Sets or, if it is empty, removes one of an open file's ACLs. Returns whether it could. */
static bool write_acl(int file, const char *attribute, const struct acl *acl)
{
    if (acl->size)
        return fsetxattr(file, attribute, &acl->value, acl->size, 0) == 0;
    return fremovexattr(file, attribute) == 0 || has_no_acl();
}

static bool acls_equal(const struct acl *a, const struct acl *b)
{
    return a->size == b->size && memcmp(&a->value, &b->value, a->size) == 0;
}

void permissions_narrow_to(struct permissions *permissions, int parent, const char *name)
{
    struct stat file = {0};
    bool is_known = fstatat(parent, name, &file, AT_SYMLINK_NOFOLLOW) == 0;
    if (!is_known && errno == ENOENT)
        return;
    bool is_directory = S_ISDIR(file.st_mode);
    struct permissions found = {PERMISSIONS_COPIED, file.st_mode & (is_directory ? 07777 : 0777),
                                file.st_uid, file.st_gid};
    is_known = is_known && (is_directory || S_ISREG(file.st_mode)) &&
               !is_foreign_in_sticky_directory(parent, name) &&
               read_acl(parent, name, ACCESS_ACL, &found.access_acl) &&
               (!is_directory || read_acl(parent, name, DEFAULT_ACL, &found.default_acl));
    if (is_known && permissions->kind == PERMISSIONS_USUAL) {
        *permissions = found;
    } else if (is_known && found.group == permissions->group &&
               acls_equal(&found.access_acl, &permissions->access_acl)) {
        permissions->mode &= found.mode;
        permissions->owner = found.owner == permissions->owner ? found.owner : geteuid();
    } else {
        permissions->kind = PERMISSIONS_PRIVATE;
    }
}

mode_t permissions_creation_mode(const struct permissions *permissions, mode_t usual)
{
    /* With no bits for the group, the entries of an inherited ACL have no effect either. */
    return permissions->kind == PERMISSIONS_USUAL ? usual : usual & S_IRWXU;
}

/* Narrows an ACL for a file that has another group than it was meant for: that group and others get
 * only the rights that every group and others had. */
static void narrow_acl_for_other_group(struct acl *acl)
{
    size_t count = acl->size / sizeof *acl->value.entries; /* the header is smaller than an entry */
    uint16_t shared = UINT16_MAX;
    for (size_t i = 0; i < count; i++)
        if (!(le16toh(acl->value.entries[i].e_tag) & (ACL_USER_OBJ | ACL_USER)))
            shared &= acl->value.entries[i].e_perm;
    for (size_t i = 0; i < count; i++)
        if (le16toh(acl->value.entries[i].e_tag) & (ACL_GROUP_OBJ | ACL_OTHER))
            acl->value.entries[i].e_perm = shared;
}

/* Narrows permissions for a file that cannot have their group. Members of that group then count as
 * others, and some others as its group. */
static void narrow_for_other_group(struct permissions *permissions)
{
    mode_t shared = permissions->mode & permissions->mode >> 3 & S_IRWXO;
    permissions->mode = (permissions->mode & (S_ISVTX | S_IRWXU)) | shared << 3 | shared;
    narrow_acl_for_other_group(&permissions->access_acl);
    narrow_acl_for_other_group(&permissions->default_acl);
}

void permissions_apply(const struct permissions *permissions, int file)
{
    struct stat own;
    if (permissions->kind == PERMISSIONS_USUAL || fstat(file, &own) != 0)
        return;
    /* It is private while its group and ACL change. Some file systems have no permissions. */
    if (fchmod(file, S_ISDIR(own.st_mode) ? S_IRWXU : S_IRUSR | S_IWUSR) != 0 ||
        permissions->kind == PERMISSIONS_PRIVATE)
        return;
    struct permissions given = *permissions;
    if (given.group == UNMAPPED_ID ||
        (own.st_gid != given.group && (fchown(file, (uid_t)-1, given.group) != 0 ||
                                       fstat(file, &own) != 0 || own.st_gid != given.group)))
        narrow_for_other_group(&given);
    if ((S_ISDIR(own.st_mode) && !write_acl(file, DEFAULT_ACL, &given.default_acl)) ||
        !write_acl(file, ACCESS_ACL, &given.access_acl) || fstat(file, &own) != 0)
        return;
    /* An ACL has set the mode's low bits. */
    fchmod(file, given.access_acl.size ? (given.mode & ~0777U) | (own.st_mode & 0777) : given.mode);
    if (own.st_uid != given.owner && given.owner != UNMAPPED_ID)
        (void)!fchown(file, given.owner, (gid_t)-1); /* which only root can do */
}

int permissions_create(const struct permissions *permissions, int parent, const char *name,
                       int flags)
{
    int file =
        openat(parent, name, flags | O_CLOEXEC, permissions_creation_mode(permissions, 0666));
    if (file >= 0)
        permissions_apply(permissions, file);
    return file;
}
