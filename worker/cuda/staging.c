/* Opening a worker's staging, and its list of GPUs. */
#include <stdlib.h>
#include <sys/mman.h>

#include "worker/cuda/gpu.h"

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
    int status = lifetime_begin(staging, error);
    if (status != 0)
        munmap(bytes, ring->size);
    return status;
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
    staging->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    staging->wakeup = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    int status = map_ring_and_start_poller(staging, error);
    if (status != 0) {
        free(staging);
        return status;
    }
    pthread_mutex_lock(&shared->lock);
    *out = staging;
    shared->ring.spans = staging->spans;
    shared->client.uplink.has_send_limit = true;
    shared->client.uplink.on_link_up = proof_on_link_up;
    shared->client.uplink.context = staging;
    shared->while_waiting = lifetime_poll_at_exit;
    pthread_mutex_unlock(&shared->lock);
    return 0;
}

/* With the GPU's context current: pins the host ring, unless that is done or no push may use it. A
 * GPU that goes direct needs it too, since the poller thread must not wait to pin it later. */
static void pin_host_ring(struct staging *staging, struct gpu *gpu)
{
    if (staging->pinned_by || staging->gpudirect == GPUDIRECT_REQUIRE)
        return;
    struct muster_error failure = {0};
    driver_check(driver.MemHostRegister(staging->host_ring, staging->host_ring_size,
                                        CU_MEMHOSTREGISTER_PORTABLE),
                 "pushes will wait for their stream, since pinning the ring", &failure);
    pthread_mutex_lock(&staging->shared->lock);
    staging->pinned_by = failure.code ? NULL : gpu;
    staging->pin_failure = failure;
    pthread_mutex_unlock(&staging->shared->lock);
}

/* Readies a new GPU for pushes: checks that `stream` can be used with it, creates its CUDA events,
 * and pins the host ring. Pinning and allocating may wait for the GPU, so this is also the time to
 * free what closed workers have left on it. */
static int set_up_gpu(struct staging *staging, struct gpu *gpu, CUstream stream,
                      struct muster_error *error)
{
    TRY(stream_check(&(struct gpu_stream){gpu, stream}, error));
    lifetime_free_closed(gpu->ordinal);
    CUstreamCaptureMode mode;
    TRY(gpu_enter(gpu, &mode, error));
    int status = gpu_make_events(gpu, error);
    if (status == 0) {
        lifetime_mark_gpu(gpu);
        pin_host_ring(staging, gpu);
    }
    gpu_leave(mode);
    return status;
}

/* Opens and sets up a GPU that no push has used yet, adds it to the worker's list, and sets `*out`
 * to it. The first one moves the link to the NIC nearest it. */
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
    gpu->ring.slot = (uint32_t)staging->gpu_count;
    gpu->path.may_have_changed = true;
    pthread_mutex_lock(&staging->shared->lock);
    if (staging->gpu_count == 0)
        uplink_set_gpu(&staging->shared->client.uplink, gpu->pci_address, clock_ms());
    *out = staging->gpus[staging->gpu_count++] = gpu;
    pthread_mutex_unlock(&staging->shared->lock);
    shared_client_wake(staging->shared);
    return 0;
}

int staging_find_gpu(struct staging *staging, int ordinal, CUstream stream, struct gpu **out,
                     struct muster_error *error)
{
    for (size_t i = 0; i < staging->gpu_count; i++) {
        if (staging->gpus[i]->ordinal == ordinal) {
            *out = staging->gpus[i];
            return path_update(staging, *out, error);
        }
    }
    TRY(add_gpu(staging, ordinal, stream, out, error));
    return path_update(staging, *out, error);
}

void staging_forget(struct staging *staging)
{
    for (size_t i = 0; i < staging->gpu_count; i++)
        gpu_unexport_ring(staging->gpus[i]);
}
