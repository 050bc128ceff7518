/* Finds the processes that descend from the ranks of a `muster run`, whatever their parent, session
 * or environment has become. Each inherits a mark: a number, held as its limit on file locks, which
 * Linux no longer enforces. */
#ifndef SERVER_CLI_DESCENDANTS_H
#define SERVER_CLI_DESCENDANTS_H

#include "common/base/buffer.h"
#include "common/base/error.h"
#include "common/base/process_stat.h"

/* How long a process has between SIGTERM and SIGKILL, unless it is handling the signal. */
enum { GRACE_MS = 5000 };

struct descendants {
    uint64_t mark;
    pid_t adopter;       /* its children count even if they have lost the mark */
    pid_t excepted;      /* one of those that does not count, or 0 */
    struct buffer found; /* of struct descendant */
};

struct descendant {
    pid_t pid;
    struct process_stat stat;
};

/* Draws a random mark, and makes this process the adopter: the parent of its descendants' orphans.
 */
int descendants_init(struct descendants *descendants, struct muster_error *error);

/* In a forked child: marks it, and all that it will start. Takes no lock. */
void descendants_mark_self(const struct descendants *descendants);

/* Lists the descendants that run now, and the adopter's that have yet to be reaped. Returns how
 * many, and sets `*out` to them until the next call. */
size_t descendants_list(struct descendants *descendants, const struct descendant **out);

/* Sends a signal to every descendant, and returns how many could be signalled. */
size_t descendants_signal(struct descendants *descendants, int number);

/* Sends every descendant SIGTERM, and SIGKILL after GRACE_MS, and waits as long again for that. */
void descendants_end(struct descendants *descendants);

#endif
