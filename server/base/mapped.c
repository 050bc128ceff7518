#include "server/base/mapped.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

enum { SMALLEST_PAGE_BYTES = 4096 };

static _Thread_local sigjmp_buf *volatile on_unreadable; /* set while this thread tries pages */
static struct sigaction original_action;

/* Ends this thread's trial of a mapping. Any other SIGBUS has the effect that it had before. */
static void on_bus_error(int number)
{
    if (on_unreadable)
        siglongjmp(*on_unreadable, 1);
    sigaction(number, &original_action, NULL);
    raise(number);
}

static void set_handler(void)
{
    /* The jump restores no mask, which would cost each trial a system call. */
    sigaction(SIGBUS, &(struct sigaction){.sa_handler = on_bus_error, .sa_flags = SA_NODEFER},
              &original_action);
}

bool mapped_bytes_are_readable(const uint8_t *bytes, size_t size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_handler);
    sigjmp_buf jump;
    if (sigsetjmp(jump, 0) != 0) {
        on_unreadable = NULL;
        return false;
    }
    on_unreadable = &jump;
    for (size_t at = 0; at < size;
         at += SMALLEST_PAGE_BYTES - (uintptr_t)(bytes + at) % SMALLEST_PAGE_BYTES)
        (void)((const volatile uint8_t *)bytes)[at];
    on_unreadable = NULL;
    return true;
}
