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
    pid_t adopter;      /* the parent of the ranks, and of every orphan among their descendants */
    const pid_t *ranks; /* which count even without the mark */
    size_t rank_count;
    /* Unless it has, its other children count without the mark too. A shell leaves it some, such as
     * the tee of `muster run ... > >(tee log)`, and their orphans look like the ranks'. */
    bool has_earlier_children;
    pid_t excepted;      /* a child that does not count, or 0 */
    struct buffer found; /* of struct descendant */
};

struct descendant {
    pid_t pid;
    struct process_stat stat;
};

/* Draws a random mark, and makes this process the adopter. Call it before any rank starts. The
 * caller keeps the ranks' pids in `ranks`. */
int descendants_init(struct descendants *descendants, const pid_t *ranks, size_t rank_count,
                     struct muster_error *error);

/* In a forked child: marks it, and all that it will start. Takes no lock. */
void descendants_mark_self(const struct descendants *descendants);

/* Drops any mark that this process has inherited from an outer `muster run`. */
void descendants_unmark_self(void);

/* Lists the descendants that run now, and the adopter's that have yet to be reaped. Returns how
 * many, and sets `*out` to them until the next call. */
size_t descendants_list(struct descendants *descendants, const struct descendant **out);

/* Sends a signal to every descendant, and returns how many could be signalled. */
size_t descendants_signal(struct descendants *descendants, int number);

/* Sends every descendant SIGTERM, and SIGKILL after GRACE_MS, and waits as long again for that. */
void descendants_end(struct descendants *descendants);

#endif
