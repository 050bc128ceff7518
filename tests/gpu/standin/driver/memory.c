/* A device pointer points into pages that fault on any access. The bytes are in a host backing. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/gpu/standin/driver/internal.h"

enum {
    MAX_RANGES = 1024,
    /* The driver promises no more alignment than this. */
    MISALIGNMENT = 256,
    PCIE_MAPPING = 1, /* CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE */
    UNWRITTEN = 0xDB
};

struct range {
    uintptr_t start; /* 0 if the slot is free */
    size_t size;
    uint8_t *backing; /* NULL for pinned host memory */
    int ordinal;
    unsigned long long id; /* never reused */
};

struct exported {
    CUdeviceptr start;
    size_t size;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct range ranges[MAX_RANGES];

/* The allocation or pinned range that holds all these bytes, or one whose `start` is 0. */
static struct range find_range(uintptr_t address, size_t size)
{
    struct range found = {0};
    pthread_mutex_lock(&lock);
    for (const struct range *at = ranges; at < ranges + MAX_RANGES && !found.start; at++)
        if (at->start && address - at->start < at->size && size <= at->size - (address - at->start))
            found = *at;
    pthread_mutex_unlock(&lock);
    return found;
}

/* Replaces the entry that begins at `start`. A `start` of 0 adds, and an empty `range` removes. */
static CUresult replace_range(uintptr_t start, struct range range)
{
    static unsigned long long last_id;
    pthread_mutex_lock(&lock);
    range.id = range.start ? ++last_id : 0;
    struct range *at = ranges;
    while (at < ranges + MAX_RANGES && at->start != start)
        at++;
    if (at < ranges + MAX_RANGES)
        *at = range;
    pthread_mutex_unlock(&lock);
    REQUIRE(at < ranges + MAX_RANGES, CUDA_ERROR_INVALID_VALUE);
    ++*(range.start ? &standin.acquisitions : &standin.releases);
    return CUDA_SUCCESS;
}

uint8_t *standin_backing(CUdeviceptr address, size_t size)
{
    struct range range = find_range(address, size);
    return range.backing ? range.backing + (address - range.start) : NULL;
}

/* The size of each half of an allocation's mapping: the inaccessible pages, then the backing. */
static size_t half_size(size_t size)
{
    size_t page = (size_t)getpagesize();
    return (MISALIGNMENT + size + page - 1) / page * page;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    TRY(begin_call());
    CUcontext context;
    TRY(context_for_unsafe_call(&context));
    REQUIRE(!standin.largest_allocation || bytesize <= standin.largest_allocation,
            CUDA_ERROR_OUT_OF_MEMORY);
    size_t half = half_size(bytesize);
    uint8_t *mapping = mmap(NULL, 2 * half, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(mapping != MAP_FAILED && mprotect(mapping + half, half, PROT_READ | PROT_WRITE) == 0,
            CUDA_ERROR_OUT_OF_MEMORY);
    memset(mapping + half, UNWRITTEN, half);
    *dptr = (uintptr_t)mapping + MISALIGNMENT;
    return replace_range(
        0, (struct range){*dptr, bytesize, mapping + half + MISALIGNMENT, context->ordinal});
}

static CUresult remove_range(struct range range)
{
    TRY(replace_range(range.start, (struct range){0}));
    if (range.backing)
        munmap(range.backing - MISALIGNMENT - half_size(range.size), 2 * half_size(range.size));
    return CUDA_SUCCESS;
}

void memory_reset(int ordinal)
{
    for (size_t i = 0; i < MAX_RANGES; i++) {
        pthread_mutex_lock(&lock);
        struct range range = ranges[i];
        pthread_mutex_unlock(&lock);
        if (range.start && range.ordinal == ordinal)
            remove_range(range);
    }
}

CUresult cuMemFree(CUdeviceptr dptr)
{
    TRY(begin_call());
    CUcontext context;
    TRY(context_for_unsafe_call(&context));
    streams_wait_to_free(context);
    struct range range = find_range(dptr, 1);
    REQUIRE(range.backing && range.start == dptr, CUDA_ERROR_INVALID_VALUE);
    return remove_range(range);
}

CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned Flags)
{
    TRY(begin_call());
    CUcontext context;
    TRY(context_for_unsafe_call(&context));
    REQUIRE(!standin.cannot_pin, CUDA_ERROR_OUT_OF_MEMORY);
    REQUIRE(Flags == CU_MEMHOSTREGISTER_PORTABLE, CUDA_ERROR_NOT_SUPPORTED);
    REQUIRE(!find_range((uintptr_t)p, 1).start, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    return replace_range(0, (struct range){(uintptr_t)p, bytesize, NULL, context->ordinal});
}

CUresult cuMemHostUnregister(void *p)
{
    TRY(begin_call());
    CUcontext context;
    TRY(context_for_unsafe_call(&context));
    streams_wait_to_free(context);
    return replace_range((uintptr_t)p, (struct range){0});
}

CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute *attributes,
                                void **data, CUdeviceptr ptr)
{
    TRY(begin_call());
    struct range range = find_range(ptr, 1);
    unsigned type = range.backing ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    for (unsigned i = 0; i < numAttributes; i++) {
        if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *(unsigned *)data[i] = range.start ? type : 0;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
            *(int *)data[i] = range.start ? range.ordinal : CU_DEVICE_INVALID;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_BUFFER_ID)
            *(unsigned long long *)data[i] = range.id;
        else
            return CUDA_ERROR_NOT_SUPPORTED;
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    TRY(begin_call());
    REQUIRE(value && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS && standin_backing(ptr, 1),
            CUDA_ERROR_INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr dptr, size_t size,
                                       CUmemRangeHandleType handleType, unsigned long long flags)
{
    TRY(begin_call());
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(!standin.cannot_export, CUDA_ERROR_NOT_SUPPORTED);
    struct range range = find_range(dptr, size);
    REQUIRE(range.backing && (dptr | size) % (size_t)getpagesize() == 0 &&
                handleType == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD,
            CUDA_ERROR_INVALID_VALUE);
    REQUIRE(range.ordinal == context->ordinal, CUDA_ERROR_INVALID_CONTEXT);
    standin.pcie_requests += flags == PCIE_MAPPING;
    REQUIRE(flags <= (standin.version >= 12080 ? PCIE_MAPPING : 0), CUDA_ERROR_INVALID_VALUE);
    REQUIRE(!flags || (standin.has_c2c && !standin.cannot_map_by_pcie), CUDA_ERROR_NOT_SUPPORTED);
    struct exported exported = {dptr, size};
    int file = memfd_create("standin-dma-buf", 0);
    REQUIRE(write(file, &exported, sizeof exported) == sizeof exported,
            CUDA_ERROR_OPERATING_SYSTEM);
    *(int *)handle = file;
    return CUDA_SUCCESS;
}

bool memory_is_export(int file, CUdeviceptr address, size_t size)
{
    struct exported exported;
    return pread(file, &exported, sizeof exported, 0) == sizeof exported &&
           exported.start == address && exported.size == size;
}

/* Reads the source before it returns, as the driver does with pageable memory. */
CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
                           CUstream hStream)
{
    TRY(begin_call());
    uint8_t *target = standin_backing(dstDevice, ByteCount);
    REQUIRE(target, CUDA_ERROR_INVALID_VALUE);
    uint8_t *staged = malloc(ByteCount);
    REQUIRE(staged, CUDA_ERROR_OUT_OF_MEMORY);
    memcpy(staged, srcHost, ByteCount);
    return stream_transfer(hStream,
                           (struct transfer){target, staged, ByteCount, 1, .owned = staged});
}

static size_t bytes_spanned(const CUDA_MEMCPY3D *copy, size_t pitch)
{
    return (copy->Height - 1) * pitch + copy->WidthInBytes;
}

/* Queues a copy from device memory. If the target is pageable memory, waits for the copy. */
static CUresult copy_from_device(const CUDA_MEMCPY3D *copy, CUstream stream)
{
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(!standin.copies_until_error || --standin.copies_until_error, CUDA_ERROR_INVALID_VALUE);
    bool to_host = copy->dstMemoryType == CU_MEMORYTYPE_HOST;
    size_t target_size = bytes_spanned(copy, copy->dstPitch);
    struct transfer transfer = {
        to_host ? copy->dstHost : standin_backing(copy->dstDevice, target_size),
        standin_backing(copy->srcDevice, bytes_spanned(copy, copy->srcPitch)),
        copy->WidthInBytes,
        copy->Height,
        copy->dstPitch,
        copy->srcPitch,
    };
    REQUIRE(transfer.target && transfer.source, CUDA_ERROR_INVALID_VALUE);
    TRY(stream_transfer(stream, transfer));
    standin.copies++;
    standin.foreign_copies += find_range(copy->srcDevice, 1).ordinal != context->ordinal;
    standin.bytes_to_host += to_host ? copy->WidthInBytes * copy->Height : 0;
    if (to_host && !find_range((uintptr_t)copy->dstHost, target_size).start)
        streams_wait(context);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream)
{
    TRY(begin_call());
    CUDA_MEMCPY3D copy = {.srcDevice = srcDevice,
                          .dstMemoryType = CU_MEMORYTYPE_HOST,
                          .dstHost = dstHost,
                          .WidthInBytes = ByteCount,
                          .Height = 1};
    return copy_from_device(&copy, hStream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream)
{
    TRY(begin_call());
    CUDA_MEMCPY3D copy = {
        .srcDevice = srcDevice, .dstDevice = dstDevice, .WidthInBytes = ByteCount, .Height = 1};
    return copy_from_device(&copy, hStream);
}

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D *pCopy, CUstream hStream)
{
    TRY(begin_call());
    REQUIRE(pCopy->Depth == 1 && pCopy->srcMemoryType == CU_MEMORYTYPE_DEVICE,
            CUDA_ERROR_NOT_SUPPORTED);
    REQUIRE(!pCopy->srcLOD && !pCopy->dstLOD && !pCopy->reserved0 && !pCopy->reserved1,
            CUDA_ERROR_INVALID_VALUE);
    REQUIRE(MIN(pCopy->srcPitch, pCopy->dstPitch) >= pCopy->WidthInBytes &&
                MAX(pCopy->srcPitch, pCopy->dstPitch) <= MAX_PITCH &&
                MIN(pCopy->srcHeight, pCopy->dstHeight) >= pCopy->Height,
            CUDA_ERROR_INVALID_VALUE);
    return copy_from_device(pCopy, hStream);
}
