/* A client's token and address as people give them: pasted, quoted, in a file that an editor has
 * saved, or in the wrong variable. No error quotes a token or a secret. */
#ifndef COMMON_TOKEN_GIVEN_H
#define COMMON_TOKEN_GIVEN_H

#include <limits.h>

#include "common/token/token.h"

/* Copies to `out` the one token in `text`. Whatever surrounds it is ignored, such as quotes or the
 * rest of an address file, as are lines that begin with "#". Fails, with the cause, if there is
 * none or there are several. `source` names the setting in errors. */
int token_find(const char *text, const char *source, char out[static MAX_TOKEN_BYTES + 1],
               struct muster_error *error);

/* Writes the path that MUSTER_TOKEN_FILE gives, made absolute, or "" if that is unset. */
int token_file_path(char path[static PATH_MAX], struct muster_error *error);

/* Does token_find on the file that MUSTER_TOKEN_FILE names, whose path is `path`. */
int token_read_file(const char *path, char out[static MAX_TOKEN_BYTES + 1],
                    struct muster_error *error);

/* Finds the token in `option`, or if that is NULL in MUSTER_TOKEN, or else in the file that
 * MUSTER_TOKEN_FILE names. With none of these, `out` becomes "". */
int token_load(const char *option, char out[static MAX_TOKEN_BYTES + 1],
               struct muster_error *error);

/* Whether a text that should be an address or a path seems to be a token or a generated secret
 * instead, and so must not be quoted or looked up. */
bool token_or_secret_is_in(const char *text);

/* Copies an aggregator's address to `out`, without the blanks and quotes around it. Fails if it is
 * a token or a secret, or does not fit. `source` names the setting in errors. */
int address_clean(const char *text, const char *source, char *out, size_t capacity,
                  struct muster_error *error);

#endif
