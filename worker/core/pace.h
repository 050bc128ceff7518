/* How often the progress thread checks the ring for new pushes. While pushes keep coming a timer
 * finds them, so they need no system call and travel together. The timer is set for a quarter of
 * the ring, at the recent rate. */
#ifndef WORKER_CORE_PACE_H
#define WORKER_CORE_PACE_H

#include "common/base/base.h"

enum {
    SHORTEST_TICK_US = 100,
    LONGEST_TICK_US = 100 * 1000, /* no row waits longer than this to be sent */
    LINGER_US = 1000 * 1000       /* after the last push, before the timer stops */
};

/* Start from all zeros. */
struct pace {
    uint64_t head; /* at the last check */
    int64_t linger_until_us;
    uint64_t tick_head; /* the head when the timer's current period began */
    int64_t tick_began_us;
    int64_t tick_us;
};

/* When to check the ring again, unless a push first takes the head as far as `wake_at`. */
struct next_check {
    int64_t at_us; /* or NEVER */
    uint64_t wake_at;
};

/* Returns when the progress thread should next check the ring: by a timer while pushes keep coming,
 * and else only once a push wakes it. Call at each check, with the ring's `head`, from which it
 * updates the recent rate in `pace`. */
static inline struct next_check pace_next_check(struct pace *pace, uint64_t head, size_t ring_size,
                                                int64_t now_us)
{
    if (head != pace->head)
        pace->linger_until_us = now_us + LINGER_US;
    pace->head = head;

    uint64_t bytes = head - pace->tick_head;
    int64_t elapsed_us = now_us - pace->tick_began_us;
    if (elapsed_us >= pace->tick_us || bytes >= ring_size / 4) {
        double wanted_us =
            bytes ? (double)elapsed_us * (double)ring_size / 4 / (double)bytes : LONGEST_TICK_US;
        pace->tick_us = (int64_t)MIN(MAX(wanted_us, SHORTEST_TICK_US), LONGEST_TICK_US);
        pace->tick_head = head;
        pace->tick_began_us = now_us;
    }
    if (now_us >= pace->linger_until_us)
        return (struct next_check){NEVER, head + 1};
    return (struct next_check){pace->tick_began_us + pace->tick_us, head + ring_size / 2};
}

#endif
