/* On the progress thread: lets frames be sent as their fences complete, and cancels those whose
 * fences fail. */
#include "worker/cuda/gpu.h"

/* Asks the aggregator to abort the dataset whose GPU copy failed at `fence`, and returns whether it
 * has answered; call again until it has. The call that submits the request, once no other abort is
 * outstanding, sets `fault`. The failed rows' frame must wait for that answer: a finish may be
 * queued behind it, and would make the dataset complete without the lost rows. */
static bool abort_dataset_of_fence(struct staging *staging, const struct fence *fence,
                                   struct gpu_fault *fault)
{
    if (staging->abort && (!staging->abort->done || staging->aborted_handle == fence->handle))
        return staging->abort->done;
    *fault = (struct gpu_fault){fence->handle, &fence->gpu->fault};
    request_free(staging->abort);
    staging->abort = lost_rows_abort_new(fence->handle, fence->position, fault->cause->message);
    staging->aborted_handle = fence->handle;
    if (staging->abort)
        client_submit(&staging->shared->client, staging->abort);
    return false;
}

struct gpu_fault staging_release_frames(struct staging *staging, uint64_t head)
{
    struct gpu_fault fault = {0};
    uint64_t next = atomic_load(&staging->released);
    for (uint64_t completed = atomic_load(&staging->completed); next < completed; next++) {
        const struct fence *fence = &staging->fences[next % MAX_FENCES];
        if (fence->position >= head ||
            (fence->failed && !abort_dataset_of_fence(staging, fence, &fault)))
            break;
        if (fence->failed)
            ring_cancel_frame(&staging->shared->ring, fence->position);
    }
    /* A frame's fences are issued before the head passes it, so none before `head` is missed. */
    bool held = next < atomic_load(&staging->issued);
    uint64_t limit = held ? MIN(staging->fences[next % MAX_FENCES].position, head) : head;
    staging->shared->client.uplink.send_limit = limit;
    atomic_store(&staging->released, next);
    return fault;
}

bool staging_can_release_more(struct staging *staging)
{
    uint64_t next = atomic_load(&staging->released);
    const struct fence *fence = &staging->fences[next % MAX_FENCES];
    return next < atomic_load(&staging->completed) && fence->failed && staging->abort &&
           staging->abort->done;
}
