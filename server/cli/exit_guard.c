#include "server/cli/exit_guard.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "server/cli/cli.h"

/* The body of a guard's thread: exits the process, unless the guard is cancelled first. */
static void *exit_unless_cancelled(void *argument)
{
    const struct exit_guard *guard = argument;
    struct pollfd watched[] = {{guard->cancelled, POLLIN}, {guard->signals, POLLIN}};
    while (poll(watched, COUNT_OF(watched), guard->timeout_ms) < 0)
        continue;
    if (watched[0].revents)
        return NULL;
    struct signalfd_siginfo signal;
    if (guard->status < 0 && read(guard->signals, &signal, sizeof signal) == sizeof signal)
        _exit(EXIT_SIGNALLED + (int)signal.ssi_signo);
    _exit(guard->status);
}

int exit_guard_start(struct exit_guard *guard, struct muster_error *error)
{
    guard->cancelled = eventfd(0, EFD_CLOEXEC);
    if (guard->cancelled < 0)
        return FAIL_ERRNO(error, "cannot create an eventfd");
    if (pthread_create(&guard->thread, NULL, exit_unless_cancelled, guard) == 0)
        return 0;
    close(guard->cancelled);
    return FAIL_START(error, "cannot start a thread");
}

void exit_guard_cancel(struct exit_guard *guard)
{
    eventfd_write(guard->cancelled, 1);
    pthread_join(guard->thread, NULL);
    close(guard->cancelled);
}
