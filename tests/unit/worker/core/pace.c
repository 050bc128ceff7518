#include "worker/core/pace.h"

#include "common/base/limits.h"
#include "tests/support/c/expect.h"

enum { SECOND_US = 1000 * 1000, PUSH_BYTES = 20000 };

#define RING_BYTES (16 * MIB)

struct tally {
    int64_t wakes; /* by a push, each of which is a system call */
    int64_t checks;
    int64_t longest_wait_us;
};

/* Simulates that many pushes, evenly spaced, and counts how the progress thread finds them. */
static struct tally push_every(int64_t interval_us, int64_t pushes)
{
    struct pace pace = {0};
    struct tally tally = {0};
    struct next_check next = pace_next_check(&pace, 0, RING_BYTES, SECOND_US);
    uint64_t head = 0;
    int64_t unsent_since = NEVER;
    for (int64_t now = 2 * SECOND_US; pushes > 0 || next.at_us != NEVER;) {
        int64_t check_at = next.at_us;
        if (pushes > 0 && now < check_at) {
            pushes--;
            head += PUSH_BYTES;
            unsent_since = MIN(unsent_since, now);
            check_at = now;
            now += interval_us;
            if (head < next.wake_at)
                continue;
            tally.wakes++;
        }
        tally.checks++;
        tally.longest_wait_us = MAX(tally.longest_wait_us, check_at - unsent_since);
        unsent_since = NEVER;
        next = pace_next_check(&pace, head, RING_BYTES, check_at);
    }
    EQUAL(unsent_since, NEVER);
    return tally;
}

Test(pace, a_steady_stream_wakes_the_thread_only_as_it_begins)
{
    for (int64_t interval_us = 2; interval_us < LINGER_US; interval_us *= 3) {
        struct tally tally = push_every(interval_us, 5000);
        TRUE(tally.wakes <= 2);
        TRUE(tally.longest_wait_us <= LONGEST_TICK_US);
    }
}

Test(pace, a_lone_push_goes_at_once_and_then_the_thread_sleeps)
{
    struct tally tally = push_every(1, 1);
    EQUAL(tally.longest_wait_us, 0);
    EQUAL(tally.checks, 1 + LINGER_US / LONGEST_TICK_US);
}
