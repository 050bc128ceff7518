/* The thread that drives the client. It sleeps until a socket, a caller or its pace wakes it. */
#include <poll.h>
#include <sys/eventfd.h>

#include "worker/core/pace.h"
#include "worker/cuda/staging.h"

void progress_wake(muster_worker *worker)
{
    eventfd_write(worker->doorbell, 1);
}

/* Call with `lock` held. It is released for the sleep. */
static void sleep_until(muster_worker *worker, int64_t deadline_us)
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
    int64_t left_us = deadline_us - clock_ns() / 1000;
    left_us = MAX(left_us, 0);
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
    struct pace pace = {0};
    pthread_mutex_lock(&worker->lock);
    for (;;) {
        int64_t now_us = clock_ns() / 1000;
        uint64_t head = atomic_load(&ring->head);
        if (worker->staging)
            staging_move_gate(worker, head);
        int64_t deadline = client_step(&worker->client, now_us / 1000);
        pthread_cond_broadcast(&worker->changed);
        if (worker->client.state == CLIENT_ENDED)
            break;

        /* A push stores the head and then loads wake_at; this does the reverse. With sequential
         * consistency, one of the two sees the other. */
        struct next_look next = pace_look(&pace, head, ring->size, now_us);
        atomic_store(&worker->wake_at, next.wake_at);
        if (atomic_load(&ring->head) >= next.wake_at || (worker->staging && staging_is_due(worker)))
            next.at_us = now_us;
        sleep_until(worker, deadline <= next.at_us / 1000 ? deadline * 1000 : next.at_us);
    }
    worker->ended = true;
    pthread_mutex_unlock(&worker->lock);
    return NULL;
}

int progress_start(muster_worker *worker, struct muster_error *error)
{
    worker->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (worker->doorbell < 0)
        return FAIL_ERRNO(error, "cannot create an eventfd");
    return thread_start(&worker->thread, "muster-worker", run, worker, error);
}
