/* The progress thread's part: lets frames go as their fences pass, and voids those that fail. */
#include "worker/cuda/gpu.h"

struct request *gate_fail_dataset(muster_worker *worker, uint32_t handle, uint64_t after,
                                  const struct muster_error *cause)
{
    for (muster_dataset *dataset = worker->datasets; dataset; dataset = dataset->next) {
        if (dataset->handle == handle && !dataset->refused) {
            error_set(&dataset->refusal, cause->code, "dataset \"%s\" has lost rows of rank %d: %s",
                      dataset->name, worker->config.options.rank, cause->message);
            dataset->refused = true;
        }
    }
    struct handle_request body = {.handle = handle, .number = 1, .text = cause->message};
    struct request *abort = handle_request_new(REQUEST_ABORT, after, body);
    if (abort && abort->body.failed) {
        request_free(abort);
        return NULL;
    }
    return abort;
}

/* A finish may be waiting behind the failed frame. It would make the dataset complete without those
 * rows, so the frame stays where it is until the aggregator has answered the abort. */
static bool is_aborted(struct staging *staging, const struct fence *fence)
{
    if (staging->abort && (!staging->abort->done || staging->aborted_handle == fence->handle))
        return staging->abort->done;
    request_free(staging->abort);
    staging->abort =
        gate_fail_dataset(staging->worker, fence->handle, fence->position, &fence->gpu->fault);
    staging->aborted_handle = fence->handle;
    if (staging->abort)
        client_submit(&staging->worker->client, staging->abort);
    return false;
}

void staging_move_gate(muster_worker *worker, uint64_t head)
{
    struct staging *staging = worker->staging;
    uint64_t next = atomic_load(&staging->opened);
    for (uint64_t settled = atomic_load(&staging->settled); next < settled; next++) {
        const struct fence *fence = &staging->fences[next % MAX_FENCES];
        if (fence->position >= head || (fence->failed && !is_aborted(staging, fence)))
            break;
        if (fence->failed)
            ring_void_frame(&worker->ring, fence->position);
    }
    /* A frame's fences are issued before the head passes it, so none before `head` is missed. */
    bool held = next < atomic_load(&staging->issued);
    uint64_t gate = held ? MIN(staging->fences[next % MAX_FENCES].position, head) : head;
    worker->client.uplink.gate = gate;
    atomic_store(&staging->opened, next);
}

bool staging_is_due(muster_worker *worker)
{
    struct staging *staging = worker->staging;
    uint64_t next = atomic_load(&staging->opened);
    const struct fence *fence = &staging->fences[next % MAX_FENCES];
    return next < atomic_load(&staging->settled) && fence->failed && staging->abort &&
           staging->abort->done;
}
