/* The ring in a GPU's memory, which a NIC sends from. */
#include <fcntl.h>
#include <unistd.h>

#include "common/base/standard_descriptors.h"
#include "worker/cuda/gpu.h"

enum { GPU_PROBE_COPY_MS = 10000 };

/* A GPU's page, and a multiple of any host's. A dma-buf has to start on one. */
#define RING_ALIGNMENT (64 * KIB)

int gpu_make_ring(struct gpu *gpu, size_t size, size_t min_size, struct muster_error *error)
{
    CUdeviceptr allocation;
    CUresult result = driver.MemAlloc(&allocation, size + RING_ALIGNMENT);
    while (result == CUDA_ERROR_OUT_OF_MEMORY && size > min_size) {
        size /= 2;
        result = driver.MemAlloc(&allocation, size + RING_ALIGNMENT);
    }
    TRY(driver_check(result, "allocating a ring on the GPU", error));
    gpu->allocation = allocation;
    CUdeviceptr start = (allocation + RING_ALIGNMENT - 1) & ~(RING_ALIGNMENT - 1);
    gpu->ring.bytes = (const uint8_t *)start; // NOLINT(performance-no-int-to-ptr)
    gpu->ring.size = size;
    unsigned on = 1;
    return DRIVER_CALL(error, PointerSetAttribute, &on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                       allocation);
}

int gpu_export_ring(struct gpu *gpu, struct muster_error *error)
{
    standard_descriptors_reserve();
    int file;
    CUresult result =
        driver.MemGetHandleForAddressRange(&file, (CUdeviceptr)gpu->ring.bytes, gpu->ring.size,
                                           CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
    TRY(driver_check(result, "the export, which needs NVIDIA's open kernel module,", error));
    fcntl(file, F_SETFD, FD_CLOEXEC);
    gpu->ring.dma_buf = file; /* it stays open, since each new link registers it again */
    return 0;
}

void gpu_unexport_ring(struct gpu *gpu)
{
    if (gpu->ring.dma_buf >= 0)
        close(gpu->ring.dma_buf);
    gpu->ring.dma_buf = -1;
}

/* Polls the stream until a test pattern's copy to the GPU has finished. Fails if the copy fails, or
 * takes longer than GPU_PROBE_COPY_MS. */
static int wait_for_probe_copy(CUstream stream, struct muster_error *error)
{
    int64_t deadline = clock_ms() + GPU_PROBE_COPY_MS;
    CUresult result;
    while ((result = driver.StreamQuery(stream)) == CUDA_ERROR_NOT_READY && clock_ms() < deadline)
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    return driver_check(result, "copying a test pattern to the GPU", error);
}

int gpu_write_probe_pattern(struct gpu *gpu, uint64_t seed, struct muster_error *error)
{
    /* These are pageable, so the driver has taken them by the time that the copy call returns. */
    uint64_t words[GPU_PROBE_BYTES / sizeof(uint64_t)];
    for (size_t i = 0; i < COUNT_OF(words); i++)
        words[i] = gpu_probe_word(seed, i);
    CUstream stream;
    TRY(DRIVER_CALL(error, StreamCreate, &stream, CU_STREAM_NON_BLOCKING));
    CUdeviceptr target = (CUdeviceptr)gpu->ring.bytes + gpu->ring.size - sizeof words;
    int status = DRIVER_CALL(error, MemcpyHtoDAsync, target, words, sizeof words, stream);
    if (status == 0)
        status = wait_for_probe_copy(stream, error);
    driver.StreamDestroy(stream);
    return status;
}
