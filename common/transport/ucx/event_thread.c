#include "common/transport/ucx/event_thread.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <sys/eventfd.h>
#include <ucs/async/async_fwd.h>
#include <unistd.h>

#include "common/base/base.h"

enum { PAUSE_LIMIT_MS = 5000 };

struct pause {
    sem_t has_begun;
    sem_t may_end;
};

static pthread_mutex_t descriptors_lock = PTHREAD_MUTEX_INITIALIZER;

void lock_ucx_descriptors(void)
{
    pthread_mutex_lock(&descriptors_lock);
}

void unlock_ucx_descriptors(void)
{
    pthread_mutex_unlock(&descriptors_lock);
}

/* Waits until the semaphore is posted, or for PAUSE_LIMIT_MS. */
static void wait_for_post(sem_t *semaphore)
{
    struct timespec deadline = time_from_now(CLOCK_REALTIME, PAUSE_LIMIT_MS);
    while (sem_timedwait(semaphore, &deadline) != 0 && errno == EINTR)
        continue;
}

/* Blocks UCX's event thread, which calls it when `request_fd` is readable. It posts one semaphore
 * of the struct pause in `context` to say so, and waits for the other, for at most
 * PAUSE_LIMIT_MS. */
static void on_pause_requested(int request_fd, ucs_event_set_types_t events, void *context)
{
    (void)events;
    struct pause *pause = context;
    eventfd_t requests;
    if (eventfd_read(request_fd, &requests) != 0)
        return; /* a late event of a closed descriptor that had this number */
    sem_post(&pause->has_begun);
    wait_for_post(&pause->may_end);
}

void with_ucx_event_thread_paused(void (*action)(void *), void *argument)
{
    struct pause pause;
    sem_init(&pause.has_begun, 0, 0);
    sem_init(&pause.may_end, 0, 0);
    lock_ucx_descriptors();
    int request_fd = eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK);
    bool is_requested =
        request_fd >= 0 && ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_SPINLOCK, request_fd,
                                                       UCS_EVENT_SET_EVREAD, on_pause_requested,
                                                       &pause, NULL) == UCS_OK;
    if (is_requested)
        wait_for_post(&pause.has_begun);
    action(argument);
    sem_post(&pause.may_end);
    if (is_requested)
        ucs_async_remove_handler(request_fd, true); /* waits for the handler to return */
    if (request_fd >= 0)
        close(request_fd);
    unlock_ucx_descriptors();
    sem_destroy(&pause.has_begun);
    sem_destroy(&pause.may_end);
}
