/* The doctor's checks of each GPU: its capabilities, its nearest NIC, and the path that a push from
 * it takes. */
#include "worker/cli/doctor/doctor.h"

#ifndef MUSTER_HAS_CUDA

#include "common/cuda/absent.h"

void doctor_check_gpus(struct doctor *doctor)
{
    doctor_report(doctor, "cuda", VERDICT_NOTE, CUDA_ABSENT_CURE, CUDA_ABSENT_CAUSE);
}

#else

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/cuda/driver.h"

/* Reports whether the kernel module nvidia-peermem, or its predecessor, is loaded. */
static void check_peermem(struct doctor *doctor)
{
    static const char *const signs[] = {"/sys/module/nvidia_peermem/version",
                                        "/sys/kernel/mm/memory_peers/nv_mem/version",
                                        "/sys/kernel/mm/memory_peers/nv_mem_nc/version"};
    bool loaded = false;
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        loaded |= access(signs[i], F_OK) == 0;
    if (loaded)
        doctor_report(doctor, "peermem", VERDICT_OK, NULL, "the module is loaded");
    else
        doctor_report(doctor, "peermem", VERDICT_NOTE,
                      "only if dma-buf does not work: `modprobe nvidia-peermem`",
                      "the module is not loaded");
}

static bool device_has_attribute(CUdevice device, CUdevice_attribute attribute)
{
    int value = 0;
    return driver.DeviceGetAttribute(&value, attribute, device) == CUDA_SUCCESS && value;
}

/* Reports whether the GPU can export its memory to a NIC as a dma-buf. */
static void check_dma_buf(struct doctor *doctor, int ordinal, CUdevice device)
{
    if (!device_has_attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED))
        doctor_report(doctor, "dma-buf", VERDICT_NOTE,
                      "that takes a data-centre or workstation GPU",
                      "GPU %d does not support GPUDirect RDMA", ordinal);
    else if (!device_has_attribute(device, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED))
        doctor_report(doctor, "dma-buf", VERDICT_NOTE,
                      "use NVIDIA's open kernel module on Linux 5.12 or later, or else peermem",
                      "GPU %d cannot export its memory", ordinal);
    else
        doctor_report(doctor, "dma-buf", VERDICT_OK, NULL, "GPU %d can export its memory", ordinal);
}

/* Copies test data to the GPU's memory at `bytes`, pushes it from there to the aggregator, and
 * reads it back. Fails if it differs; otherwise reports whether it went by GPUDirect or through
 * host memory. */
static int round_trip_from_gpu(struct doctor *doctor, struct gpu_findings *gpu, CUdeviceptr bytes,
                               struct muster_error *error)
{
    TRY(DRIVER_CALL(error, MemcpyHtoDAsync, bytes, round_trip_pattern(), ROUND_TRIP_BYTES, NULL));
    muster_worker *worker;
    struct muster_stats stats;
    const void *data = (const void *)bytes; // NOLINT(performance-no-int-to-ptr)
    TRY(round_trip_run(doctor, doctor->verbs_works ? "verbs" : NULL, data, MUSTER_DEVICE, &worker,
                       &stats, error));
    snprintf(gpu->nic, sizeof gpu->nic, "%s", stats.nic);
    snprintf(gpu->path, sizeof gpu->path, "%s", stats.gpu_path);
    enum verdict indirect = doctor->verbs_works ? VERDICT_WARNING : VERDICT_NOTE;
    doctor_report(doctor, "gpu push", stats.gpu_ring_size ? VERDICT_OK : indirect,
                  stats.gpu_ring_size
                      ? NULL
                      : "GPUDirect needs verbs, a NIC near the GPU, and dma-buf or peermem",
                  "1 MiB from GPU %d came back intact, over %s by the %s path%s%s", gpu->ordinal,
                  stats.transport, stats.gpu_path, *stats.gpu_notes ? ". " : "", stats.gpu_notes);
    return muster_close(worker, MUSTER_DEFAULT_TIMEOUT, error);
}

/* Allocates a buffer on the GPU, tests that data pushed from it comes back intact from the
 * aggregator, reports a success, and frees the buffer. The GPU's context must be current. */
static int allocate_and_round_trip(struct doctor *doctor, struct gpu_findings *gpu,
                                   struct muster_error *error)
{
    CUdeviceptr bytes;
    TRY(DRIVER_CALL(error, MemAlloc, &bytes, ROUND_TRIP_BYTES));
    int status = round_trip_from_gpu(doctor, gpu, bytes, error);
    driver.MemFree(bytes);
    return status;
}

/* Tests, in the GPU's primary context, that data pushed from its memory comes back intact from the
 * aggregator. It reports a success, and returns a failure for the caller to report. */
static int check_gpu_push(struct doctor *doctor, struct gpu_findings *gpu, CUdevice device,
                          struct muster_error *error)
{
    CUcontext context;
    TRY(DRIVER_CALL(error, DevicePrimaryCtxRetain, &context, device));
    int status = DRIVER_CALL(error, CtxPushCurrent, context);
    if (status == 0) {
        status = allocate_and_round_trip(doctor, gpu, error);
        driver_pop_context();
    }
    driver.DevicePrimaryCtxRelease(device);
    return status;
}

/* Reports one GPU's name, its support for dma-buf, and its distance from a NIC. If test data may be
 * pushed to the aggregator, it also tests a push from this GPU. A failure is returned, for the
 * caller to report. */
static int check_gpu(struct doctor *doctor, int ordinal, struct muster_error *error)
{
    CUdevice device;
    char name[128];
    struct gpu_findings gpu = {ordinal};
    TRY(DRIVER_CALL(error, DeviceGet, &device, ordinal));
    TRY(DRIVER_CALL(error, DeviceGetName, name, sizeof name, device));
    TRY(DRIVER_CALL(error, DeviceGetPCIBusId, gpu.pci_address, sizeof gpu.pci_address, device));
    doctor_report(doctor, "cuda", VERDICT_OK, NULL, "GPU %d is %s at %s, with CUDA %d.%d", ordinal,
                  name, gpu.pci_address, driver.version / 1000, driver.version % 1000 / 10);
    check_dma_buf(doctor, ordinal, device);
    int status = doctor->may_push ? check_gpu_push(doctor, &gpu, device, error) : 0;
    doctor_add_gpu(doctor, &gpu);
    return status;
}

void doctor_check_gpus(struct doctor *doctor)
{
    struct muster_error error;
    int count = 0;
    if (driver_load(&error) != 0 || DRIVER_CALL(&error, DeviceGetCount, &count) != 0) {
        bool has_driver = driver.Init != NULL;
        doctor_report(doctor, "cuda", VERDICT_NOTE,
                      has_driver ? "if there is a GPU, check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
                                 : "only if there is a GPU: its driver takes root, and conda has "
                                   "none (apt: nvidia-driver; dnf: NVIDIA's nvidia-driver-cuda)",
                      "%s", error.message);
    }
    check_peermem(doctor);
    for (int ordinal = 0; ordinal < count; ordinal++)
        if (check_gpu(doctor, ordinal, &error) != 0)
            doctor_report(doctor, "gpu push", VERDICT_FAILED,
                          "check `nvidia-smi`, and MUSTER_GPUDIRECT", "GPU %d: %s", ordinal,
                          error.message);
}

#endif
