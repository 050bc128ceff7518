/* Making the directories of a path, and finding the user's own. */
#ifndef COMMON_BASE_DIRECTORIES_H
#define COMMON_BASE_DIRECTORIES_H

#include <limits.h>
#include <stdbool.h>

#include "common/base/error.h"

/* Makes a directory and its missing parents, with mode 700. It syncs the parent of each directory
 * that it makes, or a power cut could lose that directory with all that it holds. Only a failed
 * sync is reported, and does not stop it: a directory that cannot be made is for the caller to
 * report, when it opens a file there. */
int directories_make(const char *path, struct muster_error *error);

/* Opens the directory for a user's file, with O_PATH. If it is missing, this first makes it as
 * directories_make does, but with the mode that the umask leaves. */
int directories_open(const char *path, int *descriptor, struct muster_error *error);

/* Gives the user's home: HOME, or if that is unset or empty, the one in the user database. Returns
 * false if there is neither. */
bool directories_find_home(char out[static PATH_MAX]);

#endif
