/* Replaces a file whole or not at all: it is written as a hidden draft, and then renamed.
 * An error gives the cause alone, before which the caller puts the path as its user typed it. */
#ifndef WORKER_FORMATS_DRAFT_H
#define WORKER_FORMATS_DRAFT_H

#include <limits.h>
#include <sys/types.h>

#include "common/base/error.h"

struct draft {
    char directory[PATH_MAX]; /* the path of the directory that holds both names */
    char name[NAME_MAX + 1];  /* the final name */
    char hidden_name[32];
    bool has_hidden_name; /* something of that name exists, and is to be removed unless published */
    int parent;           /* the directory, or -1 */
    int file;             /* the draft file, or -1 */
    bool can_seek;        /* whether draft_check found that files there take writes out of order */
    bool is_descriptor;   /* whether draft_locate failed at a link such as /dev/stdout */
};

#define DRAFT_INIT                                                                                 \
    {                                                                                              \
        .parent = -1, .file = -1                                                                   \
    }

/* Prepares a draft, which begins as DRAFT_INIT, to replace `path`: makes and opens its directory,
 * and picks a hidden name. It follows symbolic links, so that they stay in place. A later change of
 * the working directory has no effect. Call draft_close even if this fails. */
int draft_locate(struct draft *draft, const char *path, struct muster_error *error);

/* Fails unless a draft could be written and given its final name. It writes, renames and removes a
 * small hidden file, and leaves any file of the final name as it is. */
int draft_check(struct draft *draft, struct muster_error *error);

/* Opens the draft's directory again by its path, and makes it if it has gone. */
int draft_open_directory(struct draft *draft, struct muster_error *error);

/* Creates the empty draft->file, with the permissions of any file that it will replace. Where the
 * filesystem allows, it has no name yet, so even SIGKILL leaves nothing behind. */
int draft_create_file(struct draft *draft, struct muster_error *error);

/* Sets the mode of the open draft to that of the file that it will replace, ANDed with `mask`. Does
 * nothing if there is no such file. Rows that were private then stay so, even while they are being
 * written. */
void draft_copy_permissions(const struct draft *draft, int descriptor, mode_t mask);

/* Syncs the draft file, once it is written. */
int draft_sync_file(const struct draft *draft, struct muster_error *error);

/* Closes the synced draft file, gives it its final name, and syncs the directory. A file that has
 * the name is replaced or, unless `old_name` is NULL, first renamed to that. If a rename fails, it
 * calls draft_keep. */
int draft_publish_file(struct draft *draft, const char *old_name, struct muster_error *error);

/* Keeps a finished file or directory of the hidden name that could not take its final one, as
 * unsaved-XXXXXXXX-NAME if it can. Adds where it is to the error, and returns the error's code. */
int draft_keep(struct draft *draft, struct muster_error *error);

/* Syncs the draft's directory, so that a new name in it outlasts a power cut. */
int draft_sync_directory(const struct draft *draft, struct muster_error *error);

/* Removes the file of the hidden name, unless it has been published or kept. */
void draft_remove_file(struct draft *draft);

/* Closes the draft's file and directory, and calls draft_remove_file. It may be called again. */
void draft_close(struct draft *draft);

#endif
