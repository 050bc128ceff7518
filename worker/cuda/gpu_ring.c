/* The ring in a GPU's memory, which a NIC sends from. */
#include <fcntl.h>
#include <unistd.h>

#include "common/base/standard_descriptors.h"
#include "common/transport/topology.h"
#include "worker/cuda/gpu.h"

enum { POLL_INTERVAL_NS = 200 * 1000, POLLS_PER_INTERRUPT_CHECK = 256 };

/* CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE, which older headers lack. */
enum { PCIE_MAPPING = 1, PCIE_MAPPING_SINCE = 12080 };

/* A GPU's page, and a multiple of any host's. A dma-buf has to start on one. */
#define RING_ALIGNMENT (64 * KIB)

int gpu_make_ring(struct gpu *gpu, size_t size, size_t min_size, struct muster_error *error)
{
    if (gpu->allocation)
        return 0;
    if (!gpu->own_stream)
        TRY(DRIVER_CALL(error, StreamCreate, &gpu->own_stream, CU_STREAM_NON_BLOCKING));
    const size_t extra = RING_ALIGNMENT + GPU_PROBE_ROOM_BYTES;
    CUdeviceptr allocation;
    CUresult result = driver.MemAlloc(&allocation, size + extra);
    while (result == CUDA_ERROR_OUT_OF_MEMORY && size > min_size) {
        size /= 2;
        result = driver.MemAlloc(&allocation, size + extra);
    }
    TRY(driver_check(result, "allocating a ring on the GPU", error));
    gpu->allocation = allocation;
    CUdeviceptr start = (allocation + extra - 1) & ~(RING_ALIGNMENT - 1);
    gpu->ring.bytes = (const uint8_t *)start; // NOLINT(performance-no-int-to-ptr)
    gpu->ring_capacity = size;
    unsigned on = 1;
    return DRIVER_CALL(error, PointerSetAttribute, &on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                       allocation);
}

/* Whether the NIC should read the GPU through PCIe, though the GPU also has NVLink-C2C to its CPU.
 * As in NCCL, only a NIC that hangs from that CPU is better served by C2C. The driver has no
 * attribute for C2C, but only with such a link does a GPU use the CPU's page tables. */
static bool prefers_pcie_mapping(const struct gpu *gpu, const char *nic)
{
    int has_c2c = 0;
    if (driver.version >= PCIE_MAPPING_SINCE)
        driver.DeviceGetAttribute(&has_c2c,
                                  CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES,
                                  gpu->device);
    enum distance distance = topology_route("/sys", gpu->pci_address, nic).distance;
    return has_c2c && distance != DISTANCE_PHB && distance != DISTANCE_UNKNOWN;
}

static CUresult export_with_flags(const struct gpu *gpu, unsigned flags, int *file)
{
    return driver.MemGetHandleForAddressRange(file, (CUdeviceptr)device_ring_probe_room(&gpu->ring),
                                              GPU_PROBE_ROOM_BYTES + gpu->ring.size,
                                              CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, flags);
}

int gpu_export_ring(struct gpu *gpu, struct muster_error *error)
{
    standard_descriptors_reserve();
    int file;
    unsigned flags = prefers_pcie_mapping(gpu, gpu->path.searched_nic) ? PCIE_MAPPING : 0;
    CUresult result = export_with_flags(gpu, flags, &file);
    if (result != CUDA_SUCCESS && flags) /* not every such host has that mapping */
        result = export_with_flags(gpu, 0, &file);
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

/* Polls the GPU's own stream until the test pattern's copy has finished. */
static int wait_for_probe_copy(const struct gpu *gpu, const struct shared_client *shared,
                               struct muster_error *error)
{
    int64_t deadline = clock_ms() + shared->timeout_ms;
    CUresult result;
    for (size_t polls = 1; (result = driver.StreamQuery(gpu->own_stream)) == CUDA_ERROR_NOT_READY;
         polls++) {
        if (clock_ms() >= deadline)
            return FAIL(error, MUSTER_E_TIMEOUT,
                        "timed out after %g s waiting for GPU %d to take a test pattern: the copy "
                        "is behind earlier work, such as a long kernel or a stuck collective",
                        seconds_of(shared->timeout_ms), gpu->ordinal);
        if (polls % POLLS_PER_INTERRUPT_CHECK == 0)
            TRY(shared_client_check_interrupt(shared, error));
        nanosleep(&(struct timespec){.tv_nsec = POLL_INTERVAL_NS}, NULL);
    }
    return driver_check(result, "copying a test pattern to the GPU", error);
}

int gpu_write_probe_pattern(struct gpu *gpu, uint64_t seed, const struct shared_client *shared,
                            struct muster_error *error)
{
    /* These are pageable, so the driver has taken them by the time that the copy call returns. */
    uint64_t words[GPU_PROBE_BYTES / sizeof(uint64_t)];
    for (size_t i = 0; i < COUNT_OF(words); i++)
        words[i] = gpu_probe_word(seed, i);
    TRY(DRIVER_CALL(error, MemcpyHtoDAsync, (CUdeviceptr)device_ring_probe_room(&gpu->ring), words,
                    sizeof words, gpu->own_stream));
    return wait_for_probe_copy(gpu, shared, error);
}
