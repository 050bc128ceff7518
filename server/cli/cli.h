/* The `muster` command. Each subcommand returns the process's exit status. */
#ifndef SERVER_CLI_CLI_H
#define SERVER_CLI_CLI_H

#include "common/base/flags.h"
#include "common/token/secret.h"
#include "server/runtime/service.h"

/* `muster serve`: runs an aggregator until it is told to stop. */
int command_serve(char **argv);
/* `muster run`: runs a command, or its ranks, with an aggregator that lasts as long as they do. */
int command_run(char **argv);
/* `muster token`: prints a job's token, or the admin's. */
int command_token(char **argv);
/* `muster embedded`: runs the aggregator that the Python package starts when it is given none. */
int command_embedded(char **argv);

/* settings.c: the flags that say where rows lie, for how long, and how many. */

struct storage_flags {
    const char *data_dir, *fsync, *memory, *spill_dir;
    const char *keep, *retain, *expire;
    const char *job_bytes, *job_datasets, *job_connections;
};

enum { STORAGE_FLAGS = 10 };

/* Lists the flags for flags_parse, which then fills in `storage`. */
void storage_describe_flags(struct storage_flags *storage, struct flag out[static STORAGE_FLAGS]);

/* Checks the flags that were given, and puts them or their defaults in `config`. */
int storage_configure(const struct storage_flags *storage, struct service_config *config,
                      struct muster_error *error);

/* host.c: an aggregator in this process, with the flags and signals that `serve`, `run` and
 * `embedded` share. */

struct host {
    /* From flags. */
    const char *listen;
    const char *lease;
    const char *address_file;
    const char *secret_file;
    const char *job;
    const char *threads;
    const char *http;
    const char *log_level;
    const char *log_format;
    struct storage_flags storage;
    bool embedded;

    struct service *service;
    int64_t lease_ms;
    char token[MAX_TOKEN_BYTES + 1];
    char run_id[32];
    bool wrote_address_file;
    struct event *signals;
    /* Called on the main thread for SIGCHLD, and for each signal that people and schedulers send to
     * a job: SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM and SIGXCPU. */
    void (*on_signal)(struct host *host, int number, bool from_terminal);
};

enum { HOST_FLAGS = 9 + STORAGE_FLAGS };

/* Lists the flags for flags_parse, which then fills in `host`. */
void host_describe_flags(struct host *host, struct flag out[static HOST_FLAGS]);

/* Starts the aggregator as the flags say, sets up the log and the handling of signals, and writes
 * any address file. If it `serves_one_run`, ranks that know no launch are one launch, and without
 * --secret-file its secret is made for the run. Otherwise that is the user's own. */
int host_start(struct host *host, bool serves_one_run, struct muster_error *error);

/* Runs the main thread's event loop until a callback on that thread calls host_interrupt. */
void host_serve(struct host *host);
/* Breaks the main thread's event loop, so that host_serve returns. */
void host_interrupt(struct host *host);

/* Stops the aggregator and removes its address file. Call it even if host_start failed. */
void host_stop(struct host *host);

/* Prints the error, through the log if --log-format is json, and returns the exit status for it. */
int host_report_error(const struct muster_error *error);

/* In a forked child: undoes what host_start did to signals and limits. */
void host_reset_in_child(void);

#endif
