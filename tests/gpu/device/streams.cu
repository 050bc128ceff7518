/* libworker against a real driver. Run it under `muster run`. With --any-gpu it only tells, by its
 * status, whether there is a GPU. With --exit-early it ends with pushes still on their way. */
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda_runtime.h>
#include <muster/worker.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))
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

static void fail(int line, const char *condition)
{
    fprintf(stderr, "FAILED at line %d: %s\nlibworker: %s\nCUDA: %s\n", line, condition,
            error.message, cudaGetErrorString(cudaGetLastError()));
    _Exit(EXIT_FAILURE);
}

__global__ static void count_from(int32_t *tensor, int32_t first)
{
    for (int i = threadIdx.x; i < ELEMENTS; i += blockDim.x)
        tensor[i] = first + i;
}

/* Gives up after about 10 s, so that a push that waits for this kernel fails and does not hang. */
__global__ static void spin_until_released(volatile int *released, volatile int *gave_up)
{
    for (long long end = clock64() + 20000000000LL; !*released && !*gave_up;)
        if (clock64() > end)
            *gave_up = 1;
}

__global__ static void spin_for_a_second(void)
{
    for (long long end = clock64() + 2000000000LL; clock64() < end;)
        ;
}

__global__ static void crash(int *nowhere)
{
    *nowhere = 1;
}

/* A stream, and a tensor that its kernels write. */
struct producer {
    cudaStream_t stream;
    int32_t *tensor;
};

static producer producer_on(int gpu)
{
    producer made;
    OK(cudaSetDevice(gpu));
    OK(cudaStreamCreateWithFlags(&made.stream, cudaStreamNonBlocking));
    OK(cudaMalloc(&made.tensor, ELEMENTS * sizeof(int32_t)));
    return made;
}

static muster_dataset *open_dataset(const char *name)
{
    printf("%s\n", name);
    struct muster_open_options options = {sizeof options};
    options.no_key = true;
    muster_dataset *dataset;
    OK(muster_open(worker, name, &options, &dataset, &error));
    return dataset;
}

static int push_tensor(muster_dataset *dataset, producer from, int64_t rows, const int64_t *strides)
{
    const int64_t width = WIDTH;
    struct muster_column column = {"x", MUSTER_I32, from.tensor, MUSTER_DEVICE, 1, &width};
    column.strides = strides;
    return muster_push(dataset, rows, &column, 1, from.stream, &error);
}

/* Writes the tensor just before pushing it, and overwrites it just after. */
static void push_round(muster_dataset *dataset, producer from, int round)
{
    count_from<<<1, 256, 0, from.stream>>>(from.tensor, round * ELEMENTS);
    OK(cudaGetLastError());
    OK(push_tensor(dataset, from, ROWS, NULL));
    OK(cudaMemsetAsync(from.tensor, 0xFF, ELEMENTS * sizeof(int32_t), from.stream));
}

/* The value of an element of the result, if the tensors were pushed as they lie in memory. */
static int32_t in_order(int64_t index)
{
    return (int32_t)index;
}

static void finish_and_verify(muster_dataset *dataset, int rounds,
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

static void overwrite_after_the_push(producer from)
{
    muster_dataset *dataset = open_dataset(__func__);
    for (int round = 0; round < ROUNDS; round++)
        push_round(dataset, from, round);
    finish_and_verify(dataset, ROUNDS);
}

static void a_slow_kernel_ahead_of_the_push(producer from)
{
    muster_dataset *dataset = open_dataset(__func__);
    volatile int *flags;
    OK(cudaHostAlloc((void **)&flags, 2 * sizeof(int), cudaHostAllocMapped));
    flags[0] = flags[1] = 0;
    spin_until_released<<<1, 1, 0, from.stream>>>(&flags[0], &flags[1]);
    push_round(dataset, from, 0);
    CHECK(muster_flush(dataset, 300, &error) == MUSTER_E_TIMEOUT);
    CHECK(!flags[1]);
    flags[0] = 1;
    finish_and_verify(dataset, 1);
}

static void side_streams_on_every_gpu(int gpus)
{
    muster_dataset *dataset = open_dataset(__func__);
    producer sides[4];
    for (int i = 0; i < 4; i++)
        sides[i] = producer_on(i % gpus);
    sides[0].stream = NULL;
    sides[1].stream = cudaStreamPerThread;
    for (int round = 0; round < ROUNDS; round++) {
        OK(cudaSetDevice(round % 4 % gpus));
        push_round(dataset, sides[round % 4], round);
    }
    OK(cudaSetDevice(0));
    finish_and_verify(dataset, ROUNDS);
}

static void pool_memory_that_is_freed_behind_the_push(producer from)
{
    muster_dataset *dataset = open_dataset(__func__);
    for (int round = 0; round < ROUNDS; round++) {
        OK(cudaMallocAsync(&from.tensor, ELEMENTS * sizeof(int32_t), from.stream));
        push_round(dataset, from, round);
        OK(cudaFreeAsync(from.tensor, from.stream));
    }
    finish_and_verify(dataset, ROUNDS);
}

/* The value of an element of the result, if the tensor was pushed transposed. */
static int32_t transposed(int64_t index)
{
    return (int32_t)(index % WIDTH * ROWS + index / WIDTH);
}

static void a_transposed_tensor(producer from)
{
    muster_dataset *dataset = open_dataset(__func__);
    const int64_t strides[] = {1, ROWS};
    count_from<<<1, 256, 0, from.stream>>>(from.tensor, 0);
    OK(push_tensor(dataset, from, ROWS, strides));
    finish_and_verify(dataset, 1, transposed);
}

static void graph_capture(producer from)
{
    muster_dataset *dataset = open_dataset(__func__);
    producer captured = producer_on(0);
    cudaGraph_t graph;
    OK(cudaStreamBeginCapture(captured.stream, cudaStreamCaptureModeGlobal));
    count_from<<<1, 256, 0, captured.stream>>>(captured.tensor, 0);
    CHECK(push_tensor(dataset, captured, ROWS, NULL) == MUSTER_E_INVALID);
    CHECK(strstr(error.message, "graph is being captured"));
    /* These are watched and sent during the capture, which has to survive that. */
    for (int round = 0; round < 10; round++)
        push_round(dataset, from, round);
    finish_and_verify(dataset, 10);
    OK(cudaStreamEndCapture(captured.stream, &graph));
    OK(cudaGraphDestroy(graph));
}

static void print_the_cost_of_a_push(producer from, int64_t rows)
{
    const int pushes = 50; /* few enough to fit the ring */
    muster_dataset *dataset = open_dataset(__func__);
    auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < pushes; i++)
        OK(push_tensor(dataset, from, rows, NULL));
    std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
    printf("    %.1f us for %d bytes\n", taken.count() / pushes, (int)rows * WIDTH * 4);
    OK(muster_finish(dataset, &error));
    OK(muster_flush(dataset, MUSTER_DEFAULT_TIMEOUT, &error));
}

/* Runs last, since the context is unusable afterwards. The push may return before the crash. */
static void a_kernel_that_crashes(producer from)
{
    muster_dataset *dataset = open_dataset(__func__);
    crash<<<1, 1, 0, from.stream>>>(NULL);
    if (push_tensor(dataset, from, ROWS, NULL) == 0)
        CHECK(muster_flush(dataset, MUSTER_DEFAULT_TIMEOUT, &error) == MUSTER_E_SYSTEM);
    CHECK(strstr(error.message, "CUDA_ERROR_ILLEGAL_ADDRESS"));
    CHECK(muster_close(worker, MUSTER_DEFAULT_TIMEOUT, &error) == MUSTER_E_SYSTEM);
}

/* libworker is still polling its events as the driver is torn down, which must not change the exit
 * status. */
static void exit_amid_pushes(producer from)
{
    muster_dataset *dataset = open_dataset(__func__);
    push_round(dataset, from, 0);
    spin_for_a_second<<<1, 1, 0, from.stream>>>();
    push_round(dataset, from, 1);
    exit(EXIT_SUCCESS);
}

/* Exits with SKIPPED if there is no GPU, and with a failure if the driver is too old for nvcc. */
static int count_gpus(void)
{
    int gpus;
    int driver_version = 0;
    cudaError_t result = cudaGetDeviceCount(&gpus);
    if (result == cudaSuccess)
        return gpus;
    printf("%s\n", cudaGetErrorString(result));
    cudaDriverGetVersion(&driver_version);
    exit(driver_version == 0 || result == cudaErrorNoDevice ? SKIPPED : EXIT_FAILURE);
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0); /* so that a failure follows its test's name */
    const char *option = argc > 1 ? argv[1] : "";
    int gpus = count_gpus();
    if (strcmp(option, "--any-gpu") == 0)
        return EXIT_SUCCESS;
    OK(muster_connect(NULL, &worker, &error));
    producer from = producer_on(0);
    if (strcmp(option, "--exit-early") == 0)
        exit_amid_pushes(from);
    overwrite_after_the_push(from);
    a_slow_kernel_ahead_of_the_push(from);
    side_streams_on_every_gpu(gpus);
    pool_memory_that_is_freed_behind_the_push(from);
    a_transposed_tensor(from);
    graph_capture(from);
    print_the_cost_of_a_push(from, 1);
    print_the_cost_of_a_push(from, ROWS);

    struct muster_stats stats = {sizeof stats};
    OK(muster_stats(worker, &stats, &error));
    printf("Those went over %s, by the %s path. %s\n", stats.transport, stats.gpu_path,
           stats.gpu_notes);
    a_kernel_that_crashes(from);
    return EXIT_SUCCESS;
}
