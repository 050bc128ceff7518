/* The thread that watches fences pass, oldest first. It polls: a callback would hold up the
 * caller's stream, and never run after a fault. */
#include "worker/cuda/gpu.h"

enum {
    FIRST_NAP_NS = 20 * 1000,
    LONGEST_NAP_NS = 1000 * 1000,
    IDLE_NAPS = 16 /* before it sleeps; until then a push needs no system call to wake it */
};

static void nap(int naps_so_far)
{
    long length = MIN((long)FIRST_NAP_NS << naps_so_far, LONGEST_NAP_NS);
    nanosleep(&(struct timespec){.tv_nsec = length}, NULL);
}

/* A fault spoils the whole context, so every later fence of that GPU fails as well. */
static bool settle(struct fence *fence, uint64_t index)
{
    struct gpu *gpu = fence->gpu;
    CUstreamCaptureMode mode;
    if (!gpu->fault.code && gpu_enter(gpu, &mode, &gpu->fault) == 0) {
        CUresult result = driver.EventQuery(gpu->events[index % MAX_FENCES]);
        gpu_leave(mode);
        if (result == CUDA_ERROR_NOT_READY)
            return false;
        if (driver_check(result, "the stream of a push", &gpu->fault) != 0)
            error_prefix(&gpu->fault, "on GPU %d, ", gpu->ordinal);
    }
    fence->failed = gpu->fault.code != 0;
    return true;
}

static bool is_idle(struct staging *staging)
{
    return atomic_load(&staging->settled) == atomic_load(&staging->issued);
}

/* Wakes the progress thread, unless the worker has been closed and so may have been freed. */
static void wake_progress_thread(struct staging *staging)
{
    pthread_mutex_lock(&staging->lock);
    if (!staging->dismissed)
        shared_client_wake(staging->shared);
    pthread_mutex_unlock(&staging->lock);
}

/* Returns whether any fence passed. */
static bool settle_all(struct staging *staging)
{
    uint64_t first = atomic_load(&staging->settled);
    uint64_t issued = atomic_load(&staging->issued);
    uint64_t next = first;
    while (next < issued && settle(&staging->fences[next % MAX_FENCES], next))
        atomic_store(&staging->settled, ++next);
    if (next > first)
        wake_progress_thread(staging);
    return next > first;
}

/* Returns false once it is dismissed and has nothing to watch. */
static bool await_fences(struct staging *staging, bool may_sleep)
{
    pthread_mutex_lock(&staging->lock);
    /* A push stores `issued` and then loads `asleep`; this does the reverse. */
    staging->asleep = may_sleep;
    while (may_sleep && is_idle(staging) && !staging->dismissed)
        pthread_cond_wait(&staging->alarm, &staging->lock);
    staging->asleep = false;
    bool needed = !staging->dismissed || !is_idle(staging);
    pthread_mutex_unlock(&staging->lock);
    return needed;
}

void watcher_run(struct staging *staging)
{
    int naps = 0;
    while (await_fences(staging, naps == IDLE_NAPS)) {
        naps = settle_all(staging) ? 0 : MIN(naps + 1, IDLE_NAPS);
        nap(naps);
    }
}

void watcher_wake(struct staging *staging)
{
    if (!staging->asleep)
        return;
    pthread_mutex_lock(&staging->lock);
    pthread_cond_signal(&staging->alarm);
    pthread_mutex_unlock(&staging->lock);
}

void watcher_dismiss(struct staging *staging)
{
    pthread_mutex_lock(&staging->lock);
    staging->dismissed = true;
    pthread_cond_signal(&staging->alarm);
    pthread_mutex_unlock(&staging->lock);
}
