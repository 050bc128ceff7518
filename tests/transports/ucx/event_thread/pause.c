/* Pausing UCX's event thread. It is a program of its own, since the others must load UCX late. */
#include <poll.h>
#include <sys/eventfd.h>
#include <ucs/async/async_fwd.h>

#include "common/transport/ucx/event_thread.h"
#include "tests/support/c/expect.h"

static int event_fd, handled_fd;

static void on_event(int fd, ucs_event_set_types_t events, void *context)
{
    (void)events, (void)context;
    eventfd_t count;
    if (eventfd_read(fd, &count) == 0)
        eventfd_write(handled_fd, 1);
}

static bool is_handled_within(int timeout_ms)
{
    return poll(&(struct pollfd){handled_fd, POLLIN}, 1, timeout_ms) == 1;
}

static void raise_event_and_watch(void *was_handled)
{
    EQUAL(eventfd_write(event_fd, 1), 0);
    *(bool *)was_handled = is_handled_within(200);
}

Test(event_thread, an_event_during_a_pause_is_handled_only_after_it)
{
    event_fd = eventfd(0, EFD_NONBLOCK);
    handled_fd = eventfd(0, 0);
    EQUAL(ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_SPINLOCK, event_fd,
                                      UCS_EVENT_SET_EVREAD, on_event, NULL, NULL),
          UCS_OK);
    bool was_handled = true;
    with_ucx_event_thread_paused(raise_event_and_watch, &was_handled);
    TRUE(!was_handled);
    TRUE(is_handled_within(60000));
    EQUAL(ucs_async_remove_handler(event_fd, true), UCS_OK);
}
