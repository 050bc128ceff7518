/* The file that holds an aggregator's secrets, one on each line. The first signs new tokens. Where
 * a path is `given`, NULL means the user's own file: muster/secret under XDG_CONFIG_HOME or
 * ~/.config. */
#ifndef COMMON_TOKEN_SECRET_H
#define COMMON_TOKEN_SECRET_H

#include <limits.h>

#include "common/token/token.h"

/* Reads the file's secrets. Fails if other users have access to it, or it has no secret. */
int secrets_read(const char *path, struct secrets *out, struct muster_error *error);

/* As secrets_read, but first creates the file with a random secret if there is none. Writes the
 * file's path to `path`. */
int secrets_load(const char *given, char path[static PATH_MAX], struct secrets *out,
                 struct muster_error *error);

/* Whether the user's own secret file exists. */
bool secret_default_file_exists(void);

/* Reads the secret that signs new tokens. A `given` file must exist. The user's own is created if
 * it is missing, with a notice on standard error, unless this host's service runs as another user,
 * which is an error. */
int secret_for_signing(const char *given, struct secret *out, struct muster_error *error);

enum secrets_edit {
    SECRETS_ROTATE, /* puts a new random secret first */
    SECRETS_RETIRE, /* removes all but the first */
};

/* Replaces the file, or what it links to, in one step, and keeps its comments, owner, group and
 * mode. Sets `old_count` to the number of older secrets that a rotation kept, or a retirement
 * removed. */
int secrets_edit(const char *given, enum secrets_edit edit, size_t *old_count,
                 struct muster_error *error);

/* Writes `text` to a file that only its owner can read, and which appears whole or not at all.
 * Unless `replace` is set, a file that is already there is kept, and that is a success. */
int write_private_file(const char *path, const char *text, bool replace,
                       struct muster_error *error);

#endif
