/* The state of staging and of each GPU, and the functions that the files of worker/cuda share. */
#ifndef WORKER_CUDA_GPU_H
#define WORKER_CUDA_GPU_H

#include "common/cuda/driver.h"
#include "worker/cuda/staging.h"

enum { MAX_GPUS = MAX_DEVICE_RINGS, MAX_PUSH_STREAMS = 32, MAX_FENCES = 1024 };

/* How a GPU's bytes reach the link, best first: by GPUDirect, with a dma-buf or a peer-memory
 * module, or through the host ring, pinned or not. */
enum path { PATH_DMABUF, PATH_PEERMEM, PATH_PINNED, PATH_PAGEABLE };

/* Which path a GPU has, and why. The shared client's lock guards it, but where it says. */
struct gpu_path {
    /* The search for a direct path, which a push makes. */
    bool was_searched;
    const struct transport *searched_transport; /* of the link that the last search was on */
    char searched_nic[sizeof(struct link_port){0}.nic];
    struct buffer search_notes;  /* why better paths were not taken */
    struct muster_error refusal; /* set if GPUDirect is required and the search found none */
    bool was_found;              /* from then on the ring's size and export are fixed */

    /* The proof that a link can read the ring, which the progress thread makes. */
    uint64_t seed;           /* of the pattern before the ring; 0 unless links are to be proved */
    bool awaits_proof;       /* the present link has no verdict yet */
    bool is_readable;        /* the last verdict */
    struct muster_error why; /* it is not readable */
    int lost_probes;         /* test writes in a row that ended with their link */

    _Atomic bool may_have_changed; /* tells the next push to look at the above */
    bool is_direct;                /* what pushes do; push_lock guards it */
};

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
    size_t ring_capacity;   /* the largest that the ring can be */
    CUstream own_stream;    /* for the test pattern, and for copies from the ring to the host */
    struct device_ring ring;
    struct gpu_path path;
    void *reset_mark;                  /* a pinned page, which a reset of the GPU unpins; or NULL */
    CUdeviceptr device_mark;           /* serves instead where nothing can be pinned; or 0 */
    unsigned long long device_mark_id; /* which no later allocation at its address has */
    struct muster_error fault;         /* written by the poller; readable once a fence has failed */
};

/* Whether the current push copies to this GPU's own ring (GPUDirect), and not to the host's. */
static inline bool gpu_is_direct(const struct gpu *gpu)
{
    return gpu->path.is_direct;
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

enum { MAX_HOST_COPY_SPANS = 256 };
enum host_copy_state { HOST_COPY_NONE, HOST_COPY_QUEUED, HOST_COPY_RUNNING, HOST_COPY_ENDED };

/* A copy of spans from one GPU's ring to their places in the host ring. The poller thread has it
 * while it is queued or running, and the progress thread otherwise. */
struct host_copy {
    _Atomic enum host_copy_state state;
    struct gpu *gpu;
    size_t count;
    struct span spans[MAX_HOST_COPY_SPANS];
    struct muster_error fault;
};

struct staging {
    struct shared_client *shared; /* the poller thread must not use it once `stopping` is set */
    enum gpudirect gpudirect;
    struct current_push current;

    struct gpu *gpus[MAX_GPUS]; /* added to under both of the shared client's locks */
    size_t gpu_count;
    struct span spans[MAX_SPANS];

    /* A second mapping of the host ring, since copies may still run after the worker unmaps its
     * own. */
    uint8_t *host_ring;
    size_t host_ring_size;
    struct gpu *pinned_by; /* whose context pinned that mapping, or NULL */
    struct muster_error pin_failure;
    struct host_copy host_copy;

    /* A queue with three cursors. Storing one releases the fences before it to the next thread. */
    struct fence fences[MAX_FENCES];
    _Atomic uint64_t issued;    /* by pushes */
    _Atomic uint64_t completed; /* by the poller thread, once a fence has completed or failed */
    _Atomic uint64_t released;  /* by the progress thread, once the frame may be sent */

    /* The shared client's lock guards these. */
    struct buffer notes;    /* of all GPUs */
    struct gpu *probed;     /* whose test write is under way, or NULL */
    uint32_t probe_attempt; /* numbers the link that it is on */
    int64_t probe_deadline;
    struct request *abort; /* the last one that a failed copy called for */
    uint32_t aborted_handle;
    bool awaits_abort; /* the frame at `lost_frame` waits for its dataset's abort */
    uint64_t lost_frame;

    /* The lock of the process's list of stagings guards these. */
    struct staging *next;
    bool is_closed;
    bool has_poller; /* it has been started, and not joined */
    pthread_t poller;

    pthread_mutex_t lock; /* guards `stopping`; no other lock is taken under it */
    pthread_cond_t wakeup;
    _Atomic bool asleep;
    bool stopping;
};

/* staging.c */

/* With push_lock held: finds the GPU with this ordinal. If it is new, checks that `stream` can be
 * used with it, and sets it up. Only this changes what gpu_is_direct says. */
int staging_find_gpu(struct staging *staging, int ordinal, CUstream stream, struct gpu **out,
                     struct muster_error *error);

/* gpu.c */

/* Allocates the struct gpu for a CUDA device, and retains the device's primary context. It
 * allocates nothing on the GPU. */
int gpu_open(int ordinal, struct gpu **out, struct muster_error *error);

/* Frees the GPU's CUDA events, its ring buffer and `gpu` itself, and releases its context. This may
 * wait for every stream of the GPU. */
void gpu_close(struct gpu *gpu);

/* As gpu_close, for a GPU that has been reset, which destroyed its events and its ring. */
void gpu_forget(struct gpu *gpu);

/* Makes the GPU's context current, and relaxes this thread's capture mode, so that its calls cannot
 * invalidate another thread's graph capture. `*saved` gets the old mode, for gpu_leave. */
int gpu_enter(const struct gpu *gpu, CUstreamCaptureMode *saved, struct muster_error *error);

/* Restores the capture mode and the context that gpu_enter replaced. */
void gpu_leave(CUstreamCaptureMode saved);

/* The rest of gpu.c's functions need the GPU's context to be current. */

/* Creates the GPU's pool of CUDA events, which pushes record to learn when their copies finish. */
int gpu_make_events(struct gpu *gpu, struct muster_error *error);

/* gpu_ring.c. These need the GPU's context to be current, unless they say otherwise. */

/* Allocates the ring buffer on the GPU that the NIC sends from with GPUDirect: `size` bytes, or as
 * few as `min_size` if memory is short. Does nothing if the GPU has one. */
int gpu_make_ring(struct gpu *gpu, size_t size, size_t min_size, struct muster_error *error);

/* Exports the GPU's ring as a dma-buf, for a NIC to register. */
int gpu_export_ring(struct gpu *gpu, struct muster_error *error);

/* Closes the dma-buf of the GPU's ring, if there is one. It makes no CUDA call. */
void gpu_unexport_ring(struct gpu *gpu);

/* Copies the test pattern of `seed` to the room before the GPU's ring, and waits for that copy.
 * Streams share hardware queues, so it may be held up by the caller's work. The wait then fails, as
 * the shared client's do, with MUSTER_E_TIMEOUT or MUSTER_E_INTERRUPTED. Call without `lock`. */
int gpu_write_probe_pattern(struct gpu *gpu, uint64_t seed, const struct shared_client *shared,
                            struct muster_error *error);

/* path.c */

/* With push_lock held: sets the path of the GPU's pushes to suit the link. At the first push, and
 * on each new NIC until a direct path has worked, it searches for one, which may allocate GPU
 * memory and wait for the aggregator. Fails if such a wait does, or if GPUDirect is required and
 * was not found. */
int path_update(struct staging *staging, struct gpu *gpu, struct muster_error *error);

/* notes.c */

/* The name of a way to send GPU data, as muster_stats reports it: "dmabuf", "peermem", "pinned" or
 * "pageable". */
const char *path_name(enum path path);

/* With `lock` held: writes the staging's notes anew, after a change in some GPU's path. */
void notes_update(struct staging *staging);

/* proof.c. Call these with `lock` held. */

/* Fails, with MUSTER_E_LIMIT, if the transport or the distance rules out GPUDirect on the link. */
int proof_check_link(const struct staging *staging, const struct gpu *gpu,
                     struct muster_error *error);

/* Has the present link, and each later one, prove that it can read the GPU's ring, before which
 * lies the pattern of `seed`. The verdict is in gpu->path. */
void proof_begin(struct gpu *gpu, uint64_t seed);

/* Undoes proof_begin, for a ring that no push has used. */
void proof_cancel(struct staging *staging, struct gpu *gpu);

/* The uplink's on_link_up. `argument` is the staging. */
void proof_on_link_up(void *argument);

/* Starts and ends test writes. Nothing is sent while a verdict is awaited. */
void proof_step(struct staging *staging, int64_t now);

/* As staging_due_at, for proof_step. */
int64_t proof_due_at(const struct staging *staging);

/* host_copy.c */

/* On the progress thread: queues a copy to the host of spans before `end` that the link cannot
 * read. Returns the position of the first frame that has to wait for that, or `end`. If the copy
 * for that frame has failed, sets `*fault`. */
uint64_t host_copy_step(struct staging *staging, uint64_t end, const struct muster_error **fault);

/* Whether the poller thread has a copy to start or to wait for. */
bool host_copy_is_pending(const struct staging *staging);

/* On the poller thread: starts a copy that is queued, and returns whether one has just ended. */
bool host_copy_poll(struct staging *staging);

/* lifetime.c */

/* Adds a staging to the process's, and starts its poller thread, which stops at exit at the
 * latest. staging_close ends it. */
int lifetime_begin(struct staging *staging, struct muster_error *error);

/* The shared client's while_waiting. Once the process is exiting there are no poller threads, and
 * this does their work for an exit handler that waits for its pushes. */
void lifetime_poll_at_exit(void);

/* With the GPU's context current: prepares to tell, after the worker's close, whether the program
 * has reset the GPU. */
void lifetime_mark_gpu(struct gpu *gpu);

/* Frees what closed workers still have on the GPU with this ordinal, unless they have copies that
 * have not run. This may wait for every stream of that GPU. */
void lifetime_free_closed(int ordinal);

/* streams.c */

/* Sets the stream's `context` and `needs_context`. Fails with MUSTER_E_INVALID if it is capturing a
 * graph, or is of neither the GPU's primary context nor a green context on that GPU. */
int stream_check(struct gpu_stream *on, struct muster_error *error);

/* As stream_check, but in the usual cases with a single driver call, after which `needs_context` is
 * false. That leaves three things for a later call on the stream to fail on: its context is not
 * current; a capture forbids the legacy stream; the handle was reused in another context. After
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

/* Polls the oldest fences, and the copy to the host. Returns whether any has ended. */
bool poller_poll(struct staging *staging);

/* The body of the poller thread: polls while there is work, and wakes the progress thread as that
 * ends, until poller_stop. */
void *poller_run(void *staging);

/* Wakes the poller thread, if it is asleep. Call after giving it work. */
void poller_wake(struct staging *staging);

/* Tells the poller thread to return. From here on it does not use the shared client. */
void poller_stop(struct staging *staging);

#endif
