/* How the commands that talk to a running aggregator find it, and their token. */
#ifndef WORKER_CLI_LOGIN_H
#define WORKER_CLI_LOGIN_H

#include <muster/worker.h>

#include "common/base/flags.h"
#include "common/net/sockets.h"
#include "common/token/secret.h"
#include "worker/cli/commands.h"

/* From flags. */
struct login {
    const char *address;
    const char *job;
    const char *secret_file;
};

enum { LOGIN_FLAGS = 3 };
void login_describe_flags(struct login *login, struct flag out[static LOGIN_FLAGS]);

struct credentials {
    char address[ADDRESS_TEXT_BYTES];
    char token[MAX_TOKEN_BYTES + 1]; /* a job's, or the admin's */
    int64_t connect_timeout_ms;
};

/* Takes the flags, then the environment, then what `muster serve` on this host would default to. */
int login_resolve(const struct login *login, struct credentials *out, struct muster_error *error);

/* The same, but an admin's token will not do. */
int login_resolve_job(const struct login *login, struct credentials *out,
                      struct muster_error *error);

/* Connects as a reader of one job. */
int login_connect(const struct login *login, muster_worker **out, struct muster_error *error);

#endif
