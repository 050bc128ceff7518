/* A worker, as the files that implement the public calls see it. Locks are taken in this order:
 * shared.push_lock, the process's list of workers, shared.lock. */
#ifndef WORKER_API_WORKER_H
#define WORKER_API_WORKER_H

#include "common/net/resolver.h"
#include "worker/api/config.h"
#include "worker/api/open_counts.h"
#include "worker/api/renewal.h"
#include "worker/cuda/staging.h"
#include "worker/sync/shared_client.h"

/* One of a list of strings that a caller may still point to. */
struct kept_text {
    struct kept_text *next;
    char text[];
};

struct muster_worker {
    struct config config;
    struct resolver resolver;
    struct shared_client shared;
    size_t ring_mapped_size;      /* a transport may make the ring use less than this */
    _Atomic size_t references;    /* the caller's, and one for each result */
    _Atomic uint32_t last_handle; /* datasets and results are numbered from one counter */
    _Atomic bool ended;       /* mirrors the client's state, for pushes to see without the lock */
    bool forked;              /* this is a forked child's copy of its parent's worker */
    _Atomic bool has_aborted; /* a dataset */
    uint32_t program_words[MAX_PROGRAM_WORDS]; /* those of its login */
    muster_worker *next_in_process;
    muster_worker *_Atomic successor; /* see relogin.h; it is closed with this one */

    struct renewal renewal;

    pthread_t progress_thread;
    bool has_progress_thread; /* it has started, and has not been joined */
    _Atomic uint64_t wake_at; /* a push that takes the ring's head this far wakes that thread */

    /* Guarded by shared.lock. */
    muster_dataset *datasets;
    struct open_counts open_counts; /* only those of the first of a line of successors are used */
    struct kept_text *kept_texts;   /* that muster_stats has returned */
    struct muster_error transport_warning; /* its message is "" if there is none */
    struct staging *staging; /* NULL until the first push from a GPU; set under both locks */

    /* Written under shared.push_lock. */
    struct buffer push_scratch;
    _Atomic uint64_t pushes, rows;
};

/* Fails for a NULL worker, or one that this process inherited through a fork. */
static inline int worker_check(const muster_worker *worker, struct muster_error *error)
{
    if (!worker)
        return FAIL(error, MUSTER_E_INVALID, "the handle is NULL");
    if (worker->forked)
        return FAIL(error, MUSTER_E_INVALID,
                    "this handle belongs to the parent process; a forked child must connect anew");
    return 0;
}

/* How many milliseconds a public call may wait: its `timeout_ms`, capped at MAX_DURATION_MS, or the
 * worker's own timeout if that is negative, as MUSTER_DEFAULT_TIMEOUT is. */
static inline int64_t worker_timeout(const muster_worker *worker, int64_t timeout_ms)
{
    return timeout_ms < 0 ? worker->shared.timeout_ms : MIN(timeout_ms, MAX_DURATION_MS);
}

/* Returns the latest worker that was made to replace this one after a lost session, or the worker
 * itself if there is none. */
static inline muster_worker *worker_newest(muster_worker *worker)
{
    while (worker->successor)
        worker = worker->successor;
    return worker;
}

/* Makes a worker with a copy of these checked settings, starts its background thread, and waits
 * until it is logged in and has a transport. The caller closes `*out`. */
int worker_connect(const struct config *config, muster_worker **out, struct muster_error *error);

/* Returns a copy of the worker's settings, with the token that it last logged in with. */
struct config worker_current_config(muster_worker *worker);

/* Waits up to the timeout for the aggregator to store all of one worker's pushes, and then
 * disconnects and frees the worker, whatever the outcome. Fails if any rows were not stored.
 * Workers that replaced this one after a lost session are left to the caller. */
int worker_close(muster_worker *worker, int64_t timeout_ms, struct muster_error *error);

/* Once the worker's client has ended or is leaving: waits for its progress thread, and frees its
 * ring and GPU memory. No push may be under way. A second call does nothing. */
void worker_stop_sending(muster_worker *worker);

/* Drops one reference to the worker, and frees the struct with the last. */
void worker_unreference(muster_worker *worker);

#endif
