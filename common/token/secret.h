/* The file that holds an aggregator's secret, from which its tokens are derived. */
#ifndef COMMON_TOKEN_SECRET_H
#define COMMON_TOKEN_SECRET_H

#include "common/token/token.h"

/* Reads the secret, creating the file if there is none. NULL means the user's own file. */
int secret_load(const char *path, struct secret *out, struct muster_error *error);

/* Whether the user's own secret file, under ~/.config/muster, exists. */
bool secret_default_file_exists(void);

/* Derives a job's token, or for a NULL `job` the admin's, from the secret in `path`, which must
 * exist. A NULL `path` means the user's own file, which is created if need be. */
int token_from_secret(const char *path, const char *job, char token[static MAX_TOKEN_BYTES + 1],
                      struct muster_error *error);

/* Writes a file that only its owner can read. It appears whole or not at all, and replaces one
 * that is there only if told to. */
int write_private_file(const char *path, const char *text, bool replace,
                       struct muster_error *error);

#endif
