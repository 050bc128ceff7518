/* Replaces a file whole or not at all: it is written as a hidden draft, and then renamed.
 * A call that fails returns -1 and sets errno, so that each caller can word its own error. */
#ifndef WORKER_FORMATS_DRAFT_H
#define WORKER_FORMATS_DRAFT_H

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

struct draft {
    int parent;              /* the directory that holds both names, or -1; the caller closes it */
    char name[NAME_MAX + 1]; /* the final name */
    char hidden_name[32];
    bool has_hidden_name; /* something of that name exists, and has not been published */
};

/* Prepares to replace `path` atomically: opens its directory as draft->parent, stores its file
 * name, and picks a random hidden name for the temporary file. It follows symbolic links, so that
 * they stay in place. Set `parent` to -1 first. Returns 0, or -1 with errno set. */
int draft_locate(struct draft *draft, const char *path);

/* Creates the empty temporary file that will replace the draft's target, with the permissions of
 * any file there now, and returns its descriptor, or -1. Where the filesystem allows, it has no
 * name yet, so even SIGKILL leaves nothing behind. */
int draft_create_file(struct draft *draft);

/* Sets the mode of the open draft to that of the file that it will replace, ANDed with `mask`. Does
 * nothing if there is no such file. Rows that were private then stay so, even while they are being
 * written. */
void draft_copy_permissions(const struct draft *draft, int descriptor, mode_t mask);

/* Gives the draft file its final name, replacing any file of that name. The caller has synced it,
 * and closes it afterwards. Returns 0, or -1 with errno set. */
int draft_publish_file(struct draft *draft, int descriptor);

/* Deletes the temporary file, unless it has been given its final name. Close it first, or NFS would
 * only rename it. */
void draft_remove_file(struct draft *draft);

#endif
