/* The subcommands of `muster` that are clients of an aggregator. Each takes its own name and
 * arguments, and returns the process's exit status. */
#ifndef WORKER_CLI_COMMANDS_H
#define WORKER_CLI_COMMANDS_H

/* `muster ls`: lists datasets, and the rank that each is waiting for. */
int command_ls(char **argv);

/* `muster stats`: prints an aggregator's totals, jobs and workers. */
int command_stats(char **argv);

/* `muster top`: shows an aggregator's status live. */
int command_top(char **argv);

/* `muster eval`: computes further metrics on a dataset. */
int command_eval(char **argv);

/* `muster export`: writes a dataset's rows to files. */
int command_export(char **argv);

/* `muster rm`: removes a job's datasets. */
int command_rm(char **argv);

/* `muster doctor`: checks this machine's RDMA and GPUs, and an aggregator. */
int command_doctor(char **argv);

#endif
