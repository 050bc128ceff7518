/* The pushing thread's part. Once a GPU is set up, it neither allocates nor waits for a stream. */
#include "worker/cuda/gpu.h"

static struct staging *staging_of(struct ring_writer *writer)
{
    return CONTAINER_OF(writer->copier, struct staging, enqueuer.copier);
}

static bool has_slots(struct shared_client *shared, void *argument)
{
    struct staging *staging = argument;
    size_t fences = atomic_load(&staging->issued) - atomic_load(&staging->opened);
    return fences + staging->enqueuer.lane_count <= MAX_FENCES &&
           ring_span_room(&shared->ring) >= staging->enqueuer.push.count;
}

static int begin_frame(struct ring_writer *writer)
{
    struct staging *staging = staging_of(writer);
    if (has_slots(staging->shared, staging))
        return 0;
    return shared_client_stall(staging->shared, has_slots, staging,
                               "earlier pushes to leave the GPU", staging->enqueuer.error);
}

/* Keeps the first CUDA error of a push. */
static int keep_fault(struct enqueuer *enqueuer, const struct lane *lane,
                      const struct muster_error *fault)
{
    if (!enqueuer->fault.code)
        error_set(&enqueuer->fault, fault->code, "on GPU %d, %s", lane->gpu->ordinal,
                  fault->message);
    return enqueuer->fault.code;
}

static int copy_around(struct staging *staging, size_t index, uint64_t position, size_t offset,
                       size_t size, struct muster_error *error)
{
    const struct device_push *push = &staging->enqueuer.push;
    const struct lane *lane = &staging->enqueuer.lanes[staging->enqueuer.lane_of_column[index]];
    bool direct = gpu_is_direct(lane->gpu);
    const uint8_t *ring = direct ? lane->gpu->ring.bytes : staging->host_ring;
    size_t ring_size = direct ? lane->gpu->ring.size : staging->host_ring_size;
    size_t at = position & (ring_size - 1);
    size_t before_wrap = MIN(size, ring_size - at);
    const struct muster_column *column = &push->given[index];
    int64_t rows = column_stored_rows(&push->columns[index], push->rows);
    TRY(copy_column(lane, column, rows, offset, before_wrap, ring + at, error));
    if (before_wrap < size)
        TRY(copy_column(lane, column, rows, offset + before_wrap, size - before_wrap, ring, error));
    if (direct)
        ring_add_span(&staging->shared->ring,
                      (struct span){position, position + size, &lane->gpu->ring});
    return 0;
}

static int copy(struct ring_writer *writer, const struct column *column, size_t offset, size_t size)
{
    struct staging *staging = staging_of(writer);
    struct enqueuer *enqueuer = &staging->enqueuer;
    size_t index = (size_t)(column - enqueuer->push.columns);
    const struct lane *lane = &enqueuer->lanes[enqueuer->lane_of_column[index]];
    struct muster_error fault;
    int status = DRIVER_CALL(&fault, CtxPushCurrent, lane->gpu->context);
    if (status == 0) {
        status = copy_around(staging, index, writer->position, offset, size, &fault);
        driver_pop_context();
    }
    return status == 0 ? 0 : keep_fault(enqueuer, lane, &fault);
}

static int record(const struct lane *lane, uint64_t index, struct muster_error *error)
{
    TRY(DRIVER_CALL(error, CtxPushCurrent, lane->gpu->context));
    int status =
        DRIVER_CALL(error, EventRecord, lane->gpu->events[index % MAX_FENCES], lane->stream);
    driver_pop_context();
    return status;
}

/* Every lane fences every frame, so that a fault voids all the rest of a push. */
static int end_frame(struct ring_writer *writer)
{
    struct staging *staging = staging_of(writer);
    struct enqueuer *enqueuer = &staging->enqueuer;
    uint64_t index = atomic_load(&staging->issued);
    for (size_t i = 0; i < enqueuer->lane_count; i++) {
        const struct lane *lane = &enqueuer->lanes[i];
        struct muster_error fault;
        if (record(lane, index, &fault) == 0)
            staging->fences[index++ % MAX_FENCES] =
                (struct fence){writer->frame_start, lane->gpu, writer->handle};
        else
            keep_fault(enqueuer, lane, &fault);
    }
    atomic_store(&staging->issued, index);
    watcher_wake(staging);
    return enqueuer->fault.code;
}

static int locate(const void *data, int *ordinal, struct muster_error *error)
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

static int assign_lane(struct staging *staging, size_t index, struct muster_error *error)
{
    struct enqueuer *enqueuer = &staging->enqueuer;
    const struct muster_column *column = &enqueuer->push.given[index];
    CUstream stream = column->stream ? column->stream : enqueuer->push.stream;
    int ordinal;
    TRY(locate(column->data, &ordinal, error));
    struct lane *lane = enqueuer->lanes;
    struct lane *end = lane + enqueuer->lane_count;
    while (lane < end && (lane->gpu->ordinal != ordinal || lane->stream != stream))
        lane++;
    enqueuer->lane_of_column[index] = (uint8_t)(lane - enqueuer->lanes);
    if (lane < end)
        return 0;
    if (enqueuer->lane_count == MAX_LANES)
        return FAIL(error, MUSTER_E_LIMIT, "one push may use %d streams", MAX_LANES);
    TRY(staging_find_gpu(staging, ordinal, stream, &lane->gpu, error));
    lane->stream = stream;
    enqueuer->lane_count++;
    if (gpu_is_direct(lane->gpu))
        enqueuer->copier.capacity = MIN(enqueuer->copier.capacity, lane->gpu->ring.size);
    return 0;
}

int staging_begin_push(struct staging *staging, const struct device_push *push,
                       struct device_copier **out, struct muster_error *error)
{
    struct enqueuer *enqueuer = &staging->enqueuer;
    enqueuer->copier =
        (struct device_copier){staging->shared->ring.size, begin_frame, copy, end_frame};
    enqueuer->push = *push;
    enqueuer->error = error;
    enqueuer->fault.code = 0;
    enqueuer->lane_count = 0;
    for (size_t i = 0; i < push->count; i++) {
        const struct column *column = &push->columns[i];
        struct muster_error problem;
        if (!(column->flags & MUSTER_DEVICE) || column->elements == 0 ||
            assign_lane(staging, i, &problem) == 0)
            continue;
        error_prefix(&problem, "column \"%s\": ", column->name);
        if (problem.code == MUSTER_E_SYSTEM)
            enqueuer->fault = problem;
        return error_copy(error, &problem);
    }
    *out = &enqueuer->copier;
    return 0;
}

const struct muster_error *staging_push_fault(const struct staging *staging)
{
    return staging->enqueuer.fault.code ? &staging->enqueuer.fault : NULL;
}
