/* The thread that finds out when fences complete, oldest first, and makes the copies from GPU rings
 * to the host. It polls, since a CUDA callback would hold up the caller's stream, and never run
 * after a fault. */
#include "worker/cuda/gpu.h"

enum {
    FIRST_POLL_INTERVAL_NS = 20 * 1000,
    LONGEST_POLL_INTERVAL_NS = 1000 * 1000,
    MAX_EMPTY_POLLS = 16 /* before the thread blocks; until then a push need not wake it */
};

/* Sleeps between two polls, twice as long for each poll in a row that found nothing, up to a
 * millisecond. */
static void sleep_with_backoff(int empty_polls)
{
    long length = MIN((long)FIRST_POLL_INTERVAL_NS << empty_polls, LONGEST_POLL_INTERVAL_NS);
    nanosleep(&(struct timespec){.tv_nsec = length}, NULL);
}

/* Returns whether the CUDA event that follows a push's copies has completed or failed, and sets
 * fence->failed to which. `index` is the event's sequence number. An error is stored in the GPU: it
 * ruins the whole context, so every later event of that GPU fails as well. */
static bool poll_fence(struct fence *fence, uint64_t index)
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

static bool has_work(struct staging *staging)
{
    return atomic_load(&staging->completed) != atomic_load(&staging->issued) ||
           host_copy_is_pending(staging);
}

/* Wakes the progress thread, unless the worker has been closed and so may have been freed. */
static void wake_progress_thread(struct staging *staging)
{
    pthread_mutex_lock(&staging->lock);
    if (!staging->stopping)
        shared_client_wake(staging->shared);
    pthread_mutex_unlock(&staging->lock);
}

bool poller_poll(struct staging *staging)
{
    uint64_t first = atomic_load(&staging->completed);
    uint64_t issued = atomic_load(&staging->issued);
    uint64_t next = first;
    while (next < issued && poll_fence(&staging->fences[next % MAX_FENCES], next))
        atomic_store(&staging->completed, ++next);
    return host_copy_poll(staging) || next > first;
}

/* Returns whether the poller thread should go on. If `may_sleep`, it first blocks until it has
 * work, or is told to stop. */
static bool wait_for_work(struct staging *staging, bool may_sleep)
{
    pthread_mutex_lock(&staging->lock);
    /* Other threads store their work and then load `asleep`; this does the reverse. */
    staging->asleep = may_sleep;
    while (may_sleep && !has_work(staging) && !staging->stopping)
        pthread_cond_wait(&staging->wakeup, &staging->lock);
    staging->asleep = false;
    bool goes_on = !staging->stopping;
    pthread_mutex_unlock(&staging->lock);
    return goes_on;
}

void *poller_run(void *staging)
{
    int empty_polls = 0;
    while (wait_for_work(staging, empty_polls == MAX_EMPTY_POLLS)) {
        empty_polls = poller_poll(staging) ? 0 : MIN(empty_polls + 1, MAX_EMPTY_POLLS);
        if (empty_polls == 0)
            wake_progress_thread(staging);
        sleep_with_backoff(empty_polls);
    }
    return NULL;
}

void poller_wake(struct staging *staging)
{
    if (!staging->asleep)
        return;
    pthread_mutex_lock(&staging->lock);
    pthread_cond_signal(&staging->wakeup);
    pthread_mutex_unlock(&staging->lock);
}

void poller_stop(struct staging *staging)
{
    pthread_mutex_lock(&staging->lock);
    staging->stopping = true;
    pthread_cond_signal(&staging->wakeup);
    pthread_mutex_unlock(&staging->lock);
}
