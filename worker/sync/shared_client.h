/* A worker's client and ring, with the locks and waits by which threads share them. The progress
 * thread steps the client. Any other thread hands it work, wakes it, and waits for the outcome.
 *
 * Take `push_lock` before `lock`. Every wait has a deadline, can be interrupted, and releases
 * `lock` while it sleeps. */
#ifndef WORKER_SYNC_SHARED_CLIENT_H
#define WORKER_SYNC_SHARED_CLIENT_H

#include <pthread.h>

#include "worker/core/client.h"

struct shared_client {
    /* Set by the owner before the first wait, from struct muster_options. */
    int64_t timeout_ms;
    bool (*interrupted)(void *context);
    void *context;

    pthread_mutex_t push_lock; /* held for a whole push, so that the ring has one writer */
    struct ring ring;
    _Atomic uint64_t stalls, stalled_ms; /* how often, and how long, pushes have had to wait */

    int wake_fd; /* an eventfd that the progress thread polls; -1 until that thread starts */
    pthread_mutex_t lock;   /* guards `client` */
    pthread_cond_t stepped; /* broadcast after each step of a client that has connected or ended */
    struct client client;
    /* Optional, and set under `lock`. A thread that waits calls it now and then, without `lock`. */
    void (*while_waiting)(void);
};

/* Makes the locks of a zeroed shared client, and marks its descriptors as not open. */
void shared_client_init(struct shared_client *shared);

/* Destroys the locks, and closes wake_fd. The owner frees the client and the ring. */
void shared_client_destroy(struct shared_client *shared);

/* Wakes the progress thread, so that it soon sends whatever has been queued. Needs no lock. */
void shared_client_wake(struct shared_client *shared);

/* Fails if the program's `interrupted` hook asks for a wait to end. Call without `lock`. */
int shared_client_check_interrupt(const struct shared_client *shared, struct muster_error *error);

/* What a wait is for. It is called with `lock` held. */
typedef bool wait_condition(struct shared_client *shared, void *argument);

/* With `lock` held, waits until the condition is true, releasing `lock` while it sleeps. Fails if
 * the client ends, the `interrupted` hook says so, or the timeout passes. A timeout's message is
 * "timed out after N s waiting for " and then `what`. */
int shared_client_wait(struct shared_client *shared, wait_condition *condition, void *argument,
                       int64_t timeout_ms, const char *what, struct muster_error *error);

/* With `lock` held, waits until the client is logged in and, unless it only reads results, has a
 * data link to push rows over. Fails if the client ends, or the wait is interrupted or times out;
 * `what` names the awaited thing in a timeout's message. */
int shared_client_wait_until_ready(struct shared_client *shared, int64_t timeout_ms,
                                   const char *what, struct muster_error *error);

/* Wakes the progress thread, blocks the calling push until the condition is true, and adds that
 * wait to the worker's statistics of stalls. It takes `lock` itself. Fails if the client ends, or
 * the wait is interrupted or times out; `what` names the awaited thing in a timeout's message. */
int shared_client_stall(struct shared_client *shared, wait_condition *condition, void *argument,
                        const char *what, struct muster_error *error);

/* Waits for and takes the lock that lets one thread push at a time. Fails if another thread's push
 * holds it for the worker's whole timeout, or the wait is interrupted. */
int shared_client_wait_for_push_lock(struct shared_client *shared, struct muster_error *error);

/* Takes push_lock, which the caller unlocks after a success. Only if another thread holds it does
 * this read the clock and wait, and then it may time out or be interrupted. */
static inline int shared_client_lock_pushes(struct shared_client *shared,
                                            struct muster_error *error)
{
    if (pthread_mutex_trylock(&shared->push_lock) == 0)
        return 0;
    return shared_client_wait_for_push_lock(shared, error);
}

/* Sends a request and waits for its answer, and fails with the aggregator's error if there is one.
 * Frees the request; a NULL one fails as out of memory. After a success `reply`, unless it is NULL,
 * holds the answer's body, which the caller frees. Call without `lock`. */
int shared_client_call(struct shared_client *shared, struct request *request, int64_t timeout_ms,
                       struct buffer *reply, struct muster_error *error);

/* Queues a request for the aggregator, and does not wait for the answer. It takes over the request;
 * a NULL one fails as out of memory. Fails if the client has ended. Call without `lock`. */
int shared_client_post(struct shared_client *shared, struct request *request,
                       struct muster_error *error);

/* Tells the aggregator to forget a dataset's or result's handle, once it has stored this worker's
 * pushed bytes up to position `after`. Does not wait. */
void shared_client_release_handle(struct shared_client *shared, uint32_t handle, uint64_t after);

#endif
