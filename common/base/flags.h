/* The command line of a subcommand of `muster`: its flags, its help, and its exit status. */
#ifndef COMMON_BASE_FLAGS_H
#define COMMON_BASE_FLAGS_H

#include "common/base/error.h"

enum { EXIT_USAGE = 2 };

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

/* The exit status of a command that failed with this error. */
int command_exit_status(const struct muster_error *error);

/* Prints the error on standard error, and returns command_exit_status. */
int command_report_error(const struct muster_error *error);

#endif
