/* Tells a signal that was sent to this process's whole group from one that was sent to it alone.
 * The kernel does not say which, so an idle child in the same group notes the signals that it gets.
 * That child also ends the ranks' descendants if this process is killed. */
#ifndef SERVER_CLI_GROUP_SIGNALS_H
#define SERVER_CLI_GROUP_SIGNALS_H

#include <sys/types.h>

#include "common/base/error.h"
#include "server/cli/descendants.h"

struct group_signals {
    pid_t child;                  /* the watcher process, or 0 */
    _Atomic int64_t *received_at; /* by signal number, in memory shared with the watcher */
};

/* Forks a watcher process, which records when signals reach this process group. The signals of
 * interest must be blocked. `last_argument` is the last of this program's own argv. If this process
 * dies first, the watcher ends the `descendants`. */
int group_signals_start(struct group_signals *signals, char *last_argument,
                        struct descendants *descendants, struct muster_error *error);

/* Whether a signal that this process has just got was sent to its whole group, and so has reached
 * the watcher process too. It waits up to a quarter of a second for that. */
bool group_signals_include(struct group_signals *signals, int number);

/* Ends and reaps the watcher process, if there is one. */
void group_signals_stop(struct group_signals *signals);

#endif
