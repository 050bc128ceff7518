/* The CUDA driver, opened at run time, so that one build runs with any driver or none. */
#ifndef COMMON_CUDA_DRIVER_H
#define COMMON_CUDA_DRIVER_H

#include <cudaTypedefs.h>

#include "common/base/error.h"

/* Each function is asked for with the version of the type that it is called through. The names are
 * without their "cu", which cuda.h's macros would rewrite. */
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(Init, 2000)                                                                                  \
    X(DriverGetVersion, 2020)                                                                      \
    X(GetErrorName, 6000)                                                                          \
    X(GetErrorString, 6000)                                                                        \
    X(DeviceGet, 2000)                                                                             \
    X(DeviceGetCount, 2000)                                                                        \
    X(DeviceGetName, 2000)                                                                         \
    X(DeviceGetAttribute, 2000)                                                                    \
    X(DeviceGetPCIBusId, 4010)                                                                     \
    X(DevicePrimaryCtxRetain, 7000)                                                                \
    X(DevicePrimaryCtxRelease, 11000)                                                              \
    X(CtxPushCurrent, 4000)                                                                        \
    X(CtxPopCurrent, 4000)                                                                         \
    X(CtxGetCurrent, 4000)                                                                         \
    X(CtxGetDevice, 2000)                                                                          \
    X(ThreadExchangeStreamCaptureMode, 10010)                                                      \
    X(PointerGetAttributes, 7000)                                                                  \
    X(PointerSetAttribute, 6000)                                                                   \
    X(MemAlloc, 3020)                                                                              \
    X(MemFree, 3020)                                                                               \
    X(MemHostRegister, 6050)                                                                       \
    X(MemHostUnregister, 4000)                                                                     \
    X(MemGetHandleForAddressRange, 11070)                                                          \
    X(MemcpyHtoDAsync, 3020)                                                                       \
    X(MemcpyDtoHAsync, 3020)                                                                       \
    X(MemcpyDtoDAsync, 3020)                                                                       \
    X(Memcpy3DAsync, 3020)                                                                         \
    X(StreamCreate, 2000)                                                                          \
    X(StreamDestroy, 4000)                                                                         \
    X(StreamQuery, 2000)                                                                           \
    X(StreamGetCtx, 9020)                                                                          \
    X(StreamIsCapturing, 10000)                                                                    \
    X(StreamWaitEvent, 3020)                                                                       \
    X(EventCreate, 2000)                                                                           \
    X(EventDestroy, 4000)                                                                          \
    X(EventRecord, 2000)                                                                           \
    X(EventQuery, 2000)

struct driver {
#define DRIVER_MEMBER(name, version) PFN_cu##name##_v##version name;
    DRIVER_FUNCTIONS(DRIVER_MEMBER)
#undef DRIVER_MEMBER
    /* NULL before CUDA 12.4. Older headers lack their types. */
    CUresult (*StreamGetGreenCtx)(CUstream stream, void **green_context);
    CUresult (*CtxFromGreenCtx)(CUcontext *context, void *green_context);
    int version; /* 12040 for 12.4 */
};

/* Usable once driver_load has succeeded. Stream 0 is the legacy default stream. */
extern struct driver driver;

/* Opens libcuda, initialises CUDA, and fills in the global table of its functions, `driver`.
 * Thread-safe. Only the first call tries; later ones return its outcome. */
int driver_load(struct muster_error *error);

/* Turns a CUDA result into a status: 0 for CUDA_SUCCESS, else MUSTER_E_SYSTEM, with the message
 * "`what` failed with" and the error's name and text. */
int driver_check(CUresult result, const char *what, struct muster_error *error);

#define DRIVER_CALL(error, name, ...) driver_check(driver.name(__VA_ARGS__), "cu" #name, error)

/* This thread's current CUDA context, or NULL. */
static inline CUcontext driver_current_context(void)
{
    CUcontext current;
    return driver.CtxGetCurrent(&current) == CUDA_SUCCESS ? current : NULL;
}

/* Restores the CUDA context that was current before this thread's last CtxPushCurrent. */
static inline void driver_pop_context(void)
{
    CUcontext popped;
    driver.CtxPopCurrent(&popped);
}

#endif
