#include "common/compute/pool.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "common/base/list.h"

/* One call of pool_for. */
struct loop {
    struct loop *next;
    loop_body *body;
    void *context;
    size_t count;
    _Atomic size_t next_index;
    size_t helpers;
    size_t failed_index;
    struct muster_error error;
};

struct pool {
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    pthread_cond_t helper_left;
    struct task *tasks;
    struct loop *loops;
    bool stopping;
    size_t thread_count;
    pthread_t threads[];
};

/* Claims and runs a loop's iterations until none is left. A failure stops the loop, and is recorded
 * if its index is the lowest so far. */
static void run_iterations(struct pool *pool, struct loop *loop)
{
    struct muster_error error = {0};
    for (size_t index = loop->next_index++; index < loop->count; index = loop->next_index++) {
        if (loop->body(loop->context, index, &error) == 0)
            continue;
        /* Every lower index has been claimed already, and will be finished. */
        loop->next_index = loop->count;
        pthread_mutex_lock(&pool->lock);
        if (index < loop->failed_index) {
            loop->failed_index = index;
            loop->error = error;
        }
        pthread_mutex_unlock(&pool->lock);
    }
}

/* Joins a parallel loop that has iterations left, runs them until there are none, and returns true.
 * Returns false if there is no such loop. Call with the pool's lock, which it releases
 * meanwhile. */
static bool help_with_loop(struct pool *pool)
{
    struct loop *loop = pool->loops;
    while (loop && loop->next_index >= loop->count)
        loop = loop->next;
    if (!loop)
        return false;
    loop->helpers++;
    pthread_mutex_unlock(&pool->lock);
    run_iterations(pool, loop);
    pthread_mutex_lock(&pool->lock);
    loop->helpers--;
    pthread_cond_broadcast(&pool->helper_left);
    return true;
}

/* Runs the oldest queued task, or returns false. Call with the pool's lock, which it releases
 * meanwhile. */
static bool run_oldest_task(struct pool *pool)
{
    struct task *task = pool->tasks;
    if (!task)
        return false;
    DOUBLY_REMOVE(pool->tasks, task);
    pthread_mutex_unlock(&pool->lock);
    task->run(task);
    pthread_mutex_lock(&pool->lock);
    return true;
}

/* The body of each of the pool's threads: runs tasks and loops until the pool stops. */
static void *pool_thread(void *argument)
{
    struct pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    for (;;) {
        /* Tasks first: a loop always has its own thread, but a task has none yet. */
        if (run_oldest_task(pool) || help_with_loop(pool))
            continue;
        if (pool->stopping)
            break;
        pthread_cond_wait(&pool->has_work, &pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

struct pool *pool_new(size_t threads)
{
    struct pool *pool = calloc(1, sizeof *pool + threads * sizeof pool->threads[0]);
    if (!pool)
        return NULL;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->has_work, NULL);
    pthread_cond_init(&pool->helper_left, NULL);
    for (; pool->thread_count < threads; pool->thread_count++) {
        if (pthread_create(&pool->threads[pool->thread_count], NULL, pool_thread, pool) != 0) {
            pool_free(pool);
            return NULL;
        }
    }
    pool_name_threads(pool, "muster-pool");
    return pool;
}

void pool_stop(struct pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    pool->thread_count = 0;
    while (pool_run_one(pool))
        continue;
}

void pool_free(struct pool *pool)
{
    if (!pool)
        return;
    pool_stop(pool);
    pthread_cond_destroy(&pool->helper_left);
    pthread_cond_destroy(&pool->has_work);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

void pool_name_threads(struct pool *pool, const char *name)
{
    for (size_t i = 0; i < pool->thread_count; i++)
        pthread_setname_np(pool->threads[i], name);
}

size_t pool_width(const struct pool *pool)
{
    return MAX(pool->thread_count, 1);
}

void pool_submit(struct pool *pool, struct task *task)
{
    pthread_mutex_lock(&pool->lock);
    DOUBLY_APPEND(pool->tasks, task);
    pthread_cond_signal(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
}

bool pool_run_one(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    bool ran = run_oldest_task(pool);
    pthread_mutex_unlock(&pool->lock);
    return ran;
}

int pool_for(struct pool *pool, size_t count, loop_body *body, void *context,
             struct muster_error *error)
{
    struct loop loop = {.body = body, .context = context, .count = count, .failed_index = SIZE_MAX};
    pthread_mutex_lock(&pool->lock);
    SINGLY_PREPEND(pool->loops, &loop);
    if (count > 1)
        pthread_cond_broadcast(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);

    run_iterations(pool, &loop);

    pthread_mutex_lock(&pool->lock);
    SINGLY_REMOVE(pool->loops, &loop);
    while (loop.helpers)
        pthread_cond_wait(&pool->helper_left, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
    return error_copy(error, &loop.error);
}
