/* The driver is opened at run time, so that this builds with only cuda.h and a C compiler. */
#include "gpu.h"

#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

/* The second macro gets the symbol that cuda.h maps a name to, such as cuMemAlloc_v2. */
#define CUDA(function, ...) CUDA_SYMBOL(function, __VA_ARGS__)
#define CUDA_SYMBOL(symbol, ...)                                                                   \
    exit_on_error(((__typeof__(symbol) *)driver_function(#symbol))(__VA_ARGS__), #symbol)

static CUdeviceptr batch_memory;
static char description[160];

static void *driver_function(const char *symbol)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *function = driver ? dlsym(driver, symbol) : NULL;
    if (!function) {
        fprintf(stderr, "digits: cannot use the NVIDIA driver: %s\n", dlerror());
        exit(EXIT_FAILURE);
    }
    return function;
}

static void exit_on_error(CUresult result, const char *symbol)
{
    if (result != CUDA_SUCCESS) {
        fprintf(stderr, "digits: %s failed with CUDA error %d\n", symbol, (int)result);
        exit(EXIT_FAILURE);
    }
}

void gpu_open(int rank, int column_count, int max_rows)
{
    int gpus;
    char name[128];
    CUdevice device;
    CUcontext context;
    CUDA(cuInit, 0);
    CUDA(cuDeviceGetCount, &gpus);
    CUDA(cuDeviceGet, &device, rank % gpus);
    CUDA(cuDeviceGetName, name, sizeof name, device);
    snprintf(description, sizeof description, "GPU %d (%s)", rank % gpus, name);
    CUDA(cuDevicePrimaryCtxRetain, &context, device);
    CUDA(cuCtxPushCurrent, context);
    CUDA(cuMemAlloc, &batch_memory, sizeof(double) * column_count * max_rows);
}

const char *gpu_name(void)
{
    return description;
}

void gpu_upload_columns(struct muster_column *columns, int column_count, int rows)
{
    for (int i = 0; i < column_count; i++) {
        size_t element_size = columns[i].type == MUSTER_F64 ? sizeof(double) : sizeof(int32_t);
        CUdeviceptr copy = batch_memory + sizeof(double) * i * rows;
        CUDA(cuMemcpyHtoDAsync, copy, columns[i].data, element_size * rows, NULL);
        columns[i].data = (const void *)copy; // NOLINT(performance-no-int-to-ptr)
        columns[i].flags |= MUSTER_DEVICE;
    }
}
