/* Pushes on every kind of stream, against a real driver. Run it under `muster run`. With --any-gpu
 * it only tells, by its status, whether there is a GPU. */
#include <chrono>
#include <thread>

#include "support.h"

__global__ static void crash(int *nowhere)
{
    *nowhere = 1;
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

/* On a stream that it has seen before, libworker makes no context current. */
static void a_known_stream_with_any_context_or_none(producer from, int gpus)
{
    muster_dataset *dataset = open_dataset(__func__);
    count_from<<<1, 256, 0, from.stream>>>(from.tensor, 0);
    std::thread([&] { OK(push_tensor(dataset, from, ROWS, NULL)); }).join();
    count_from<<<1, 256, 0, from.stream>>>(from.tensor, ELEMENTS);
    OK(cudaSetDevice(gpus - 1));
    OK(cudaFree(NULL)); /* before CUDA 12, only this makes its context current */
    OK(push_tensor(dataset, from, ROWS, NULL));
    OK(cudaSetDevice(0));
    finish_and_verify(dataset, 2);
}

/* The driver may give a destroyed stream's handle to a stream of another GPU. */
static void a_stream_that_moves_to_another_gpu(producer from, int gpus)
{
    if (gpus < 2) {
        printf("%s: SKIPPED, for lack of a second GPU\n", __func__);
        return;
    }
    muster_dataset *dataset = open_dataset(__func__);
    producer first = producer_on(0);
    push_round(dataset, first, 0);
    OK(cudaStreamSynchronize(first.stream));
    OK(cudaStreamDestroy(first.stream));
    producer mismatched = {producer_on(1).stream, first.tensor};
    printf("    the handle was %s\n", mismatched.stream == first.stream ? "reused" : "not reused");
    CHECK(push_tensor(dataset, mismatched, ROWS, NULL) == MUSTER_E_INVALID);
    CHECK(strstr(error.message, "give it a stream of that GPU"));
    OK(cudaSetDevice(0));
    push_round(dataset, from, 1);
    finish_and_verify(dataset, 2);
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

/* libworker learns of this capture from its first copy's error. */
static void the_legacy_stream_during_a_blocking_capture(producer from)
{
    muster_dataset *dataset = open_dataset(__func__);
    OK(cudaStreamSynchronize(from.stream));
    from.stream = NULL;
    push_round(dataset, from, 0);
    OK(muster_flush(dataset, MUSTER_DEFAULT_TIMEOUT, &error));
    cudaStream_t blocking;
    cudaGraph_t graph;
    OK(cudaStreamCreate(&blocking));
    OK(cudaStreamBeginCapture(blocking, cudaStreamCaptureModeGlobal));
    CHECK(push_tensor(dataset, from, ROWS, NULL) == MUSTER_E_INVALID);
    CHECK(strstr(error.message, "graph is being captured"));
    printf("    the capture ended with %s\n",
           cudaGetErrorName(cudaStreamEndCapture(blocking, &graph)));
    cudaGetLastError();
    OK(cudaStreamDestroy(blocking));
    push_round(dataset, from, 1);
    finish_and_verify(dataset, 2);
    OK(cudaDeviceSynchronize());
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

int main(int argc, char **argv)
{
    int gpus = start_cuda();
    if (argc > 1 && strcmp(argv[1], "--any-gpu") == 0)
        return EXIT_SUCCESS;
    OK(muster_connect(NULL, &worker, &error));
    producer from = producer_on(0);
    push_and_verify("overwrite_after_the_push", from);
    push_behind_a_kernel("a_slow_kernel_ahead_of_the_push", from);
    a_known_stream_with_any_context_or_none(from, gpus);
    a_stream_that_moves_to_another_gpu(from, gpus);
    side_streams_on_every_gpu(gpus);
    pool_memory_that_is_freed_behind_the_push(from);
    a_transposed_tensor(from);
    graph_capture(from);
    the_legacy_stream_during_a_blocking_capture(from);
    print_the_cost_of_a_push(from, 1);
    print_the_cost_of_a_push(from, ROWS);

    print_the_path();
    a_kernel_that_crashes(from);
    return EXIT_SUCCESS;
}
