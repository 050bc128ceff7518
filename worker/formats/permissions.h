/* Carries a file's permissions over to the file that replaces it, and never lets more users in. */
#ifndef WORKER_FORMATS_PERMISSIONS_H
#define WORKER_FORMATS_PERMISSIONS_H

#include <linux/posix_acl_xattr.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

/* A file whose ACL is longer is replaced by a private one. ext4 holds no more either. */
enum { MAX_ACL_ENTRIES = 511 };

/* A POSIX ACL, as its extended attribute holds it. */
struct acl {
    size_t size; /* of the value, in bytes, or 0 if there is no ACL */
    struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[MAX_ACL_ENTRIES];
    } value;
};

struct permissions {
    enum {
        PERMISSIONS_USUAL,   /* a new file's, which the umask or its directory's default ACL sets */
        PERMISSIONS_PRIVATE, /* for this user alone */
        PERMISSIONS_COPIED,  /* those below */
    } kind;
    mode_t mode;
    uid_t owner;
    gid_t group;
    struct acl access_acl, default_acl;
};

/* Whether `name`, in the open directory `parent`, is another user's, in a directory such as /tmp
 * where all may add names. Anyone could have put it there. Root and the directory's owner are
 * trusted. */
bool is_foreign_in_sticky_directory(int parent, const char *name);

/* Narrows `permissions`, which begin as zeros, to those of `name` in the open directory `parent`,
 * if that exists. They become private if it is a link or may be anyone's, if its permissions cannot
 * be read, or if their group or ACL is not that of an earlier call. */
void permissions_narrow_to(struct permissions *permissions, int parent, const char *name);

/* The mode to create a file with, or with `usual` 0777 a directory, before permissions_apply. */
mode_t permissions_creation_mode(const struct permissions *permissions, mode_t usual);

/* Gives the permissions to an open file or directory that this user has made. If it cannot have
 * their group, its group and others get only what both had. If it cannot have their ACL, it is
 * private. At no moment does it let in anyone whom both its old and its new permissions keep out.
 */
void permissions_apply(const struct permissions *permissions, int file);

/* Creates and opens a file with the permissions, as openat does with these flags. */
int permissions_create(const struct permissions *permissions, int parent, const char *name,
                       int flags);

#endif
