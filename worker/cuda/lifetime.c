/* The stagings of the process, from their opening until they are freed.
 *
 * A free on a GPU may wait for all of its streams, and keep other threads from launching meanwhile.
 * If one of those streams is in a collective that needs such a launch, the process deadlocks. So
 * neither muster_close nor a thread of the library frees anything. And no such thread may be in the
 * driver when exit tears that down. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/list.h"
#include "worker/cuda/gpu.h"
#include "worker/sync/thread.h"

/* A poller thread takes longer than an instant to stop only if the driver blocks it. */
enum { STOP_MS = 2000 };

static struct stagings {
    pthread_mutex_t lock;
    struct staging *list;
    bool is_exiting;
    pthread_t exiting_thread;
} stagings = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Stops the poller thread, and returns whether it has ended within that time. */
static bool end_poller(struct staging *staging, int64_t timeout_ms)
{
    poller_stop(staging);
    struct timespec until = time_from_now(CLOCK_REALTIME, timeout_ms);
    if (staging->has_poller && pthread_timedjoin_np(staging->poller, NULL, &until) == 0)
        staging->has_poller = false;
    return !staging->has_poller;
}

static void end_pollers_at_exit(void)
{
    pthread_mutex_lock(&stagings.lock);
    stagings.is_exiting = true;
    stagings.exiting_thread = pthread_self();
    for (struct staging *staging = stagings.list; staging; staging = staging->next)
        end_poller(staging, STOP_MS);
    pthread_mutex_unlock(&stagings.lock);
}

static void forget_stagings_in_child(void)
{
    stagings = (struct stagings){.lock = PTHREAD_MUTEX_INITIALIZER};
}

/* The driver has been initialised, so this exit handler runs before any of the driver's. */
static void install_handlers(void)
{
    atexit(end_pollers_at_exit);
    pthread_atfork(NULL, NULL, forget_stagings_in_child);
}

int lifetime_begin(struct staging *staging, struct muster_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handlers);
    pthread_mutex_lock(&stagings.lock);
    int status = 0;
    staging->has_poller = !stagings.is_exiting;
    if (staging->has_poller)
        status = thread_start(&staging->poller, "muster-gpu", poller_run, staging, error);
    if (status == 0)
        SINGLY_PREPEND(stagings.list, staging);
    pthread_mutex_unlock(&stagings.lock);
    return status;
}

void lifetime_poll_at_exit(void)
{
    pthread_mutex_lock(&stagings.lock);
    if (stagings.is_exiting && pthread_equal(stagings.exiting_thread, pthread_self()))
        for (struct staging *staging = stagings.list; staging; staging = staging->next)
            if (!staging->is_closed && !staging->has_poller && poller_poll(staging))
                shared_client_wake(staging->shared);
    pthread_mutex_unlock(&stagings.lock);
}

/* Frees a staging that is in no list, and has no poller thread and no GPU. */
static void free_staging(struct staging *staging)
{
    if (staging->host_ring)
        munmap(staging->host_ring, staging->host_ring_size);
    free(staging);
}

void staging_close(struct staging *staging)
{
    for (size_t i = 0; i < staging->gpu_count; i++) {
        gpu_unexport_ring(staging->gpus[i]);
        buffer_free(&staging->gpus[i]->path.search_notes);
    }
    buffer_free(&staging->notes);
    request_free(staging->abort);
    pthread_mutex_lock(&stagings.lock);
    bool can_free = end_poller(staging, STOP_MS) && staging->gpu_count == 0;
    staging->is_closed = true;
    if (can_free)
        SINGLY_REMOVE(stagings.list, staging);
    pthread_mutex_unlock(&stagings.lock);
    if (can_free)
        free_staging(staging);
}

/* The number of the allocation at `address`, which no other ever has; or 0 if there is none. */
static unsigned long long buffer_id(CUdeviceptr address)
{
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_BUFFER_ID;
    unsigned long long id = 0;
    void *value = &id;
    return driver.PointerGetAttributes(1, &attribute, &value, address) == CUDA_SUCCESS ? id : 0;
}

void lifetime_mark_gpu(struct gpu *gpu)
{
    size_t size = (size_t)getpagesize();
    void *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page != MAP_FAILED) {
        if (driver.MemHostRegister(page, size, CU_MEMHOSTREGISTER_PORTABLE) == CUDA_SUCCESS) {
            gpu->reset_mark = page;
            return;
        }
        munmap(page, size);
    }
    CUdeviceptr byte;
    if (driver.MemAlloc(&byte, 1) == CUDA_SUCCESS) {
        gpu->device_mark = byte;
        gpu->device_mark_id = buffer_id(byte);
    }
}

/* Whether the GPU's events, stream and ring are sure to exist still. After its muster_close a
 * program may reset the GPU, which destroys them. */
static bool is_intact(const struct gpu *gpu)
{
    if (gpu->device_mark_id)
        return buffer_id(gpu->device_mark) == gpu->device_mark_id;
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    unsigned type = 0;
    void *value = &type;
    return gpu->reset_mark &&
           driver.PointerGetAttributes(1, &attribute, &value, (CUdeviceptr)gpu->reset_mark) ==
               CUDA_SUCCESS &&
           type == CU_MEMORYTYPE_HOST;
}

static bool own_stream_is_busy(const struct gpu *gpu)
{
    CUstreamCaptureMode mode;
    if (!gpu->own_stream || gpu_enter(gpu, &mode, NULL) != 0)
        return false;
    bool is_busy = driver.StreamQuery(gpu->own_stream) == CUDA_ERROR_NOT_READY;
    gpu_leave(mode);
    return is_busy;
}

/* Whether a closed staging has no copy left to run. It does not wait. */
static bool is_idle(struct staging *staging)
{
    staging->host_copy.state = HOST_COPY_NONE;
    for (size_t i = 0; i < staging->gpu_count; i++) {
        struct gpu *gpu = staging->gpus[i];
        if (!is_intact(gpu))
            gpu->fault.code = MUSTER_E_SYSTEM; /* its fences then end with no call */
        else if (own_stream_is_busy(gpu))
            return false;
    }
    poller_poll(staging);
    return atomic_load(&staging->completed) == atomic_load(&staging->issued);
}

/* Frees a GPU of an idle staging, and the host ring if that GPU pinned it. */
static void free_gpu(struct staging *staging, struct gpu *gpu)
{
    void *mark = gpu->reset_mark;
    bool has_pinned = staging->pinned_by == gpu;
    CUstreamCaptureMode mode;
    if (is_intact(gpu) && gpu_enter(gpu, &mode, NULL) == 0) {
        if (has_pinned)
            driver.MemHostUnregister(staging->host_ring);
        if (mark)
            driver.MemHostUnregister(mark);
        gpu_leave(mode);
        gpu_close(gpu);
    } else {
        gpu_forget(gpu);
    }
    if (mark)
        munmap(mark, (size_t)getpagesize());
    if (has_pinned)
        staging->pinned_by = NULL;
    if (staging->host_ring && !staging->pinned_by) {
        munmap(staging->host_ring, staging->host_ring_size);
        staging->host_ring = NULL;
    }
}

/* Frees what a closed staging has on that GPU, if it is idle. Returns whether it has no GPU now. */
static bool free_on_gpu(struct staging *staging, int ordinal)
{
    for (size_t i = 0; i < staging->gpu_count; i++) {
        struct gpu *gpu = staging->gpus[i];
        if (gpu->ordinal == ordinal && is_idle(staging)) {
            staging->gpus[i] = staging->gpus[--staging->gpu_count];
            free_gpu(staging, gpu);
        }
    }
    return staging->gpu_count == 0;
}

void lifetime_free_closed(int ordinal)
{
    /* They leave the list meanwhile, so that a free that waits holds up no close or exit. */
    struct staging *closed = NULL;
    pthread_mutex_lock(&stagings.lock);
    for (struct staging *staging = stagings.list, *next; staging; staging = next) {
        next = staging->next;
        if (staging->is_closed && end_poller(staging, 0)) {
            SINGLY_REMOVE(stagings.list, staging);
            SINGLY_PREPEND(closed, staging);
        }
    }
    pthread_mutex_unlock(&stagings.lock);

    for (struct staging *staging = closed, *next; staging; staging = next) {
        next = staging->next;
        if (free_on_gpu(staging, ordinal)) {
            free_staging(staging);
            continue;
        }
        pthread_mutex_lock(&stagings.lock);
        SINGLY_PREPEND(stagings.list, staging);
        pthread_mutex_unlock(&stagings.lock);
    }
}
