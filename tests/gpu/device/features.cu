/* Pushes with what only some GPUs and drivers have. The check "has-X" skips if this one lacks X,
 * and "X" tests it, under `muster run`. */
#include <cuda.h>

#include "support.h"

static int attribute(cudaDeviceAttr which)
{
    int value;
    OK(cudaDeviceGetAttribute(&value, which, 0));
    return value;
}

#if CUDA_VERSION >= 12050

/* So that the program needs no libcuda to link against. */
static void *driver_function(const char *name)
{
    void *function = NULL;
    OK(cudaGetDriverEntryPointByVersion(name, &function, CUDA_VERSION, cudaEnableDefault, NULL));
    CHECK(function);
    return function;
}

#define DRIVER(name) ((decltype(&name))driver_function(#name))

static void need_green_contexts(void)
{
    int version;
    OK(cudaDriverGetVersion(&version));
    if (version < CUDA_VERSION)
        skip("the driver is older than the nvcc that built this");
}

/* The smallest green context of GPU 0. */
static CUgreenCtx make_green_context(void)
{
    CUdevice device;
    CUdevResource whole = {}, part = {}, rest = {};
    CUdevResourceDesc description;
    CUgreenCtx green;
    unsigned parts = 1;
    OK(DRIVER(cuDeviceGet)(&device, 0));
    OK(DRIVER(cuDeviceGetDevResource)(device, &whole, CU_DEV_RESOURCE_TYPE_SM));
    OK(DRIVER(cuDevSmResourceSplitByCount)(&part, &parts, &whole, &rest, 0, 1));
    OK(DRIVER(cuDevResourceGenerateDesc)(&description, &part, 1));
    OK(DRIVER(cuGreenCtxCreate)(&green, description, device, CU_GREEN_CTX_DEFAULT_STREAM));
    return green;
}

static void push_from_a_green_context(void)
{
    OK(muster_connect(NULL, &worker, &error));
    producer primary = producer_on(0);
    producer from = producer_on(0);
    CUgreenCtx green = make_green_context();
    OK(DRIVER(cuGreenCtxStreamCreate)(&from.stream, green, CU_STREAM_NON_BLOCKING, 0));
    push_and_verify("green_stream", from);
    push_behind_a_kernel("green_stream_behind_a_kernel", from);
    OK(cudaStreamSynchronize(from.stream));
    OK(cudaStreamDestroy(from.stream));

    CUcontext context;
    OK(DRIVER(cuCtxFromGreenCtx)(&context, green));
    OK(DRIVER(cuCtxPushCurrent)(context));
    from.stream = NULL;
    push_behind_a_kernel("green_default_stream", from);
    OK(cudaStreamSynchronize(NULL));
    OK(DRIVER(cuCtxPopCurrent)(&context));

    OK(DRIVER(cuGreenCtxDestroy)(green));
    push_and_verify("after_its_destruction", primary);
    OK(muster_close(worker, MUSTER_DEFAULT_TIMEOUT, &error));
}

#else

static void need_green_contexts(void)
{
    skip("the nvcc that built this is older than CUDA 12.5");
}

#define push_from_a_green_context need_green_contexts

#endif

static void need_managed_memory(void)
{
    if (!attribute(cudaDevAttrConcurrentManagedAccess))
        skip("this GPU cannot share managed memory with a running host");
}

static void push_managed_memory(void)
{
    OK(muster_connect(NULL, &worker, &error));
    producer from = producer_on(0);
    OK(cudaMallocManaged(&from.tensor, ELEMENTS * sizeof(int32_t)));
    muster_dataset *dataset = open_dataset("written_by_the_host");
    for (int32_t i = 0; i < ELEMENTS; i++)
        from.tensor[i] = i;
    OK(push_tensor(dataset, from, ROWS, NULL));
    finish_and_verify(dataset, 1);
    push_and_verify("written_by_the_gpu", from);
    push_behind_a_kernel("behind_a_kernel", from);
}

static void need_mig(void)
{
    cudaDeviceProp properties;
    OK(cudaGetDeviceProperties(&properties, 0));
    if (!strstr(properties.name, "MIG"))
        skip("GPU 0 is not a MIG instance");
}

static void push_from_mig(void)
{
    OK(muster_connect(NULL, &worker, &error));
    push_and_verify("mig", producer_on(0));
    print_the_path();
}

static void need_c2c(void)
{
    if (!attribute(cudaDevAttrPageableMemoryAccessUsesHostPageTables))
        skip("GPU 0 has no NVLink-C2C");
    if (!getenv("MUSTER_TEST_HOST") || !*getenv("MUSTER_TEST_HOST"))
        skip("MUSTER_TEST_HOST names no address on an RDMA device");
}

/* Whichever mapping libworker asks for, the NIC must read the dma-buf. */
static void push_by_dmabuf(void)
{
    setenv("MUSTER_GPUDIRECT", "require", 1);
    OK(muster_connect(NULL, &worker, &error));
    push_and_verify("c2c", producer_on(0));
    CHECK(strcmp(print_the_path().gpu_path, "dmabuf") == 0);
}

int main(int argc, char **argv)
{
    const named_check checks[] = {
        {"has-green-contexts", need_green_contexts},
        {"green-contexts", push_from_a_green_context},
        {"has-managed-memory", need_managed_memory},
        {"managed-memory", push_managed_memory},
        {"has-MIG", need_mig},
        {"MIG", push_from_mig},
        {"has-C2C", need_c2c},
        {"C2C", push_by_dmabuf},
    };
    return run_named_check(checks, argc, argv);
}
