/* Has launchers that hold variables back pass the aggregator's address and token on to their ranks,
 * with those of Muster's settings for the network that are set. They are told only the variables'
 * names, so the token is in no command line. */
#ifndef SERVER_CLI_FORWARDING_H
#define SERVER_CLI_FORWARDING_H

#include "common/base/buffer.h"

/* Adds the names to srun's --export, both its defaults in the environment and the flag of a
 * `command` that is srun, and to Open MPI's list if `command` is an mpirun that uses other hosts.
 * An argument that it replaces points into `storage`. It changes this process's environment, so
 * call it before any thread starts. */
void forwarding_arrange(char **command, bool uses_other_hosts, struct buffer *storage);

#endif
