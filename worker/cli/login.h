/* How the commands that talk to a running aggregator find it, and their token. */
#ifndef WORKER_CLI_LOGIN_H
#define WORKER_CLI_LOGIN_H

#include <muster/worker.h>

#include "common/base/flags.h"
#include "common/net/sockets.h"
#include "common/token/secret.h"
#include "worker/cli/commands.h"

/* The values of --address, --job and --secret-file, or NULL. */
struct login {
    const char *address;
    const char *job;
    const char *secret_file;
};

enum { LOGIN_FLAGS = 3 };

/* Fills in the definitions of --address, --job and --secret-file, which store into `login`. */
void login_describe_flags(struct login *login, struct flag out[static LOGIN_FLAGS]);

struct credentials {
    char address[ADDRESS_TEXT_BYTES];
    char token[MAX_TOKEN_BYTES + 1]; /* a job's, or the admin's */
    bool is_admin;
    int64_t connect_timeout_ms;
};

/* Finds the aggregator's address and a token: from the flags, then the environment, then the
 * defaults of `muster serve` on this host. The token may be the admin's. */
int login_resolve(const struct login *login, struct credentials *out, struct muster_error *error);

/* Finds the aggregator's address and a job's token: from the flags, then the environment, then the
 * defaults of `muster serve` on this host. The admin's token is refused. */
int login_resolve_job(const struct login *login, struct credentials *out,
                      struct muster_error *error);

/* Connects to the aggregator as a reader of one job. */
int login_connect(const struct login *login, muster_worker **out, struct muster_error *error);

#endif
