/* On the progress thread: lets frames be sent once their GPU bytes are where the link can read
 * them, and cancels the pushes whose copies fail. */
#include "worker/cuda/gpu.h"

/* Whether the dataset of the frame at `position` may be aborted now. One abort is outstanding at a
 * time, so it must not wait for an earlier frame, which might come to need one too. */
static bool can_abort(const struct staging *staging, uint64_t position)
{
    return staging->shared->client.uplink.stored >= position &&
           (!staging->abort || staging->abort->done);
}

/* Drops the push whose frame at `position` has lost its GPU bytes, and returns whether that is
 * done. Until then it sets `fault`; call it again. The frame must first wait for the aggregator to
 * answer an abort of its dataset: a finish may be queued behind it, and would make the dataset
 * complete without the lost rows. */
static bool drop_push(struct staging *staging, uint64_t position, uint64_t head,
                      const struct muster_error *cause, struct gpu_fault *fault)
{
    uint32_t handle = ring_frame_header(&staging->shared->ring, position).handle;
    if (staging->abort && staging->abort->done && staging->aborted_handle == handle) {
        ring_cancel_push(&staging->shared->ring, position, head);
        return true;
    }
    *fault = (struct gpu_fault){handle, cause};
    staging->awaits_abort = true;
    staging->lost_frame = position;
    if (can_abort(staging, position)) {
        request_free(staging->abort);
        staging->abort = lost_rows_abort_new(handle, position, cause->message);
        staging->aborted_handle = handle;
        staging->awaits_abort = staging->abort != NULL;
        if (staging->abort)
            client_submit(&staging->shared->client, staging->abort);
    }
    return false;
}

/* Releases the fences that have ended, and returns the position of the first frame that one still
 * holds back, or `head`. */
static uint64_t release_fences(struct staging *staging, uint64_t head, struct gpu_fault *fault)
{
    uint64_t next = atomic_load(&staging->released);
    for (uint64_t completed = atomic_load(&staging->completed); next < completed; next++) {
        const struct fence *fence = &staging->fences[next % MAX_FENCES];
        if (fence->position >= head || (fence->failed && !drop_push(staging, fence->position, head,
                                                                    &fence->gpu->fault, fault)))
            break;
    }
    /* A frame's fences are issued before the head passes it, so none before `head` is missed. */
    bool held = next < atomic_load(&staging->issued);
    uint64_t limit = held ? MIN(staging->fences[next % MAX_FENCES].position, head) : head;
    atomic_store(&staging->released, next);
    return limit;
}

struct gpu_fault staging_step(struct staging *staging, uint64_t head, int64_t now)
{
    struct gpu_fault fault = {0};
    staging->awaits_abort = false;
    proof_step(staging, now);
    ring_cancel_rest(&staging->shared->ring, head);
    uint64_t fenced = release_fences(staging, head, &fault);
    uint64_t limit;
    const struct muster_error *cause;
    do {
        cause = NULL;
        limit = host_copy_step(staging, fenced, &cause);
    } while (cause && drop_push(staging, limit, head, cause, &fault));
    if (host_copy_is_pending(staging))
        poller_wake(staging);
    staging->shared->client.uplink.send_limit = limit;
    return fault;
}

int64_t staging_due_at(const struct staging *staging)
{
    bool is_due = staging->awaits_abort && can_abort(staging, staging->lost_frame);
    return is_due ? 0 : proof_due_at(staging);
}
