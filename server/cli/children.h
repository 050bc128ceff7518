/* The processes of a `muster run`: passes signals on to them, and ends all of them, with whatever
 * they have started, when the job is over. docs/running.md has the rules. */
#ifndef SERVER_CLI_CHILDREN_H
#define SERVER_CLI_CHILDREN_H

#include "server/cli/cli.h"
#include "server/cli/descendants.h"
#include "server/cli/group_signals.h"

struct children {
    struct host *host;
    bool are_numbered; /* as -n makes them */
    pid_t *ranks;      /* the children that it started; 0 once reaped */
    size_t count;
    size_t running;
    int exit_status; /* the first that was not 0 */
    struct descendants descendants;
    struct group_signals group_signals;

    /* The pids of the other descendants that signals are passed on to. A rank may be a script
     * around a program that handles the signal, which either dies at once or waits for it. */
    struct buffer wrapped;
    bool adopts_orphans;        /* as `wrapped`, since a signal has ended a rank */
    int last_signal;            /* that it passed on, or 0 */
    bool group_has_last_signal; /* it was sent to this process's whole group */

    bool has_got_sigterm;

    /* Times, each 0 until it has come. */
    int64_t over_at;         /* a rank failed, or the last one ended */
    int64_t terminated_at;   /* it sent SIGTERM to every descendant */
    int64_t unhandled_since; /* no process has been handling the signal to end */
    struct event *timer;
};

/* Prepares for `count` ranks of a host that has started. The caller forks them, has each call
 * descendants_mark_self, and fills in `ranks` and `running`. */
int children_init(struct children *children, struct host *host, size_t count,
                  struct muster_error *error);

/* Reaps children for SIGCHLD, and passes any other signal on to those that have not got it too.
 * The host is interrupted once no descendant is left. */
void children_on_signal(struct children *children, int number);

/* Frees what children_init made, even if it failed or was never called. */
void children_free(struct children *children);

#endif
