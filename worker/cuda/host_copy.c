/* Copies spans from a GPU's ring to their places in the host ring, for a link that cannot read that
 * GPU. It takes whatever spans it finds once their fences have completed, so a push that began
 * before the link changed needs no special care. */
#include "worker/cuda/gpu.h"

/* The first span from `position` to `end` that lies on a GPU that the link cannot read, or NULL. */
static struct span *next_unreadable_span(struct staging *staging, uint64_t position, uint64_t end)
{
    struct span *span;
    while ((span = ring_next_span(&staging->shared->ring, position, end)) &&
           (!span->device || staging->gpus[span->device->slot]->path.is_readable))
        position = span->end;
    return span;
}

static bool has_unreadable_gpu(const struct staging *staging)
{
    for (size_t i = 0; i < staging->gpu_count; i++)
        if (staging->gpus[i]->path.was_found && !staging->gpus[i]->path.is_readable)
            return true;
    return false;
}

/* Gives the poller thread the span `first` to copy, with later ones of its GPU before `end`. */
static void queue_copy(struct staging *staging, const struct span *first, uint64_t end)
{
    struct host_copy *copy = &staging->host_copy;
    copy->gpu = staging->gpus[first->device->slot];
    copy->count = 0;
    copy->fault.code = 0;
    for (const struct span *span = first; span && copy->count < MAX_HOST_COPY_SPANS;
         span = ring_next_span(&staging->shared->ring, span->end, end))
        if (span->device == first->device)
            copy->spans[copy->count++] = *span;
    copy->state = HOST_COPY_QUEUED;
}

/* Has the spans of a copy that has succeeded sent from the host ring. */
static void adopt_copy(struct staging *staging, uint64_t end)
{
    struct host_copy *copy = &staging->host_copy;
    for (size_t i = 0; i < copy->count; i++)
        ring_next_span(&staging->shared->ring, copy->spans[i].start, end)->device = NULL;
    copy->state = HOST_COPY_NONE;
}

/* Whether the span is one of those that the last copy failed for. */
static bool was_lost(const struct host_copy *copy, const struct span *span)
{
    return copy->state == HOST_COPY_ENDED && span->device == &copy->gpu->ring &&
           span->start < copy->spans[copy->count - 1].end;
}

uint64_t host_copy_step(struct staging *staging, uint64_t end, const struct muster_error **fault)
{
    const struct uplink *uplink = &staging->shared->client.uplink;
    struct host_copy *copy = &staging->host_copy;
    /* Even if a newer link could send its spans, their places must not be freed under a copy. And
     * that link may be unable to read earlier spans, of a GPU that the last one could. */
    bool is_copying = host_copy_is_pending(staging);
    if (is_copying)
        end = copy->spans[0].frame;
    else if (copy->state == HOST_COPY_ENDED && !copy->fault.code)
        adopt_copy(staging, end);
    /* Until a link is up, an earlier one's frames may yet be acknowledged, and so freed. */
    if (uplink->state != UPLINK_UP || uplink->is_held || !has_unreadable_gpu(staging))
        return end;
    const struct span *span = next_unreadable_span(staging, uplink->sent, end);
    if (!span)
        return end;
    if (is_copying)
        return span->frame;
    if (was_lost(copy, span))
        *fault = &copy->fault;
    else
        queue_copy(staging, span, end);
    return span->frame;
}

bool host_copy_is_pending(const struct staging *staging)
{
    enum host_copy_state state = staging->host_copy.state;
    return state == HOST_COPY_QUEUED || state == HOST_COPY_RUNNING;
}

/* Enqueues the copy of a span. The GPU's ring is no larger than the host's, and both sizes are
 * powers of two, so the host's wraps only where the GPU's does. */
static int enqueue_span(struct staging *staging, struct span span, struct muster_error *error)
{
    const struct gpu *gpu = staging->host_copy.gpu;
    for (size_t size; span.start < span.end; span.start += size) {
        size_t at = span.start & (gpu->ring.size - 1);
        size = MIN(span.end - span.start, gpu->ring.size - at);
        TRY(DRIVER_CALL(error, MemcpyDtoHAsync,
                        staging->host_ring + (span.start & (staging->host_ring_size - 1)),
                        (CUdeviceptr)gpu->ring.bytes + at, size, gpu->own_stream));
    }
    return 0;
}

/* With the GPU's context current: starts the copy if it is queued, and returns whether it has
 * ended. After an error it still waits for the parts that did start. */
static bool advance_copy(struct staging *staging)
{
    struct host_copy *copy = &staging->host_copy;
    for (size_t i = 0; copy->state == HOST_COPY_QUEUED && i < copy->count; i++)
        if (enqueue_span(staging, copy->spans[i], &copy->fault) != 0)
            break;
    copy->state = HOST_COPY_RUNNING;
    CUresult result = driver.StreamQuery(copy->gpu->own_stream);
    if (result == CUDA_ERROR_NOT_READY)
        return false;
    if (!copy->fault.code)
        driver_check(result, "the copy", &copy->fault);
    return true;
}

bool host_copy_poll(struct staging *staging)
{
    if (!host_copy_is_pending(staging))
        return false;
    struct host_copy *copy = &staging->host_copy;
    CUstreamCaptureMode mode;
    if (gpu_enter(copy->gpu, &mode, &copy->fault) == 0) {
        bool has_ended = advance_copy(staging);
        gpu_leave(mode);
        if (!has_ended)
            return false;
    }
    if (copy->fault.code)
        error_prefix(&copy->fault, "on GPU %d, in moving rows to the host for a new link, ",
                     copy->gpu->ordinal);
    copy->state = HOST_COPY_ENDED;
    return true;
}
