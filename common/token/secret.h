/* The file that holds an aggregator's secret, from which its tokens are derived. */
#ifndef COMMON_TOKEN_SECRET_H
#define COMMON_TOKEN_SECRET_H

#include "common/token/token.h"

/* Reads the secret from `path`, and first creates the file with a random one if there is none. NULL
 * means the user's own file. Fails if other users have access to the file, or the secret is too
 * short. */
int secret_load(const char *path, struct secret *out, struct muster_error *error);

/* Whether the user's own secret file exists: muster/secret under XDG_CONFIG_HOME or ~/.config. */
bool secret_default_file_exists(void);

/* Makes a token, as token_sign does, from the secret in `path`, which must
 * exist. A NULL `path` means the user's own file. If that is missing, it is created, with a notice
 * on standard error, unless this host's service runs as another user, which is an error. */
int token_from_secret(const char *path, const char *job, struct token_claims claims,
                      char token[static MAX_TOKEN_BYTES + 1], struct muster_error *error);

/* Writes `text` to a file that only its owner can read, and which appears whole or not at all.
 * Unless `replace` is set, a file that is already there is kept, and that is a success. */
int write_private_file(const char *path, const char *text, bool replace,
                       struct muster_error *error);

#endif
