/* The environment that `muster run` gives its children. */
#ifndef SERVER_CLI_RUN_ENVIRONMENT_H
#define SERVER_CLI_RUN_ENVIRONMENT_H

#include "server/cli/cli.h"

struct run_environment {
    const struct host *host;
    size_t world_size;  /* 0 if the children get no ranks */
    int port_holder;    /* a socket that keeps MASTER_PORT from other programs, or -1 */
    uint16_t port;      /* MASTER_PORT */
    struct buffer text; /* Muster's own NAME=value strings, each with its NUL */
    char **variables;   /* for execve */
};

/* Prepares for `world_size` ranks, or with 0 for one child that gets no rank. `host` is the running
 * aggregator that they will use. For ranks it reserves a loopback port for torch.distributed. Call
 * run_environment_free even after a failure. */
int run_environment_init(struct run_environment *environment, const struct host *host,
                         size_t world_size, struct muster_error *error);

/* Sets environment->variables to this process's own, plus the aggregator's addresses and token. For
 * a rank it adds the rank and world size under both Muster's names and torch's, MASTER_ADDR and
 * MASTER_PORT, and drops TORCHELASTIC_*. The result is valid until the next call. */
int run_environment_build(struct run_environment *environment, size_t rank,
                          struct muster_error *error);

/* Frees the variables, and gives up the port. */
void run_environment_free(struct run_environment *environment);

#endif
