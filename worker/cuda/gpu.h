/* The state of staging and of each GPU, and the functions that the files of worker/cuda share. */
#ifndef WORKER_CUDA_GPU_H
#define WORKER_CUDA_GPU_H

#include "common/cuda/driver.h"
#include "common/net/sockets.h"
#include "worker/cuda/staging.h"

enum { MAX_GPUS = MAX_DEVICE_RINGS, MAX_PUSH_STREAMS = 32, MAX_FENCES = 1024 };

/* How a GPU's bytes reach the link, best first: by GPUDirect, with a dma-buf or a peer-memory
 * module, or through the host ring, pinned or not. */
enum path { PATH_DMABUF, PATH_PEERMEM, PATH_PINNED, PATH_PAGEABLE };

struct gpu {
    int ordinal;
    CUdevice device;
    CUcontext context; /* the primary one, retained */
    char pci_address[32];
    size_t max_pitch;
    CUevent events[MAX_FENCES]; /* fence n records events[n % MAX_FENCES] */
    CUstream relay; /* carries the fences of other contexts' streams; NULL until there is one */
    CUstream known_streams[MAX_PUSH_STREAMS]; /* the latest that were found to be of `context` */
    size_t streams_seen;

    CUdeviceptr allocation; /* holds the ring; or 0 */
    struct device_ring ring;
    enum path path;
    struct muster_error refusal; /* set if GPUDirect is required and does not work */
    struct buffer notes; /* why better paths were not taken: for the earlier GPUs, then this one */
    struct muster_error fault; /* written by the poller; readable once a fence has failed */
};

/* Whether the NIC reads this GPU's own ring (GPUDirect), rather than a copy in host memory. */
static inline bool gpu_is_direct(const struct gpu *gpu)
{
    return gpu->path <= PATH_PEERMEM;
}

/* A CUDA event that holds back one frame until one stream has made its copies. */
struct fence {
    uint64_t position; /* of the frame */
    struct gpu *gpu;
    uint32_t handle; /* of the frame's dataset */
    bool failed;
};

/* One of the CUDA streams that a push's columns come from, and its GPU. */
struct gpu_stream {
    struct gpu *gpu;
    CUstream stream;
    const char *column; /* the name of the first that uses it */
    CUcontext context;  /* the stream's own */
    bool needs_context; /* whether `context` has to be made current for calls on the stream */
    bool has_copies;    /* in the frame that is being written */
};

/* The push in progress. The shared client's push_lock guards it. */
struct current_push {
    struct device_copier copier;
    struct device_push push;
    struct muster_error *error;
    struct muster_error fault; /* the first CUDA call that failed */
    bool is_refused;           /* for a stream that proved unusable only after the push began */
    uint64_t stalls;           /* the shared client's count, when the streams were checked */
    CUcontext entered;         /* made current until the frame ends; or NULL */
    size_t stream_count;
    struct gpu_stream streams[MAX_PUSH_STREAMS];
    uint8_t stream_of_column[MAX_COLUMNS];
};

struct staging {
    struct shared_client *shared; /* the poller thread must not use it once `stopping` is set */
    enum gpudirect gpudirect;
    struct current_push current;

    /* Added to under both of the shared client's locks. A GPU that is listed has its path. */
    struct gpu *gpus[MAX_GPUS];
    size_t gpu_count;
    struct address source; /* of the NIC nearest the first GPU */
    struct span spans[MAX_SPANS];

    /* A second mapping of the host ring, since copies may still run after the worker unmaps its
     * own. */
    uint8_t *host_ring;
    size_t host_ring_size;
    struct gpu *pinned_by; /* whose context pinned that mapping, or NULL */

    /* A queue with three cursors. Storing one releases the fences before it to the next thread. */
    struct fence fences[MAX_FENCES];
    _Atomic uint64_t issued;    /* by pushes */
    _Atomic uint64_t completed; /* by the poller thread, once a fence has completed or failed */
    _Atomic uint64_t released;  /* by the progress thread, once the frame may be sent */

    /* The last abort that a failed fence called for. The shared client's lock guards it. */
    struct request *abort;
    uint32_t aborted_handle;

    pthread_t poller;
    pthread_mutex_t lock; /* guards `stopping`; no other lock is taken under it */
    pthread_cond_t wakeup;
    _Atomic bool asleep;
    bool stopping;
};

/* staging.c */

/* With push_lock held: finds the GPU with this ordinal. If it is new, checks that `stream` can be
 * used with it, and sets it up. */
int staging_find_gpu(struct staging *staging, int ordinal, CUstream stream, struct gpu **out,
                     struct muster_error *error);

/* gpu.c */

/* Allocates the struct gpu for a CUDA device, and retains the device's primary context. It
 * allocates nothing on the GPU. */
int gpu_open(int ordinal, struct gpu **out, struct muster_error *error);

/* Frees the GPU's CUDA events, its ring buffer and `gpu` itself, and releases its context. This may
 * wait for every stream of the GPU. */
void gpu_close(struct gpu *gpu);

/* Makes the GPU's context current, and relaxes this thread's capture mode, so that its calls cannot
 * invalidate another thread's graph capture. `*saved` gets the old mode, for gpu_leave. */
int gpu_enter(const struct gpu *gpu, CUstreamCaptureMode *saved, struct muster_error *error);

/* Restores the capture mode and the context that gpu_enter replaced. */
void gpu_leave(CUstreamCaptureMode saved);

/* The rest of gpu.c's functions need the GPU's context to be current. */

/* Creates the GPU's pool of CUDA events, which pushes record to learn when their copies finish. */
int gpu_make_events(struct gpu *gpu, struct muster_error *error);

/* Allocates the ring buffer on the GPU that the NIC sends from with GPUDirect: `size` bytes, or as
 * few as `min_size` if memory is short. */
int gpu_make_ring(struct gpu *gpu, size_t size, size_t min_size, struct muster_error *error);

/* Exports the GPU's ring as a dma-buf, for a NIC to register. */
int gpu_export_ring(struct gpu *gpu, struct muster_error *error);

/* Closes the dma-buf of the GPU's ring, if there is one. It makes no CUDA call. */
void gpu_unexport_ring(struct gpu *gpu);

/* Copies a test pattern, generated from `seed`, to the end of the GPU's ring buffer, for testing
 * that the NIC can read it. It waits for that copy, but not for any stream of the caller's. */
int gpu_write_probe_pattern(struct gpu *gpu, uint64_t seed, struct muster_error *error);

/* path.c */

/* Chooses how a new GPU's data reaches the NIC: by GPUDirect if a test write works, and else
 * through host memory. Sets gpu->path, and gpu->notes to why faster ways were not taken; if
 * GPUDirect is required and does not work, stores that error in gpu->refusal. It may allocate GPU
 * memory, reconnect from another NIC, and pin host memory. Fails only if a wait for the aggregator
 * does. */
int path_choose(struct staging *staging, struct gpu *gpu, struct muster_error *error);

/* The name of a way to send GPU data, as muster_stats reports it: "dmabuf", "peermem", "pinned" or
 * "pageable". */
const char *path_name(enum path path);

/* streams.c */

/* Sets the stream's `context` and `needs_context`. Fails with MUSTER_E_INVALID if it is capturing a
 * graph, or is of neither the GPU's primary context nor a green context on that GPU. */
int stream_check(struct gpu_stream *on, struct muster_error *error);

/* As stream_check, but in the usual cases with a single driver call, after which `needs_context` is
 * false. That leaves three things for a later call on the stream to fail on: the thread has no
 * context; a capture forbids the legacy stream; the handle was reused in another context. After
 * such a failure, stream_check finds the cause. */
int stream_check_quickly(struct gpu_stream *on, struct muster_error *error);

/* Has `event`, of the GPU's primary context, complete after the work now on the stream. Heed
 * `needs_context` first. */
int stream_record(const struct gpu_stream *on, CUevent event, struct muster_error *error);

/* copy.c */

/* Enqueues the copy of bytes `offset` to `offset + size` of a GPU column's data, counted as if it
 * were contiguous. The column's memory holds `stored_rows` rows. `target` is on the same GPU if
 * that uses GPUDirect, and else on the host. */
int copy_column(const struct gpu_stream *gpu_stream, const struct muster_column *column,
                int64_t stored_rows, size_t offset, size_t size, const uint8_t *target,
                struct muster_error *error);

/* poller.c */

/* The polling thread's loop: watches the CUDA events that pushes record after their copies, and as
 * they complete or fail, wakes the progress thread to send the rows. Returns once poller_stop has
 * been called, and no event is outstanding. */
void poller_run(struct staging *staging);

/* Wakes the thread that polls GPU copies, if it is asleep. Call after recording new CUDA events. */
void poller_wake(struct staging *staging);

/* Tells the thread that polls GPU copies to return once the last has finished. From here on that
 * thread does not use the shared client. */
void poller_stop(struct staging *staging);

#endif
