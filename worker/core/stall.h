/* Tells a link that has gone silent from an aggregator that is busy.
 *
 * The aggregator answers a heartbeat on the thread that polls the link, and says how far it has
 * got. So time alone proves nothing, but several answers that show no progress do, if each was
 * asked for a while after the last came. A pause at either end can cause only one or two.
 * Slow answers mean a busy machine, on which the link may be slow too, so they lengthen that while.
 */
#ifndef WORKER_CORE_STALL_H
#define WORKER_CORE_STALL_H

#include "common/base/base.h"

enum { ANSWERS_OF_A_STALL = 4, MAX_LENGTHENED_INTERVAL_MS = 250 };

/* All zeros is a watch that is stopped. */
struct stall_watch {
    int64_t interval_ms; /* 0 while it is stopped */
    int64_t ask_at;
    bool has_asked; /* and awaits the answer */
    int answers;    /* that showed no progress */
};

static inline void stall_watch_stop(struct stall_watch *watch)
{
    *watch = (struct stall_watch){0};
}

/* Starts the watch, unless it is running or `interval_ms` is 0. Stop it whenever there is progress.
 */
static inline void stall_watch_run(struct stall_watch *watch, int64_t interval_ms, int64_t now)
{
    if (!watch->interval_ms)
        *watch = (struct stall_watch){interval_ms, now + interval_ms};
}

/* When the next heartbeat should be sent, or NEVER. */
static inline int64_t stall_watch_due(const struct stall_watch *watch)
{
    return watch->interval_ms && !watch->has_asked ? watch->ask_at : NEVER;
}

/* Takes note that a heartbeat has been sent. */
static inline void stall_watch_on_heartbeat(struct stall_watch *watch, int64_t now)
{
    if (now >= stall_watch_due(watch))
        watch->has_asked = true;
}

/* Takes note of an acknowledgement that shows no progress. */
static inline void stall_watch_on_answer(struct stall_watch *watch, int64_t now)
{
    if (!watch->has_asked)
        return;
    int64_t busy_ms = MIN(2 * (now - watch->ask_at), MAX_LENGTHENED_INTERVAL_MS);
    watch->interval_ms = MAX(watch->interval_ms, busy_ms);
    watch->has_asked = false;
    watch->answers++;
    watch->ask_at = now + watch->interval_ms;
}

static inline bool stall_watch_has_fired(const struct stall_watch *watch)
{
    return watch->answers >= ANSWERS_OF_A_STALL;
}

#endif
