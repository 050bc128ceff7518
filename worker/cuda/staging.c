/* Opening and closing a worker's staging, and its list of GPUs. */
#include <stdlib.h>
#include <sys/mman.h>

#include "worker/cuda/gpu.h"
#include "worker/sync/thread.h"

enum { CLOSE_MS = 2000 };

/* Frees a worker's state for GPU pushes, and all that it holds on GPUs. No copy may be
 * outstanding. */
static void staging_free(struct staging *staging)
{
    CUstreamCaptureMode mode;
    if (staging->pinned_by && gpu_enter(staging->pinned_by, &mode, NULL) == 0) {
        driver.MemHostUnregister(staging->host_ring);
        gpu_leave(mode);
    }
    if (staging->host_ring)
        munmap(staging->host_ring, staging->host_ring_size);
    for (size_t i = 0; i < staging->gpu_count; i++)
        gpu_close(staging->gpus[i]);
    request_free(staging->abort);
    pthread_cond_destroy(&staging->wakeup);
    pthread_mutex_destroy(&staging->lock);
    free(staging);
}

/* The body of the thread that polls GPU copies: runs until it is stopped, and then frees the
 * worker's GPU state. That falls to this thread because freeing GPU memory waits for every stream,
 * which muster_close must not do. */
static void *poll_fences_then_free(void *staging)
{
    poller_run(staging);
    staging_free(staging);
    return NULL;
}

/* Maps the host's send ring a second time, for GPUs to copy into, and starts the thread that polls
 * for those copies to finish. */
static int map_ring_and_start_poller(struct staging *staging, struct muster_error *error)
{
    const struct ring *ring = &staging->shared->ring;
    void *bytes = mmap(NULL, ring->size, PROT_READ | PROT_WRITE, MAP_SHARED, ring->file, 0);
    if (bytes == MAP_FAILED)
        return FAIL(error, MUSTER_E_NO_MEMORY, "cannot map the ring for a GPU to copy into");
    madvise(bytes, ring->size, MADV_DONTFORK);
    staging->host_ring = bytes;
    staging->host_ring_size = ring->size;
    return thread_start(&staging->poller, "muster-gpu", poll_fences_then_free, staging, error);
}

int staging_open(struct shared_client *shared, enum gpudirect gpudirect, struct staging **out,
                 struct muster_error *error)
{
    TRY(driver_load(error));
    struct staging *staging = calloc(1, sizeof *staging);
    if (!staging)
        return FAIL_MEMORY(error);
    staging->shared = shared;
    staging->gpudirect = gpudirect;
    pthread_mutex_init(&staging->lock, NULL);
    pthread_cond_init(&staging->wakeup, NULL);
    int status = map_ring_and_start_poller(staging, error);
    if (status != 0) {
        staging_free(staging);
        return status;
    }
    pthread_mutex_lock(&shared->lock);
    *out = staging;
    shared->ring.spans = staging->spans;
    shared->client.uplink.has_send_limit = true;
    pthread_mutex_unlock(&shared->lock);
    return 0;
}

/* Readies a new GPU for pushes: checks that `stream` can be used with it, creates its CUDA events,
 * and chooses between GPUDirect and host memory. */
static int set_up_gpu(struct staging *staging, struct gpu *gpu, CUstream stream,
                      struct muster_error *error)
{
    TRY(stream_check(&(struct gpu_stream){gpu, stream}, error));
    CUstreamCaptureMode mode;
    TRY(gpu_enter(gpu, &mode, error));
    int status = gpu_make_events(gpu, error);
    if (status == 0)
        status = path_choose(staging, gpu, error);
    gpu_leave(mode);
    return status;
}

/* Opens and sets up a GPU that no push has used yet, adds it to the worker's list, and sets `*out`
 * to it. If GPUDirect is required and does not work, the call fails, but the GPU is still listed,
 * so that it is not tested again. */
static int add_gpu(struct staging *staging, int ordinal, CUstream stream, struct gpu **out,
                   struct muster_error *error)
{
    if (staging->gpu_count == MAX_GPUS)
        return FAIL(error, MUSTER_E_LIMIT, "one worker may push from %d GPUs; use more ranks",
                    MAX_GPUS);
    struct gpu *gpu;
    TRY(gpu_open(ordinal, &gpu, error));
    int status = set_up_gpu(staging, gpu, stream, error);
    if (status != 0) {
        gpu_close(gpu);
        return status;
    }
    pthread_mutex_lock(&staging->shared->lock);
    *out = staging->gpus[staging->gpu_count++] = gpu;
    pthread_mutex_unlock(&staging->shared->lock);
    return error_copy(error, &gpu->refusal);
}

int staging_find_gpu(struct staging *staging, int ordinal, CUstream stream, struct gpu **out,
                     struct muster_error *error)
{
    for (size_t i = 0; i < staging->gpu_count; i++) {
        if (staging->gpus[i]->ordinal == ordinal) {
            *out = staging->gpus[i];
            return error_copy(error, &(*out)->refusal);
        }
    }
    return add_gpu(staging, ordinal, stream, out, error);
}

void staging_describe(const struct staging *staging, struct gpu_report *report)
{
    enum path worst = PATH_DMABUF;
    for (size_t i = 0; i < staging->gpu_count; i++) {
        struct gpu *gpu = staging->gpus[i];
        report->notes = gpu->notes.failed ? "" : (const char *)gpu->notes.data;
        if (gpu->refusal.code)
            continue;
        worst = MAX(worst, gpu->path);
        report->path = path_name(worst);
        if (gpu_is_direct(gpu) && (!report->ring_size || gpu->ring.size < report->ring_size))
            report->ring_size = gpu->ring.size;
    }
}

void staging_forget(struct staging *staging)
{
    for (size_t i = 0; i < staging->gpu_count; i++)
        gpu_unexport_ring(staging->gpus[i]);
}

void staging_close(struct staging *staging)
{
    pthread_t poller = staging->poller;
    poller_stop(staging);
    struct timespec until = time_from_now(CLOCK_REALTIME, CLOSE_MS);
    if (pthread_timedjoin_np(poller, NULL, &until) != 0)
        pthread_detach(poller);
}
