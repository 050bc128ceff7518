/* The subcommands of `muster` that are clients of an aggregator. Each takes its own name and
 * arguments, and returns the process's exit status. */
#ifndef WORKER_CLI_COMMANDS_H
#define WORKER_CLI_COMMANDS_H

int command_ls(char **argv);
int command_stats(char **argv);
int command_top(char **argv);
int command_eval(char **argv);
int command_export(char **argv);
int command_rm(char **argv);
int command_doctor(char **argv);

#endif
