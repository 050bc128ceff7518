#include "worker/api/progress.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "common/base/standard_descriptors.h"
#include "common/net/tls_library.h"
#include "worker/api/dataset.h"
#include "worker/core/pace.h"
#include "worker/sync/thread.h"

/* Sleeps until the control socket or the link is ready, the progress thread is woken, or the
 * deadline passes. Call with the shared client's `lock` held; it is released meanwhile. */
static void sleep_until_event(muster_worker *worker, int64_t deadline_us)
{
    const struct link *link = worker->shared.client.uplink.link;
    struct pollfd watched[] = {
        {.fd = worker->shared.wake_fd, .events = POLLIN},
        {.fd = channel_descriptor(&worker->shared.client.channel),
         .events = channel_events(&worker->shared.client.channel)},
        {.fd = -1},
    };
    if (link)
        watched[2] = (struct pollfd){.fd = link->fd, .events = link->events};
    pthread_mutex_unlock(&worker->shared.lock);
    int64_t left_us = deadline_us - clock_ns() / 1000;
    left_us = MAX(left_us, 0);
    struct timespec left = {left_us / 1000000, left_us % 1000000 * 1000};
    ppoll(watched, COUNT_OF(watched), &left, NULL);
    eventfd_t wakeups;
    if (watched[0].revents)
        eventfd_read(worker->shared.wake_fd, &wakeups);
    pthread_mutex_lock(&worker->shared.lock);
}

/* Lets the client send the frames before stream position `head` whose GPU bytes the link can read.
 * If a copy failed, aborts its dataset and records the error there. */
static void step_staging(muster_worker *worker, uint64_t head, int64_t now)
{
    struct gpu_fault fault = staging_step(worker->staging, head, now);
    if (fault.cause)
        datasets_on_gpu_fault(worker, fault.handle, fault.cause);
}

/* Whether the client lacks its connection or its link. Only then does a step open descriptors. */
static bool is_connecting(const struct client *client)
{
    return client->state != CLIENT_LOGGED_IN ||
           (!client->hello.reader && client->uplink.state != UPLINK_UP);
}

/* The body of a worker's background thread: sends rows, requests and heartbeats, handles the
 * aggregator's answers, and sleeps in between, until the client has ended. `argument` is the
 * worker. */
static void *run_progress_thread(void *argument)
{
    muster_worker *worker = argument;
    struct ring *ring = &worker->shared.ring;
    struct pace pace = {0};
    bool has_connected = false;
    pthread_mutex_lock(&worker->shared.lock);
    for (;;) {
        int64_t now_us = clock_ns() / 1000;
        uint64_t head = atomic_load(&ring->head);
        if (worker->staging)
            step_staging(worker, head, now_us / 1000);
        if (is_connecting(&worker->shared.client))
            standard_descriptors_reserve();
        int64_t deadline = client_step(&worker->shared.client, now_us / 1000);
        int64_t renewal_due = renewal_step(&worker->renewal, &worker->shared.client, now_us / 1000);
        deadline = MIN(deadline, renewal_due);
        if (worker->staging)
            deadline = MIN(deadline, staging_due_at(worker->staging));
        /* The only waiter at first is muster_connect, which each step of a login need not wake. */
        has_connected |= !is_connecting(&worker->shared.client);
        bool has_ended = worker->shared.client.state == CLIENT_ENDED;
        if (has_connected || has_ended)
            pthread_cond_broadcast(&worker->shared.stepped);
        if (has_ended)
            break;

        /* A push stores the head and then loads wake_at; this does the reverse. With sequential
         * consistency, one of the two sees the other. */
        struct next_check next = pace_next_check(&pace, head, ring->size, now_us);
        atomic_store(&worker->wake_at, next.wake_at);
        if (atomic_load(&ring->head) >= next.wake_at)
            next.at_us = now_us;
        sleep_until_event(worker, deadline <= next.at_us / 1000 ? deadline * 1000 : next.at_us);
    }
    tls_library_end_thread();
    worker->ended = true;
    pthread_mutex_unlock(&worker->shared.lock);
    return NULL;
}

int progress_start(muster_worker *worker, struct muster_error *error)
{
    worker->shared.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (worker->shared.wake_fd < 0)
        return FAIL_ERRNO(error, "cannot create an eventfd");
    return thread_start(&worker->progress_thread, "muster-worker", run_progress_thread, worker,
                        error);
}
