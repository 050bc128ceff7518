/* Devices, contexts, errors and entry points. */
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/gpu/standin/driver/internal.h"

enum { MAX_DEPTH = 8 };

struct standin standin = {.version = 11070};

static struct CUctx_st contexts[STANDIN_GPUS] = {{0}, {1}};
static struct CUctx_st second_contexts[STANDIN_GPUS] = {{0}, {1}};
static struct CUctx_st green_contexts[STANDIN_GPUS] = {{0, true}, {1, true}};
static _Atomic int retained[STANDIN_GPUS];
static _Atomic bool initialised;
static _Thread_local CUcontext stack[MAX_DEPTH];
static _Thread_local size_t depth;
static _Thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
static _Thread_local size_t calls;
static _Atomic bool torn_down;
static _Thread_local bool is_exiting_thread;

static void crash(void)
{
    signal(SIGSEGV, SIG_DFL); /* in place of a sanitizer's */
    sigset_t faults;
    sigemptyset(&faults);
    sigaddset(&faults, SIGSEGV);
    pthread_sigmask(SIG_UNBLOCK, &faults, NULL);
    raise(SIGSEGV);
}

static void tear_down(void)
{
    int length = standin.teardown_ms;
    if (!length)
        return;
    is_exiting_thread = true;
    torn_down = true;
    if (streams_have_waiters())
        crash();
    nanosleep(&(struct timespec){length / 1000, length % 1000 * 1000000L}, NULL);
}

CUresult begin_call(void)
{
    calls++;
    if (torn_down && !is_exiting_thread)
        crash();
    return is_exiting_thread ? CUDA_ERROR_DEINITIALIZED : CUDA_SUCCESS;
}

size_t standin_calls(void)
{
    return calls;
}

CUresult current_context(CUcontext *out)
{
    REQUIRE(depth > 0, CUDA_ERROR_INVALID_CONTEXT);
    *out = stack[depth - 1];
    return (*out)->fault;
}

CUresult context_for_unsafe_call(CUcontext *out)
{
    TRY(current_context(out));
    REQUIRE(capture_mode != CU_STREAM_CAPTURE_MODE_GLOBAL || !streams_invalidate_captures(),
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    TRY(begin_call());
    CUstreamCaptureMode previous = capture_mode;
    capture_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned Flags)
{
    TRY(begin_call());
    REQUIRE(Flags == 0, CUDA_ERROR_INVALID_VALUE);
    if (!atomic_exchange(&initialised, true))
        atexit(tear_down);
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    TRY(begin_call());
    *driverVersion = standin.version;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **pStr)
{
    static const char *const names[CUDA_ERROR_UNKNOWN + 1] = {
        [CUDA_ERROR_INVALID_VALUE] = "CUDA_ERROR_INVALID_VALUE",
        [CUDA_ERROR_OUT_OF_MEMORY] = "CUDA_ERROR_OUT_OF_MEMORY",
        [CUDA_ERROR_ILLEGAL_ADDRESS] = "CUDA_ERROR_ILLEGAL_ADDRESS",
        [CUDA_ERROR_NOT_SUPPORTED] = "CUDA_ERROR_NOT_SUPPORTED",
    };
    *pStr = names[error];
    return *pStr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    (void)error;
    *pStr = "from the stand-in";
    return CUDA_SUCCESS;
}

static CUresult check_device(CUdevice device)
{
    REQUIRE(initialised, CUDA_ERROR_NOT_INITIALIZED);
    return device >= 0 && device < STANDIN_GPUS ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetCount(int *count)
{
    TRY(begin_call());
    *count = STANDIN_GPUS;
    return check_device(0);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    TRY(begin_call());
    *device = ordinal;
    return check_device(ordinal);
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    TRY(begin_call());
    snprintf(name, (size_t)len, "Stand-in");
    return check_device(dev);
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
    TRY(begin_call());
    snprintf(pciBusId, (size_t)len, "FFFF:A%d:00.0", dev);
    return check_device(dev);
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    TRY(begin_call());
    if (attrib == CU_DEVICE_ATTRIBUTE_MAX_PITCH)
        *pi = MAX_PITCH;
    else if (attrib == CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)
        *pi = !standin.cannot_export;
    else if (attrib == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED)
        *pi = 1;
    else if (attrib == CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES)
        *pi = standin.has_c2c;
    else
        return CUDA_ERROR_INVALID_VALUE;
    return check_device(dev);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    TRY(begin_call());
    TRY(check_device(dev));
    *pctx = &contexts[dev];
    retained[dev]++;
    standin.acquisitions++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
    TRY(begin_call());
    TRY(check_device(dev));
    /* The driver would have destroyed the context under its other users by now. */
    if (retained[dev]-- == 0)
        abort();
    standin.releases++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice dev)
{
    TRY(begin_call());
    TRY(check_device(dev));
    streams_reset(&contexts[dev]);
    memory_reset(dev);
    contexts[dev].fault = CUDA_SUCCESS;
    return CUDA_SUCCESS;
}

CUcontext standin_second_context(int ordinal)
{
    return &second_contexts[ordinal];
}

CUcontext standin_green_context(int ordinal)
{
    return &green_contexts[ordinal];
}

CUresult context_from_green(CUcontext *out, void *green)
{
    TRY(begin_call());
    *out = green;
    return green && (*out)->is_green ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    TRY(begin_call());
    REQUIRE(ctx && depth < MAX_DEPTH, CUDA_ERROR_INVALID_VALUE);
    stack[depth++] = ctx;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
    TRY(begin_call());
    REQUIRE(depth > 0, CUDA_ERROR_INVALID_CONTEXT);
    *pctx = stack[--depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    TRY(begin_call());
    *pctx = depth ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    TRY(begin_call());
    CUcontext context;
    TRY(current_context(&context));
    *device = context->ordinal;
    return CUDA_SUCCESS;
}

/* `since` is the version that gave a function the signature that it has here. */
#define ENTRY(name, since)                                                                         \
    {                                                                                              \
#name, since, (void (*)(void))(name)                                                       \
    }

static const struct {
    const char *name;
    int since;
    void (*function)(void);
} entries[] = {
    ENTRY(cuInit, 2000),
    ENTRY(cuDriverGetVersion, 2020),
    ENTRY(cuGetErrorName, 6000),
    ENTRY(cuGetErrorString, 6000),
    ENTRY(cuDeviceGet, 2000),
    ENTRY(cuDeviceGetCount, 2000),
    ENTRY(cuDeviceGetName, 2000),
    ENTRY(cuDeviceGetAttribute, 2000),
    ENTRY(cuDeviceGetPCIBusId, 4010),
    ENTRY(cuDevicePrimaryCtxRetain, 7000),
    ENTRY(cuDevicePrimaryCtxRelease, 11000),
    ENTRY(cuCtxPushCurrent, 4000),
    ENTRY(cuCtxPopCurrent, 4000),
    ENTRY(cuCtxGetCurrent, 4000),
    ENTRY(cuCtxGetDevice, 2000),
    ENTRY(cuThreadExchangeStreamCaptureMode, 10010),
    ENTRY(cuPointerGetAttributes, 7000),
    ENTRY(cuPointerSetAttribute, 6000),
    ENTRY(cuMemAlloc, 3020),
    ENTRY(cuMemFree, 3020),
    ENTRY(cuMemHostRegister, 6050),
    ENTRY(cuMemHostUnregister, 4000),
    ENTRY(cuMemGetHandleForAddressRange, 11070),
    ENTRY(cuMemcpyHtoDAsync, 3020),
    ENTRY(cuMemcpyDtoHAsync, 3020),
    ENTRY(cuMemcpyDtoDAsync, 3020),
    ENTRY(cuMemcpy3DAsync, 3020),
    ENTRY(cuStreamCreate, 2000),
    ENTRY(cuStreamDestroy, 4000),
    ENTRY(cuStreamQuery, 2000),
    ENTRY(cuStreamGetCtx, 9020),
    ENTRY(cuStreamIsCapturing, 10000),
    ENTRY(cuStreamWaitEvent, 3020),
    {"cuStreamGetGreenCtx", 12040, (void (*)(void))stream_get_green_context},
    {"cuCtxFromGreenCtx", 12040, (void (*)(void))context_from_green},
    ENTRY(cuEventCreate, 2000),
    ENTRY(cuEventDestroy, 4000),
    ENTRY(cuEventRecord, 2000),
    ENTRY(cuEventQuery, 2000),
};

#undef cuGetProcAddress

CUresult cuGetProcAddress(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags)
{
    REQUIRE(cudaVersion <= standin.version && flags <= CU_GET_PROC_ADDRESS_LEGACY_STREAM,
            CUDA_ERROR_INVALID_VALUE);
    *pfn = NULL;
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        if (strcmp(entries[i].name, symbol) == 0 && cudaVersion >= entries[i].since)
            memcpy(pfn, &entries[i].function, sizeof *pfn);
    return CUDA_SUCCESS;
}
