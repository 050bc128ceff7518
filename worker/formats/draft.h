/* Replaces a file whole or not at all: it is written as a hidden draft, and then renamed.
 * An error gives the cause alone, before which the caller puts the path as its user typed it. */
#ifndef WORKER_FORMATS_DRAFT_H
#define WORKER_FORMATS_DRAFT_H

#include <limits.h>
#include <sys/types.h>

#include "common/base/error.h"
#include "worker/formats/permissions.h"

struct draft {
    char directory[PATH_MAX]; /* the path of the directory that holds both names */
    char name[NAME_MAX + 1];  /* the final name */
    char hidden_name[32];
    bool has_hidden_name; /* something of that name exists, and is to be removed unless published */
    int parent;           /* the directory, or -1 */
    int file;             /* the draft file, or -1 */
    bool can_seek;        /* whether draft_check found that files there take writes out of order */
    bool is_descriptor;   /* whether draft_locate failed at a link such as /dev/stdout */
    bool is_foreign;      /* whether it failed at another user's link or pipe, as in /tmp */
    struct permissions permissions; /* which a caller may narrow before the draft is created */
};

#define DRAFT_INIT                                                                                 \
    {                                                                                              \
        .parent = -1, .file = -1                                                                   \
    }

/* Prepares a draft, which begins as DRAFT_INIT, to replace `path`: makes and opens its directory.
 * It follows symbolic links, so that they stay in place, but none that any user could have made. A
 * later change of the working directory has no effect. Call draft_close even if this fails. */
int draft_locate(struct draft *draft, const char *path, struct muster_error *error);

/* Fails unless a draft could be written and given its final name. It writes, renames and removes a
 * small hidden file, and leaves any file of the final name as it is. */
int draft_check(struct draft *draft, struct muster_error *error);

/* As draft_check, but whatever has the final name now. */
int draft_check_directory(struct draft *draft, struct muster_error *error);

/* Opens the draft's directory again by its path, and makes it if it has gone. */
int draft_open_directory(struct draft *draft, struct muster_error *error);

/* Creates the empty draft->file, with the permissions of any file that it will replace. Where the
 * filesystem allows, it has no name yet, so even SIGKILL leaves nothing behind. */
int draft_create_file(struct draft *draft, struct muster_error *error);

/* Creates and opens an empty directory of the hidden name, with the permissions of any that it will
 * replace. The caller closes and removes it. */
int draft_create_directory(struct draft *draft, int *directory, struct muster_error *error);

/* Narrows the open draft's permissions, if what has the final name has come or been restricted
 * since the draft was created. draft_publish_file calls this. */
void draft_update_permissions(struct draft *draft, int descriptor);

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
