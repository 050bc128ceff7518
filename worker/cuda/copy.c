/* Gathers a column of any strides with the driver's own copies, so that there is no kernel to build
 * for each kind of GPU. A contiguous column takes one copy, and so does a slice such as
 * x[:, -1]. */
#include "worker/cuda/gpu.h"

enum { MAX_AXES = MUSTER_MAX_DIMS + 2 };

/* One dimension of a strided copy. The steps are in bytes. */
struct axis {
    size_t count;
    int64_t source_step;
    size_t target_step;
};

/* The shape of a strided copy, innermost axis first. Axis 0 is a run of bytes that is contiguous in
 * both source and target. */
struct box {
    size_t axis_count;
    struct axis axes[MAX_AXES];
};

/* Adds an outer dimension of `count` items, `step` bytes apart in the source, to a strided copy.
 * One that continues the last axis without a gap is merged into it. */
static void add_outer_axis(struct box *box, size_t count, int64_t step)
{
    struct axis *inner = &box->axes[box->axis_count - 1];
    if (count <= 1)
        return;
    /* Unsigned, so that absurd strides wrap and are left for the driver to refuse. */
    if ((size_t)step == inner->count * (size_t)inner->source_step)
        inner->count *= count;
    else
        box->axes[box->axis_count++] =
            (struct axis){count, step, inner->count * inner->target_step};
}

/* The shape of the copy that gathers a whole strided column into contiguous bytes. */
static struct box column_box(const struct muster_column *column, int64_t rows)
{
    size_t element = type_size(column->type);
    struct box box = {1, {{element, 1, 1}}};
    for (size_t i = column->ndim + 1; i-- > 0;)
        add_outer_axis(&box, (size_t)(i ? column->shape[i - 1] : rows),
                       (int64_t)((size_t)column->strides[i] * element));
    return box;
}

/* Enqueues a copy of `size` contiguous bytes from GPU memory at `source` to `target`, which is on
 * the same GPU if that uses GPUDirect, and else on the host. */
static int copy_contiguous(const struct gpu_stream *gpu_stream, CUdeviceptr source,
                           const uint8_t *target, size_t size, struct muster_error *error)
{
    if (gpu_is_direct(gpu_stream->gpu))
        return DRIVER_CALL(error, MemcpyDtoDAsync, (CUdeviceptr)target, source, size,
                           gpu_stream->stream);
    return DRIVER_CALL(error, MemcpyDtoHAsync, (void *)target, source, size, gpu_stream->stream);
}

/* Enqueues one copy of along.count runs of `width` bytes each. It uses the 3-D call, since the 2-D
 * one may refuse pitches that cuMemAllocPitch did not give. */
static int copy_pitched(const struct gpu_stream *gpu_stream, CUdeviceptr source,
                        const uint8_t *target, size_t width, struct axis along,
                        struct muster_error *error)
{
    if (along.count == 1)
        return copy_contiguous(gpu_stream, source, target, width, error);
    CUDA_MEMCPY3D copy = {
        .srcMemoryType = CU_MEMORYTYPE_DEVICE,
        .srcDevice = source,
        .srcPitch = (size_t)along.source_step,
        .srcHeight = along.count,
        .dstMemoryType = gpu_is_direct(gpu_stream->gpu) ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST,
        .dstDevice = (CUdeviceptr)target,
        .dstHost = (void *)target,
        .dstPitch = along.target_step,
        .dstHeight = along.count,
        .WidthInBytes = width,
        .Height = along.count,
        .Depth = 1,
    };
    return DRIVER_CALL(error, Memcpy3DAsync, &copy, gpu_stream->stream);
}

/* Chooses the longest axis of a strided copy that one pitched (2-D) CUDA copy can cover, with
 * pitches up to `max_pitch`. Returns that axis, and sets its count in `box` to 1. If there is none,
 * it returns an axis whose count is 1. */
static struct axis take_longest_pitched_axis(struct box *box, size_t max_pitch)
{
    struct axis none = {.count = 1};
    struct axis *best = &none;
    for (struct axis *axis = box->axes + 1; axis < box->axes + box->axis_count; axis++)
        if (axis->count > best->count && axis->source_step >= (int64_t)box->axes[0].count &&
            MAX((size_t)axis->source_step, axis->target_step) <= max_pitch)
            best = axis;
    struct axis taken = *best;
    best->count = 1;
    return taken;
}

/* Enqueues the GPU copies that gather a strided region, whose counts and strides are in `box`, from
 * `source` to `target`. It makes one pitched (2-D) copy for each index of the remaining axes. */
static int copy_box(const struct gpu_stream *gpu_stream, struct box box, CUdeviceptr source,
                    const uint8_t *target, struct muster_error *error)
{
    struct axis along = take_longest_pitched_axis(&box, gpu_stream->gpu->max_pitch);
    for (size_t n = 0;; n++) {
        CUdeviceptr from = source;
        const uint8_t *to = target;
        size_t rest = n;
        for (const struct axis *axis = box.axes + 1; axis < box.axes + box.axis_count; axis++) {
            from += rest % axis->count * (size_t)axis->source_step;
            to += rest % axis->count * axis->target_step;
            rest /= axis->count;
        }
        if (rest)
            return 0;
        TRY(copy_pitched(gpu_stream, from, to, box.axes[0].count, along, error));
    }
}

/* Returns the shape of the largest rectangular piece of the strided copy `whole` that starts
 * `offset` bytes into the target, and has at most `size` bytes. */
static struct box largest_box_at(struct box whole, size_t offset, size_t size)
{
    struct axis *outer = &whole.axes[whole.axis_count - 1];
    while (outer > whole.axes && (offset % outer->target_step || size < outer->target_step))
        outer--;
    size_t left = outer->count - offset / outer->target_step % outer->count;
    outer->count = MIN(left, size / outer->target_step);
    whole.axis_count = (size_t)(outer - whole.axes) + 1;
    return whole;
}

int copy_column(const struct gpu_stream *gpu_stream, const struct muster_column *column,
                int64_t stored_rows, size_t offset, size_t size, const uint8_t *target,
                struct muster_error *error)
{
    if (!column->strides)
        return copy_contiguous(gpu_stream, (CUdeviceptr)column->data + offset, target, size, error);
    struct box whole = column_box(column, stored_rows);
    for (size_t done = 0; done < size;) {
        CUdeviceptr source = (CUdeviceptr)column->data;
        for (const struct axis *axis = whole.axes; axis < whole.axes + whole.axis_count; axis++)
            source += (offset + done) / axis->target_step % axis->count * (size_t)axis->source_step;
        struct box box = largest_box_at(whole, offset + done, size - done);
        TRY(copy_box(gpu_stream, box, source, target + done, error));
        done += box.axes[box.axis_count - 1].count * box.axes[box.axis_count - 1].target_step;
    }
    return 0;
}
