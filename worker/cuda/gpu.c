/* What libworker holds on one GPU. */
#include "worker/cuda/gpu.h"

#include <stdlib.h>

/* Looks up the GPU's handle, PCI address and largest pitch, and retains its primary context. */
static int query_and_retain_gpu(struct gpu *gpu, struct muster_error *error)
{
    int max_pitch;
    TRY(DRIVER_CALL(error, DeviceGet, &gpu->device, gpu->ordinal));
    TRY(DRIVER_CALL(error, DeviceGetPCIBusId, gpu->pci_address, sizeof gpu->pci_address,
                    gpu->device));
    TRY(DRIVER_CALL(error, DeviceGetAttribute, &max_pitch, CU_DEVICE_ATTRIBUTE_MAX_PITCH,
                    gpu->device));
    gpu->max_pitch = (size_t)max_pitch;
    return DRIVER_CALL(error, DevicePrimaryCtxRetain, &gpu->context, gpu->device);
}

int gpu_open(int ordinal, struct gpu **out, struct muster_error *error)
{
    struct gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return FAIL_MEMORY(error);
    gpu->ordinal = ordinal;
    gpu->ring.dma_buf = -1;
    int status = query_and_retain_gpu(gpu, error);
    if (status == 0)
        *out = gpu;
    else
        free(gpu);
    return status;
}

/* Failures are ignored: after a fault, or as the process exits, every call fails. */
void gpu_close(struct gpu *gpu)
{
    gpu_unexport_ring(gpu);
    CUstreamCaptureMode mode;
    if (gpu_enter(gpu, &mode, NULL) == 0) {
        for (size_t i = 0; i < MAX_FENCES && gpu->events[i]; i++)
            driver.EventDestroy(gpu->events[i]);
        if (gpu->relay)
            driver.StreamDestroy(gpu->relay);
        if (gpu->own_stream)
            driver.StreamDestroy(gpu->own_stream);
        if (gpu->allocation)
            driver.MemFree(gpu->allocation);
        if (gpu->device_mark)
            driver.MemFree(gpu->device_mark);
        gpu_leave(mode);
    }
    gpu_forget(gpu);
}

void gpu_forget(struct gpu *gpu)
{
    driver.DevicePrimaryCtxRelease(gpu->device);
    free(gpu);
}

int gpu_enter(const struct gpu *gpu, CUstreamCaptureMode *saved, struct muster_error *error)
{
    TRY(DRIVER_CALL(error, CtxPushCurrent, gpu->context));
    *saved = CU_STREAM_CAPTURE_MODE_RELAXED;
    int status = DRIVER_CALL(error, ThreadExchangeStreamCaptureMode, saved);
    if (status != 0)
        driver_pop_context();
    return status;
}

void gpu_leave(CUstreamCaptureMode saved)
{
    driver.ThreadExchangeStreamCaptureMode(&saved);
    driver_pop_context();
}

int gpu_make_events(struct gpu *gpu, struct muster_error *error)
{
    for (size_t i = 0; i < MAX_FENCES; i++)
        TRY(DRIVER_CALL(error, EventCreate, &gpu->events[i], CU_EVENT_DISABLE_TIMING));
    return 0;
}
