/* What the CUDA programs share: tensors to push, kernels that keep a GPU busy, and checks. */
#ifndef TESTS_GPU_DEVICE_SUPPORT_H
#define TESTS_GPU_DEVICE_SUPPORT_H

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda_runtime.h>
#include <muster/worker.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define OK(call) CHECK((call) == 0)

enum {
    WIDTH = 1000,
    ROWS = 64,
    ELEMENTS = ROWS * WIDTH,
    /* Several times round the ring, so that it wraps and fills. */
    ROUNDS = 200,
    SKIPPED = 77
};

static struct muster_error error;
static muster_worker *worker;

static inline void fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "FAILED at %s:%d: %s\nlibworker: %s\nCUDA: %s\n", file, line, condition,
            error.message, cudaGetErrorString(cudaGetLastError()));
    _Exit(EXIT_FAILURE);
}

static inline void skip(const char *reason)
{
    printf("%s\n", reason);
    exit(SKIPPED);
}

__global__ static void count_from(int32_t *tensor, int32_t first)
{
    for (int i = threadIdx.x; i < ELEMENTS; i += blockDim.x)
        tensor[i] = first + i;
}

/* A running kernel's flags, in host memory. */
struct spinner {
    int released;
    int timed_out;
};

__device__ static unsigned long long gpu_clock_ns(void)
{
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

__global__ static void spin(volatile spinner *flags, int seconds)
{
    unsigned long long end = gpu_clock_ns() + seconds * 1000000000ULL;
    while (!flags->released && !flags->timed_out)
        if (gpu_clock_ns() > end)
            flags->timed_out = 1;
}

/* Launches a kernel that runs until it is released, or for that long. So a call that wrongly waits
 * for it returns with `timed_out` set, and does not hang. */
static inline volatile spinner *start_spinning(cudaStream_t stream, int seconds)
{
    spinner *flags;
    OK(cudaHostAlloc((void **)&flags, sizeof *flags, cudaHostAllocMapped));
    *flags = spinner{};
    spin<<<1, 1, 0, stream>>>(flags, seconds);
    OK(cudaGetLastError());
    return flags;
}

/* A stream, and a tensor that its kernels write. */
struct producer {
    cudaStream_t stream;
    int32_t *tensor;
};

static inline producer producer_on(int gpu)
{
    producer made;
    OK(cudaSetDevice(gpu));
    OK(cudaStreamCreateWithFlags(&made.stream, cudaStreamNonBlocking));
    OK(cudaMalloc(&made.tensor, ELEMENTS * sizeof(int32_t)));
    return made;
}

static inline muster_dataset *open_dataset(const char *name)
{
    printf("%s\n", name);
    struct muster_open_options options = {sizeof options};
    options.no_key = true;
    muster_dataset *dataset;
    OK(muster_open(worker, name, &options, &dataset, &error));
    return dataset;
}

static inline int push_tensor(muster_dataset *dataset, producer from, int64_t rows,
                              const int64_t *strides)
{
    const int64_t width = WIDTH;
    struct muster_column column = {"x", MUSTER_I32, from.tensor, MUSTER_DEVICE, 1, &width};
    column.strides = strides;
    return muster_push(dataset, rows, &column, 1, from.stream, &error);
}

/* Writes the tensor just before pushing it, and overwrites it just after. */
static inline void push_round(muster_dataset *dataset, producer from, int round)
{
    count_from<<<1, 256, 0, from.stream>>>(from.tensor, round * ELEMENTS);
    OK(cudaGetLastError());
    OK(push_tensor(dataset, from, ROWS, NULL));
    OK(cudaMemsetAsync(from.tensor, 0xFF, ELEMENTS * sizeof(int32_t), from.stream));
}

/* The value of an element of the result, if the tensors were pushed as they lie in memory. */
static inline int32_t in_order(int64_t index)
{
    return (int32_t)index;
}

static inline void finish_and_verify(muster_dataset *dataset, int rounds,
                                     int32_t (*expected)(int64_t) = in_order)
{
    muster_result *result;
    OK(muster_finish(dataset, &error));
    OK(muster_wait(dataset, MUSTER_DEFAULT_TIMEOUT, 0, &result, &error));
    CHECK(muster_summary(result)->rows == rounds * ROWS);
    for (int64_t row = 0; row < rounds * ROWS;) {
        struct muster_batch *batch;
        OK(muster_read(result, row, NULL, 0, &batch, &error));
        for (int64_t i = 0; i < batch->rows * WIDTH; i++)
            CHECK(((const int32_t *)batch->columns[0].data)[i] == expected(row * WIDTH + i));
        row += batch->rows;
        muster_batch_free(batch);
    }
    muster_result_free(result);
}

/* Pushes several rings' worth to a new dataset, and checks every element. */
static inline void push_and_verify(const char *name, producer from)
{
    muster_dataset *dataset = open_dataset(name);
    for (int round = 0; round < ROUNDS; round++)
        push_round(dataset, from, round);
    finish_and_verify(dataset, ROUNDS);
}

/* Pushes behind a kernel. The push may not wait for it, and the rows must. */
static inline void push_behind_a_kernel(const char *name, producer from)
{
    muster_dataset *dataset = open_dataset(name);
    push_round(dataset, from, 0);
    volatile spinner *kernel = start_spinning(from.stream, 10);
    push_round(dataset, from, 1);
    CHECK(muster_flush(dataset, 300, &error) == MUSTER_E_TIMEOUT);
    CHECK(!kernel->timed_out);
    kernel->released = 1;
    finish_and_verify(dataset, 2);
}

static inline struct muster_stats print_the_path(void)
{
    struct muster_stats stats = {sizeof stats};
    OK(muster_stats(worker, &stats, &error));
    printf("Those went over %s, by the %s path. %s\n", stats.transport, stats.gpu_path,
           stats.gpu_notes);
    return stats;
}

/* Starts CUDA, and returns how many GPUs there are. Exits with SKIPPED if there is none, and with a
 * failure if the driver is too old for nvcc. */
static inline int start_cuda(void)
{
    setvbuf(stdout, NULL, _IOLBF, 0); /* so that a failure follows its test's name */
    /* Loading a kernel at its first launch may wait for one that spins. */
    setenv("CUDA_MODULE_LOADING", "EAGER", 1);
    int gpus;
    int driver_version = 0;
    cudaError_t result = cudaGetDeviceCount(&gpus);
    if (result == cudaSuccess)
        return gpus;
    printf("%s\n", cudaGetErrorString(result));
    cudaDriverGetVersion(&driver_version);
    exit(driver_version == 0 || result == cudaErrorNoDevice ? SKIPPED : EXIT_FAILURE);
}

struct named_check {
    const char *name;
    void (*run)(void);
};

/* The `main` of a program that runs the one check that its argument names. */
template <size_t count>
static int run_named_check(const named_check (&checks)[count], int argc, char **argv)
{
    start_cuda();
    for (const named_check &check : checks) {
        if (argc == 2 && strcmp(argv[1], check.name) == 0) {
            check.run();
            return EXIT_SUCCESS;
        }
    }
    fprintf(stderr, "%s takes the name of one of its checks\n", argv[0]);
    return EXIT_FAILURE;
}

#endif
