/* The command line of a subcommand of `muster`: its flags, its help, and its exit status. */
#ifndef COMMON_BASE_FLAGS_H
#define COMMON_BASE_FLAGS_H

#include "common/base/error.h"

enum { EXIT_USAGE = 2 };

struct flag {
    const char *name;        /* "--listen", or "-n" */
    const char *placeholder; /* NULL for a flag that takes no value */
    const char *help;
    const char **value; /* set to the flag's value, or its name if it takes none; else left alone */
    bool is_list;       /* takes a comma-separated list, so giving it twice is an error */
};

struct usage {
    const char *synopsis;
    const char *description;
    bool takes_command; /* the first operand ends the flags, as in `muster run` */
};

/* Parses the command line argv[1..]: stores each flag's value in the variable that its entry in
 * `flags` points to, and moves the other arguments to the front of argv, ending in NULL. Fails for
 * an unknown or misused flag. For --help it prints the help and exits. */
int flags_parse(const struct usage *usage, const struct flag *flags, size_t count, char **argv,
                struct muster_error *error);

/* The exit status of a command that failed with this error: EXIT_USAGE for MUSTER_E_INVALID, and
 * else EXIT_FAILURE. */
int command_exit_status(const struct muster_error *error);

/* Prints the error on standard error, and returns the exit status for a command that failed so. */
int command_report_error(const struct muster_error *error);

#endif
