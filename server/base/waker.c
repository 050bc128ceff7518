#include "server/base/waker.h"

#include <sched.h>

#include "server/base/lock.h"

/* Runs the callback of the waker `argument`, which was put off until this thread held no lock, and
 * lowers the waker's count of queued calls. */
static void run_queued_wake(void *argument)
{
    struct waker *waker = argument;
    waker->wake(waker);
    waker->queued_wakes--;
}

void waker_wake(struct waker *waker)
{
    waker->queued_wakes++;
    after_unlock(run_queued_wake, waker);
}

void waker_await_queued_wakes(struct waker *waker)
{
    /* The other thread has released its lock, and has only its own queued actions left to run. */
    while (waker->queued_wakes)
        sched_yield();
}
