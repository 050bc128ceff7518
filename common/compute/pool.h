/* A thread pool for building tables, computing metrics and reading rows, so that the ingest threads
 * never do. */
#ifndef COMMON_COMPUTE_POOL_H
#define COMMON_COMPUTE_POOL_H

#include "common/base/error.h"

struct pool;

/* Work for one thread. The submitter sets `run`, and keeps the task alive until it is called. */
struct task {
    void (*run)(struct task *task);
    struct task *prev, *next; /* in the pool's queue */
};

/* Starts a pool of that many threads. With 0, queued tasks run only when the caller runs them with
 * pool_run_one. Returns NULL if it cannot start every thread. */
struct pool *pool_new(size_t threads);

/* Runs the tasks that are still queued, and stops and joins the threads. Tasks submitted later wait
 * for pool_free. Accepts NULL. */
void pool_stop(struct pool *pool);

/* Runs the tasks that are still queued, stops the threads, and frees the pool. Accepts NULL. */
void pool_free(struct pool *pool);

/* Sets the name that `top` and debuggers show for each of the pool's threads: at most 15 bytes. */
void pool_name_threads(struct pool *pool, const char *name);

/* How many threads the pool has for a parallel loop, and at least 1. Results must never depend on
 * it. */
size_t pool_width(const struct pool *pool);

/* Queues a task, to be run by one of the pool's threads. */
void pool_submit(struct pool *pool, struct task *task);

/* Runs the oldest task on this thread. Returns false if there is none. */
bool pool_run_one(struct pool *pool);

typedef int loop_body(void *context, size_t index, struct muster_error *error);

/* Calls `body` for each index below `count`, on this thread and any idle ones, and waits for all
 * the calls. A failure stops the loop, and the one reported is that of the lowest index, whatever
 * the timing. */
int pool_for(struct pool *pool, size_t count, loop_body *body, void *context,
             struct muster_error *error);

#endif
