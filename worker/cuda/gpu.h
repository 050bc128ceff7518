/* What the files of worker/cuda share. */
#ifndef WORKER_CUDA_GPU_H
#define WORKER_CUDA_GPU_H

#include "common/cuda/driver.h"
#include "common/net/sockets.h"
#include "worker/cuda/staging.h"

enum { MAX_GPUS = MAX_DEVICE_RINGS, MAX_LANES = 32, MAX_FENCES = 1024 };

/* Best first. */
enum path { PATH_DMABUF, PATH_PEERMEM, PATH_PINNED, PATH_PAGEABLE };

struct gpu {
    int ordinal;
    CUdevice device;
    CUcontext context; /* the primary one, retained */
    char pci_address[32];
    size_t max_pitch;
    CUevent events[MAX_FENCES]; /* fence n records events[n % MAX_FENCES] */

    CUdeviceptr allocation; /* holds the ring; or 0 */
    struct device_ring ring;
    enum path path;
    struct muster_error refusal; /* if no path is allowed */
    struct buffer notes;         /* the earlier GPUs' and then its own */
    struct muster_error fault;   /* the watcher's, until a fence that has failed releases it */
};

static inline bool gpu_is_direct(const struct gpu *gpu)
{
    return gpu->path <= PATH_PEERMEM;
}

/* Holds back one frame until one stream has made its copies. */
struct fence {
    uint64_t position; /* of the frame */
    struct gpu *gpu;
    uint32_t handle;
    bool failed;
};

/* One of the streams that a push's columns come from. */
struct lane {
    struct gpu *gpu;
    CUstream stream;
};

/* The push in progress. */
struct enqueuer {
    struct device_copier copier;
    struct device_push push;
    struct muster_error *error;
    struct muster_error fault; /* a CUDA call's failure */
    size_t lane_count;
    struct lane lanes[MAX_LANES];
    uint8_t lane_of_column[MAX_COLUMNS];
};

struct staging {
    struct shared_client *shared; /* the poller thread must not use it once `dismissed` is set */
    enum gpudirect gpudirect;
    struct enqueuer enqueuer;

    /* Added to under both of the worker's locks. A GPU that is listed has its path. */
    struct gpu *gpus[MAX_GPUS];
    size_t gpu_count;
    struct address source; /* of the NIC nearest the first GPU */
    struct span spans[MAX_SPANS];

    /* The ring again, for GPUs to copy into. They may do so after the worker has unmapped its own.
     */
    uint8_t *host_ring;
    size_t host_ring_size;
    struct gpu *pinned_by;

    /* A queue with three cursors. Storing one releases the fences before it to the next thread. */
    struct fence fences[MAX_FENCES];
    _Atomic uint64_t issued;  /* by pushes */
    _Atomic uint64_t settled; /* by the watcher */
    _Atomic uint64_t opened;  /* by the progress thread */

    /* The last abort that a failed fence called for. The worker's lock guards it. */
    struct request *abort;
    uint32_t aborted_handle;

    pthread_t watcher;
    pthread_mutex_t lock; /* for the watcher's sleep */
    pthread_cond_t alarm;
    _Atomic bool asleep;
    bool dismissed;
};

/* staging.c */

/* With push_lock held: finds a GPU, or sets it up. */
int staging_find_gpu(struct staging *staging, int ordinal, CUstream stream, struct gpu **out,
                     struct muster_error *error);

/* gpu.c */

/* Retains the context, and allocates nothing on the GPU. */
int gpu_open(int ordinal, struct gpu **out, struct muster_error *error);
void gpu_close(struct gpu *gpu);

/* Refuses a stream that is capturing a graph, or that belongs to another context. */
int gpu_check_stream(const struct gpu *gpu, CUstream stream, struct muster_error *error);

/* Makes the context current, and lets this thread make calls that would otherwise spoil another
 * thread's graph capture. gpu_leave undoes both. */
int gpu_enter(const struct gpu *gpu, CUstreamCaptureMode *saved, struct muster_error *error);
void gpu_leave(CUstreamCaptureMode saved);

/* The rest need the context to be current. */

int gpu_make_events(struct gpu *gpu, struct muster_error *error);

/* Allocates a ring of `size` bytes, or of as few as `min_size` if memory is short. */
int gpu_make_ring(struct gpu *gpu, size_t size, size_t min_size, struct muster_error *error);
int gpu_export_ring(struct gpu *gpu, struct muster_error *error);
void gpu_unexport_ring(struct gpu *gpu);

/* Puts a trial's words at the end of the ring, without waiting for any stream of the caller's. */
int gpu_write_trial(struct gpu *gpu, uint64_t seed, struct muster_error *error);

/* path.c: sets the GPU's path, or its refusal. Fails only if a wait for the aggregator does. */
int path_choose(struct staging *staging, struct gpu *gpu, struct muster_error *error);
const char *path_name(enum path path);

/* copy.c: starts to copy bytes `offset` to `offset + size` of a column's data, as they would lie
 * if it were contiguous, to `target`: in the GPU's ring if it is direct, else on the host. */
int copy_column(const struct lane *lane, const struct muster_column *column, int64_t stored_rows,
                size_t offset, size_t size, const uint8_t *target, struct muster_error *error);

/* watcher.c */

void watcher_run(struct staging *staging);

/* Call after issuing fences. */
void watcher_wake(struct staging *staging);

/* Tells it to see the last fences pass, free the staging and end. */
void watcher_dismiss(struct staging *staging);

#endif
