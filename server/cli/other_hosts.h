/* Whether the command of `muster run` may start ranks on other hosts. */
#ifndef SERVER_CLI_OTHER_HOSTS_H
#define SERVER_CLI_OTHER_HOSTS_H

#include <stdbool.h>

/* Returns the place in `command` of the program that it runs, directly or through such as `env` or
 * `time`, if that program's name matches `pattern`, a shell's with @(a|b). Otherwise NULL. */
char **command_find_launcher(char **command, const char *pattern);

/* Whether this process is in a scheduler's allocation that has another host, whatever the command,
 * or else `command` asks Slurm for an allocation, or is an mpirun that is told of another host. */
bool command_may_use_other_hosts(char **command);

#endif
