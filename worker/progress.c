/* The thread that drives the client. While pushes keep coming it looks at the ring on a short
 * timer, so that they need no system call and are sent together. Otherwise it sleeps. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "worker/cuda/staging.h"

/* At the speed of memory, a brisk tick is a small part of the ring. */
enum { LINGER_MS = 10, CALM_TICK_US = 2000, BRISK_TICK_US = 250, NO_TICK = INT32_MAX };

void progress_wake(muster_worker *worker)
{
    eventfd_write(worker->doorbell, 1);
}

/* Call with `lock` held. It is released for the sleep. */
static void sleep_until(muster_worker *worker, int64_t deadline, int64_t tick_us)
{
    const struct link *link = worker->client.uplink.link;
    struct pollfd watched[] = {
        {.fd = worker->doorbell, .events = POLLIN},
        {.fd = worker->client.channel.socket, .events = client_events(&worker->client)},
        {.fd = -1},
    };
    if (link)
        watched[2] = (struct pollfd){.fd = link->fd, .events = link->events};
    pthread_mutex_unlock(&worker->lock);
    int64_t left_ms = deadline - clock_ms();
    int64_t left_us = left_ms > tick_us / 1000 ? tick_us : MAX(left_ms, 0) * 1000;
    struct timespec left = {left_us / 1000000, left_us % 1000000 * 1000};
    ppoll(watched, COUNT_OF(watched), &left, NULL);
    eventfd_t rings;
    if (watched[0].revents)
        eventfd_read(worker->doorbell, &rings);
    pthread_mutex_lock(&worker->lock);
}

static void *run(void *argument)
{
    muster_worker *worker = argument;
    struct ring *ring = &worker->ring;
    uint64_t seen = 0;
    int64_t linger_until = 0;
    pthread_mutex_lock(&worker->lock);
    for (;;) {
        int64_t now = clock_ms();
        uint64_t head = atomic_load(&ring->head);
        /* A stream that has just begun may turn out to be a fast one. */
        bool brisk = now >= linger_until || head - seen >= ring->size / 32;
        if (head != seen)
            linger_until = now + LINGER_MS;
        seen = head;

        if (worker->staging)
            staging_move_gate(worker, head);
        int64_t deadline = client_step(&worker->client, now);
        pthread_cond_broadcast(&worker->changed);
        if (worker->client.state == CLIENT_ENDED)
            break;

        /* A push stores the head and then loads wake_at; this does the reverse. With sequential
         * consistency, one of the two sees the other. */
        bool lingering = now < linger_until;
        uint64_t wake_at = seen + (lingering ? ring->size / 2 : 1);
        atomic_store(&worker->wake_at, wake_at);
        if (atomic_load(&ring->head) >= wake_at || (worker->staging && staging_is_due(worker)))
            deadline = now;
        int64_t tick_us = brisk ? BRISK_TICK_US : CALM_TICK_US;
        sleep_until(worker, deadline, lingering ? tick_us : NO_TICK);
    }
    worker->ended = true;
    pthread_mutex_unlock(&worker->lock);
    return NULL;
}

int thread_start(pthread_t *thread, const char *name, void *(*body)(void *), void *argument,
                 struct muster_error *error)
{
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int failure = pthread_create(thread, NULL, body, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    errno = failure;
    if (failure)
        return FAIL_ERRNO(error, "cannot start the thread %s", name);
    pthread_setname_np(*thread, name);
    return 0;
}

int progress_start(muster_worker *worker, struct muster_error *error)
{
    worker->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (worker->doorbell < 0)
        return FAIL_ERRNO(error, "cannot create an eventfd");
    return thread_start(&worker->thread, "muster-worker", run, worker, error);
}
