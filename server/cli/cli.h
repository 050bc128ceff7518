/* The `muster` command. Each subcommand returns the process's exit status. */
#ifndef SERVER_CLI_CLI_H
#define SERVER_CLI_CLI_H

#include "server/runtime/service.h"

enum { EXIT_USAGE = 2 };

int command_serve(char **argv);
int command_run(char **argv);
int command_eval(char **argv);
int command_ls(char **argv);
int command_stats(char **argv);
int command_top(char **argv);
int command_export(char **argv);
int command_token(char **argv);
int command_rm(char **argv);
int command_doctor(char **argv);
int command_embedded(char **argv);

/* Prints the error, and returns the exit status that goes with it. */
int cli_report(const struct muster_error *error);

/* flags.c */

struct flag {
    const char *name;        /* "--listen", or "-n" */
    const char *placeholder; /* NULL for a flag that takes no value */
    const char *help;
    const char **value; /* left alone unless the flag is given */
    bool is_list;       /* so a second one is more likely meant to add to it than to replace it */
};

struct usage {
    const char *synopsis;
    const char *description;
    bool takes_command; /* its first operand ends the flags */
};

/* Reads argv[1..] and moves the operands to its front, ending in NULL.
 * Prints the help and exits if it is asked for. */
int flags_parse(const struct usage *usage, const struct flag *flags, size_t count, char **argv,
                struct muster_error *error);

/* secret.c */

/* Reads the secret, creating the file if there is none. NULL means the user's own file. */
int secret_load(const char *path, struct secret *out, struct muster_error *error);

/* Whether the user's own file is there. */
bool secret_is_at_home(void);

/* As secret_load and token_derive, but a path that is given must be there. */
int token_from_secret(const char *path, const char *job, char token[static MAX_TOKEN_BYTES + 1],
                      struct muster_error *error);

/* Writes a file that only its owner can read. It appears whole or not at all, and replaces one
 * that is there only if told to. */
int write_private_file(const char *path, const char *text, bool replace,
                       struct muster_error *error);

/* settings.c: the flags that say where rows lie, for how long, and how many. */

struct storage_flags {
    const char *data_dir, *fsync, *memory, *spill_dir;
    const char *keep, *retain, *expire;
    const char *job_bytes, *job_datasets, *job_connections;
};

enum { STORAGE_FLAGS = 10 };
void storage_describe_flags(struct storage_flags *storage, struct flag out[static STORAGE_FLAGS]);
int storage_configure(const struct storage_flags *storage, struct service_config *config,
                      struct muster_error *error);

/* host.c: what `serve` and `run` share. */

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
    bool wrote_address_file;
    struct event *signals;
    /* Called on the main thread for SIGINT, SIGTERM, SIGHUP and SIGCHLD. */
    void (*on_signal)(struct host *host, int number, bool from_terminal);
};

enum { HOST_FLAGS = 9 + STORAGE_FLAGS };
void host_describe_flags(struct host *host, struct flag out[static HOST_FLAGS]);

/* Without --secret-file it uses the user's own secret if `lasting`, else one made for this run. */
int host_start(struct host *host, bool lasting, struct muster_error *error);

/* Serves until host_interrupt. */
void host_serve(struct host *host);
void host_interrupt(struct host *host);
void host_stop(struct host *host);

/* In a forked child: undoes what host_start did to signals and limits. */
void host_reset_in_child(void);

#endif
