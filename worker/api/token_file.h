/* Reads MUSTER_TOKEN_FILE again for a running worker. Each read has a thread of its own, so that a
 * file system that hangs does not stop the worker's heartbeats. */
#ifndef WORKER_API_TOKEN_FILE_H
#define WORKER_API_TOKEN_FILE_H

#include <limits.h>

#include "common/token/token.h"

struct token_file {
    char path[PATH_MAX];     /* or "" */
    bool has_token;          /* the last read that ended found one */
    struct token token;      /* which is this */
    struct token_read *read; /* the one under way, or NULL */
};

/* Reads the file, and waits up to `wait_ms` for that. If an earlier read is still under way, it
 * neither reads nor waits. Returns whether `has_token` and `token` are up to date. A pipe counts as
 * having no token, since it cannot be read twice. */
bool token_file_refresh(struct token_file *file, int64_t wait_ms);

/* Leaves a read that is under way to end by itself. */
void token_file_free(struct token_file *file);

#endif
