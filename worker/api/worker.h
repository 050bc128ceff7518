/* What libworker's files share. Locks are taken in this order: push_lock, the process's list of
 * workers, lock. Nothing that waits holds `lock`. */
#ifndef WORKER_API_WORKER_H
#define WORKER_API_WORKER_H

#include <pthread.h>

#include "common/net/resolver.h"
#include "worker/api/config.h"
#include "worker/core/client.h"
#include "worker/sync/thread.h"

struct staging;
struct step_counter;

struct muster_worker {
    struct config config;
    struct resolver resolver;
    struct ring ring;
    size_t ring_mapped_size;
    _Atomic size_t references; /* the caller's, each result's and the GPU watcher's */
    _Atomic uint32_t last_handle;
    _Atomic bool ended; /* mirrors the client's state, for pushes to see without the lock */
    bool forked;        /* this is a child's copy */
    muster_worker *next_in_process;

    pthread_t thread;
    int doorbell;             /* an eventfd that wakes the thread */
    _Atomic uint64_t wake_at; /* a push that takes the head this far rings it */

    pthread_mutex_t lock;
    pthread_cond_t changed; /* after each step of the client */
    struct client client;
    muster_dataset *datasets;
    struct step_counter *step_counters;
    struct staging *staging; /* NULL until the first push from a GPU; set under both locks */

    /* Held for a whole push, and guards each dataset's writing state. */
    pthread_mutex_t push_lock;
    struct buffer push_scratch;
    _Atomic uint64_t pushes, rows, stalls, stalled_ms;
};

enum dataset_state { DATASET_OPEN, DATASET_FINISHED, DATASET_ABORTED, DATASET_ATTACHED };

struct muster_dataset {
    muster_worker *worker;
    muster_dataset *next;
    uint32_t handle;
    char name[MAX_NAME_BYTES + 1];
    struct muster_dataset_info info;
    struct key_spec key;

    struct schema schema;
    _Atomic enum dataset_state state;
    _Atomic uint64_t pushed_to; /* the stream position after its last push */
    _Atomic bool refused;       /* storing it releases `refusal`, which then never changes */
    struct muster_error refusal;
};

/* worker.c */

/* Fails for a NULL handle, or one that belongs to the parent process. */
int worker_check(const muster_worker *worker, struct muster_error *error);
int64_t worker_timeout(const muster_worker *worker, int64_t timeout_ms);
void worker_unreference(muster_worker *worker);

/* progress.c */

int progress_start(muster_worker *worker, struct muster_error *error);
void progress_wake(muster_worker *worker);

/* wait.c */

typedef bool wait_condition(muster_worker *worker, const void *argument);

/* With `lock` held, waits for the condition. Fails if the client ends or the caller interrupts.
 * A timeout's message is "timed out after N s waiting for " and then `what`. */
int worker_wait(muster_worker *worker, wait_condition *condition, const void *argument,
                int64_t timeout_ms, const char *what, struct muster_error *error);

/* As worker_wait, for a push that cannot go on: takes `lock`, and counts the stall. */
int worker_stall(muster_worker *worker, wait_condition *condition, const void *argument,
                 const char *what, struct muster_error *error);

int worker_lock_pushes(muster_worker *worker, struct muster_error *error);

/* Sends a request and waits for its answer. Frees the request, which may be NULL for want of
 * memory. `reply` may be NULL; else the caller frees it after a success. */
int worker_call(muster_worker *worker, struct request *request, int64_t timeout_ms,
                struct buffer *reply, struct muster_error *error);

/* Sends a request and does not wait. Fails if the client has ended. */
int worker_post(muster_worker *worker, struct request *request, struct muster_error *error);

/* Tells the aggregator to forget a handle, if it knows it. */
void worker_release_handle(muster_worker *worker, uint32_t handle, uint64_t after);

/* process.c */

/* Gives this process's identity, and makes the worker safe to fork with. */
int process_enrol(muster_worker *worker, struct muster_error *error);
void process_withdraw(muster_worker *worker);

/* dataset.c */

int dataset_check(const muster_dataset *dataset, struct muster_error *error);
void datasets_on_refused(struct client *client, const struct failure *failure);
void datasets_free_all(muster_worker *worker);

#endif
