/* The `muster` command. Each subcommand returns the process's exit status. */
#ifndef SERVER_CLI_CLI_H
#define SERVER_CLI_CLI_H

#include <limits.h>

#include "common/base/flags.h"
#include "common/token/secret.h"
#include "server/runtime/service.h"

/* A process that a signal ends has this status plus the signal's number, as in a shell. */
enum { EXIT_SIGNALLED = 128 };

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
    bool has_default_journal; /* there is a journal though no --data-dir was given */
};

enum { STORAGE_FLAGS = 10 };

/* Fills `out` with the definitions of the command-line flags for disk, memory, retention and jobs'
 * quotas. Parsing them stores their values in `storage`. */
void storage_describe_flags(struct storage_flags *storage, struct flag out[static STORAGE_FLAGS]);

/* Parses the flags for disk, memory, retention and jobs' quotas, and puts their values or their
 * defaults in `config`. Fails on a bad value, or on flags that conflict. */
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
    const char *transports;
    const char *http;
    const char *log_level;
    const char *log_format;
    struct storage_flags storage;
    bool embedded;

    struct service *service;
    int64_t lease_ms;
    struct transport_policy transport_policy;
    char token[MAX_TOKEN_BYTES + 1];
    char run_id[32];
    char default_journal[PATH_MAX];
    char secret_path[PATH_MAX];
    /* Guards the next two, since the thread that reads the secret file rewrites the address file.
     */
    pthread_mutex_t address_file_mutex;
    char newest_token[MAX_TOKEN_BYTES + 1]; /* as `token`, but it follows rotations */
    bool wrote_address_file;
    struct event *signals;
    /* Called on the main thread for SIGCHLD, and for each signal that people and schedulers send to
     * a job: SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM and SIGXCPU. */
    void (*on_signal)(struct host *host, int number);
};

enum { HOST_FLAGS = 10 + STORAGE_FLAGS };

/* Fills `out` with the definitions of the aggregator's command-line flags. Parsing them stores
 * their values in `host`. */
void host_describe_flags(struct host *host, struct flag out[static HOST_FLAGS]);

/* Starts an aggregator in this process as the flags in `host` say, sets up the log and the handling
 * of signals, and writes any address file. `serves_one_run` is for an aggregator that lasts for one
 * command: ranks that give no launch id then count as started together, and the default secret for
 * tokens is a random one instead of the user's saved one. Unless the aggregator is embedded,
 * SIGTERM, SIGINT or SIGHUP exits the process meanwhile. */
int host_start(struct host *host, bool serves_one_run, struct muster_error *error);

/* Logs which transports the aggregator offers. Call after host_start. */
void host_log_transports(const struct host *host);

/* Runs the main thread's event loop until a callback on that thread calls host_interrupt. */
void host_serve(struct host *host);
/* Breaks the main thread's event loop, so that host_serve returns. */
void host_interrupt(struct host *host);

/* Stops the aggregator, removes its address file, and returns `exit_status`. If the aggregator's
 * threads are still busy a moment after the journal is synced, it exits with that status instead.
 * Call it even if host_start failed. */
int host_stop(struct host *host, int exit_status);

/* Prints the error, through the log if --log-format is json, and returns the exit status for it. */
int host_report_error(const struct muster_error *error);

/* In a forked child: restores the signal mask, the handling of SIGPIPE and SIGXFSZ, and the limit
 * on open files to what they were before the aggregator started. */
void host_reset_in_child(void);

#endif
