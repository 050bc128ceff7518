/* Enqueues a push's GPU copies and fences, on the thread that pushes. Once a GPU is set up, that
 * neither allocates memory nor waits for a stream. */
#include "worker/cuda/gpu.h"

/* Returns the worker's state for GPU pushes, given the ring writer of a GPU push in progress. */
static struct staging *staging_of(struct ring_writer *writer)
{
    return CONTAINER_OF(writer->copier, struct staging, current.copier);
}

/* A wait_condition: whether the current GPU push can write another frame of rows. That takes a free
 * CUDA event for each of its streams, and for each column a free entry in the list of byte ranges
 * that are sent from GPU memory. `argument` is the struct staging. */
static bool has_fence_and_span_slots(struct shared_client *shared, void *argument)
{
    struct staging *staging = argument;
    size_t fences = atomic_load(&staging->issued) - atomic_load(&staging->released);
    return fences + staging->current.stream_count <= MAX_FENCES &&
           ring_span_room(&shared->ring) >= staging->current.push.count;
}

/* Called before each frame of rows that a GPU push writes: blocks until earlier frames have freed
 * enough CUDA events, and entries for GPU byte ranges, to track one more. */
static int wait_for_frame_slots(struct ring_writer *writer)
{
    struct staging *staging = staging_of(writer);
    struct current_push *current = &staging->current;
    if (!has_fence_and_span_slots(staging->shared, staging))
        TRY(shared_client_stall(staging->shared, has_fence_and_span_slots, staging,
                                "earlier pushes to leave the GPU", current->error));
    /* A stall runs the program's `interrupted` hook, which may change the current context. */
    for (size_t i = 0; i < current->stream_count; i++)
        current->streams[i].needs_context |= staging->shared->stalls != current->stalls;
    return 0;
}

/* Makes the context that the caller had current again. */
static void leave_context(struct current_push *current)
{
    if (current->entered)
        driver_pop_context();
    current->entered = NULL;
}

/* Makes current the context that calls on the stream need: its own, or else the caller's. */
static int enter_context(struct current_push *current, const struct gpu_stream *gpu_stream,
                         struct muster_error *error)
{
    CUcontext needed = gpu_stream->needs_context ? gpu_stream->context : NULL;
    if (current->entered == needed)
        return 0;
    leave_context(current);
    if (needed)
        TRY(DRIVER_CALL(error, CtxPushCurrent, needed));
    current->entered = needed;
    return 0;
}

/* After a call failed on a stream that was only checked quickly: checks it in full. If it is
 * unusable, that refuses the push, which costs the dataset no other rows. */
static void check_stream_again(struct current_push *current, struct gpu_stream *gpu_stream)
{
    struct muster_error problem;
    if (stream_check(gpu_stream, &problem) != MUSTER_E_INVALID)
        return;
    error_set(current->error, problem.code, "column \"%s\": %s", gpu_stream->column,
              problem.message);
    current->is_refused = true;
}

/* Stores `fault`, prefixed with the GPU's number, as the current push's CUDA error, unless it
 * already has one. Returns the code of the stored error. */
static int record_push_fault(struct current_push *current, const struct gpu_stream *gpu_stream,
                             const struct muster_error *fault)
{
    if (!current->fault.code)
        error_set(&current->fault, fault->code, "on GPU %d, %s", gpu_stream->gpu->ordinal,
                  fault->message);
    return current->fault.code;
}

/* Enqueues the copy of `size` bytes of the current push's column `index`, from `offset` on, to
 * `position` in the send ring, wrapping round its end. With GPUDirect the bytes go to a ring on the
 * GPU instead, and the host's ring notes that this range is to be sent from there. */
static int enqueue_column_copy(struct staging *staging, size_t index, uint64_t position,
                               size_t offset, size_t size, struct muster_error *error)
{
    const struct device_push *push = &staging->current.push;
    const struct gpu_stream *gpu_stream =
        &staging->current.streams[staging->current.stream_of_column[index]];
    TRY(enter_context(&staging->current, gpu_stream, error));
    bool direct = gpu_is_direct(gpu_stream->gpu);
    const uint8_t *ring = direct ? gpu_stream->gpu->ring.bytes : staging->host_ring;
    size_t ring_size = direct ? gpu_stream->gpu->ring.size : staging->host_ring_size;
    size_t at = position & (ring_size - 1);
    size_t before_wrap = MIN(size, ring_size - at);
    const struct muster_column *column = &push->given[index];
    int64_t rows = column_stored_rows(&push->columns[index], push->rows);
    TRY(copy_column(gpu_stream, column, rows, offset, before_wrap, ring + at, error));
    if (before_wrap < size)
        TRY(copy_column(gpu_stream, column, rows, offset + before_wrap, size - before_wrap, ring,
                        error));
    if (direct)
        ring_add_span(&staging->shared->ring,
                      (struct span){position, position + size, &gpu_stream->gpu->ring});
    return 0;
}

/* Enqueues, on the column's CUDA stream, the copy of `size` bytes of a GPU column, from `offset`
 * on, to the writer's position in the send ring. Returns 0, the code of a refusal, or that of a
 * CUDA error, which it also stores in the current push. */
static int copy_device_column(struct ring_writer *writer, const struct column *column,
                              size_t offset, size_t size)
{
    struct staging *staging = staging_of(writer);
    struct current_push *current = &staging->current;
    size_t index = (size_t)(column - current->push.columns);
    struct gpu_stream *gpu_stream = &current->streams[current->stream_of_column[index]];
    struct muster_error fault;
    int status = enqueue_column_copy(staging, index, writer->position, offset, size, &fault);
    if (status != 0 && !gpu_stream->needs_context) {
        check_stream_again(current, gpu_stream);
        if (current->is_refused)
            return MUSTER_E_INVALID;
        if (driver_current_context() != gpu_stream->context)
            status = enqueue_column_copy(staging, index, writer->position, offset, size, &fault);
    }
    gpu_stream->has_copies = true;
    return status == 0 ? 0 : record_push_fault(current, gpu_stream, &fault);
}

/* Records a CUDA event that completes once the copies enqueued so far on the stream have. `index`
 * counts the events recorded, and chooses one of the GPU's reusable events. Even a stream that
 * proves unusable gets it, since its copies may yet write to the ring. */
static int record_fence_event(struct current_push *current, struct gpu_stream *gpu_stream,
                              uint64_t index, struct muster_error *error)
{
    CUevent event = gpu_stream->gpu->events[index % MAX_FENCES];
    TRY(enter_context(current, gpu_stream, error));
    int status = stream_record(gpu_stream, event, error);
    if (status == 0 || gpu_stream->needs_context)
        return status;
    check_stream_again(current, gpu_stream);
    TRY(enter_context(current, gpu_stream, error));
    return stream_record(gpu_stream, event, error);
}

/* Called after each frame of rows that a GPU push writes: records a CUDA event on each of the
 * push's streams, so that the frame is not sent before its copies finish, and wakes the thread that
 * polls those events. Returns the code of the push's first CUDA error or its refusal, or 0. Even a
 * stream that copied nothing to this frame gets an event, so that an error cancels all the rest of
 * a push. */
static int issue_frame_fences(struct ring_writer *writer)
{
    struct staging *staging = staging_of(writer);
    struct current_push *current = &staging->current;
    uint64_t index = atomic_load(&staging->issued);
    for (size_t i = 0; i < current->stream_count; i++) {
        struct gpu_stream *gpu_stream = &current->streams[i];
        struct muster_error fault;
        if (record_fence_event(current, gpu_stream, index, &fault) == 0)
            staging->fences[index++ % MAX_FENCES] =
                (struct fence){writer->frame_start, gpu_stream->gpu, writer->handle};
        else if (gpu_stream->has_copies || !current->is_refused)
            record_push_fault(current, gpu_stream, &fault);
        gpu_stream->has_copies = false;
    }
    leave_context(current);
    atomic_store(&staging->issued, index);
    poller_wake(staging);
    return !current->fault.code && current->is_refused ? MUSTER_E_INVALID : current->fault.code;
}

/* Finds the ordinal of the GPU whose memory holds `data`. Fails if that is not GPU memory. */
static int find_gpu_of_pointer(const void *data, int *ordinal, struct muster_error *error)
{
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned type = 0;
    void *values[] = {&type, ordinal};
    TRY(DRIVER_CALL(error, PointerGetAttributes, COUNT_OF(attributes), attributes, values,
                    (CUdeviceptr)data));
    if (type != CU_MEMORYTYPE_DEVICE)
        return FAIL(error, MUSTER_E_INVALID,
                    "its data is not in a GPU's memory; leave out MUSTER_DEVICE");
    return 0;
}

/* Records which GPU and CUDA stream the current push's column `index` is on, and sets up that GPU
 * if the worker has not used it before. */
static int assign_column_stream(struct staging *staging, size_t index, struct muster_error *error)
{
    struct current_push *current = &staging->current;
    const struct muster_column *column = &current->push.given[index];
    CUstream stream = column->stream ? column->stream : current->push.stream;
    int ordinal;
    TRY(find_gpu_of_pointer(column->data, &ordinal, error));
    struct gpu_stream *gpu_stream = current->streams;
    struct gpu_stream *end = gpu_stream + current->stream_count;
    while (gpu_stream < end &&
           (gpu_stream->gpu->ordinal != ordinal || gpu_stream->stream != stream))
        gpu_stream++;
    current->stream_of_column[index] = (uint8_t)(gpu_stream - current->streams);
    if (gpu_stream < end)
        return 0;
    if (current->stream_count == MAX_PUSH_STREAMS)
        return FAIL(error, MUSTER_E_LIMIT, "one push may use %d streams", MAX_PUSH_STREAMS);
    TRY(staging_find_gpu(staging, ordinal, stream, &gpu_stream->gpu, error));
    *gpu_stream = (struct gpu_stream){gpu_stream->gpu, stream, current->push.columns[index].name};
    current->stream_count++;
    if (gpu_is_direct(gpu_stream->gpu))
        current->copier.capacity = MIN(current->copier.capacity, gpu_stream->gpu->ring.size);
    return 0;
}

/* Fails the push before it has written anything, for a problem with the column `name`. */
static int fail_for_column(struct current_push *current, const char *name,
                           struct muster_error *problem)
{
    error_prefix(problem, "column \"%s\": ", name);
    if (problem->code == MUSTER_E_SYSTEM)
        current->fault = *problem;
    return error_copy(current->error, problem);
}

int staging_begin_push(struct staging *staging, const struct device_push *push,
                       struct device_copier **out, struct muster_error *error)
{
    struct current_push *current = &staging->current;
    current->copier = (struct device_copier){staging->shared->ring.size, wait_for_frame_slots,
                                             copy_device_column, issue_frame_fences};
    current->push = *push;
    current->error = error;
    current->fault.code = 0;
    current->stream_count = 0;
    current->is_refused = false;
    struct muster_error problem;
    for (size_t i = 0; i < push->count; i++) {
        const struct column *column = &push->columns[i];
        if (column->flags & MUSTER_DEVICE && column->elements &&
            assign_column_stream(staging, i, &problem) != 0)
            return fail_for_column(current, column->name, &problem);
    }
    current->stalls = staging->shared->stalls;
    for (size_t i = 0; i < current->stream_count; i++)
        if (stream_check_quickly(&current->streams[i], &problem) != 0)
            return fail_for_column(current, current->streams[i].column, &problem);
    *out = &current->copier;
    return 0;
}

const struct muster_error *staging_push_fault(const struct staging *staging)
{
    return staging->current.fault.code ? &staging->current.fault : NULL;
}
