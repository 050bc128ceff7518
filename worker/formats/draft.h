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

/* Opens the directory that `path` leads to, and chooses a hidden name. It follows symbolic links,
 * so that they stay in place. Set `parent` to -1 first. */
int draft_locate(struct draft *draft, const char *path);

/* Creates the draft as an empty file, and returns its descriptor. Where the filesystem allows, it
 * has no name yet, so even SIGKILL leaves nothing behind. */
int draft_create_file(struct draft *draft);

/* Gives the open draft those of the `mask` permissions that the file to be replaced has, if there
 * is one. Rows that were private then stay so, even while they are being written. */
void draft_copy_permissions(const struct draft *draft, int descriptor, mode_t mask);

/* Gives the draft file its final name. The caller has synced it, and closes it afterwards. */
int draft_publish_file(struct draft *draft, int descriptor);

/* Removes a draft file that was not published. Close it first, or NFS would only rename it. */
void draft_remove_file(struct draft *draft);

#endif
