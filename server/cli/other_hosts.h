/* Whether the command of `muster run` starts ranks on other hosts. */
#ifndef SERVER_CLI_OTHER_HOSTS_H
#define SERVER_CLI_OTHER_HOSTS_H

#include <stdbool.h>

/* Whether `command`, or a shell or Python script that it names, has one of these:
 * - srun, unless the Slurm allocation is this host alone;
 * - mpirun or mpiexec, with flags or else an allocation that name another host.
 * It only reads the text, so it misses a launcher that a compiled program starts. */
bool command_uses_other_hosts(char *const *command);

#endif
