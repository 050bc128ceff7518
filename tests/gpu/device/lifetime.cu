/* A worker's first push, its close and the process's exit, while a kernel runs as a stuck
 * collective would. Run it under `muster run`, with the name of one check. */
#include <chrono>
#include <string>

#include "support.h"

enum { ENDLESS_SECONDS = 600 };

static void close_worker(void)
{
    OK(muster_close(worker, MUSTER_DEFAULT_TIMEOUT, &error));
}

/* libworker is still polling its events at the exit, which must not change the exit status. */
static void leave_a_push_behind_a_kernel(int seconds)
{
    OK(muster_connect(NULL, &worker, &error));
    producer from = producer_on(0);
    muster_dataset *dataset = open_dataset("exit");
    push_round(dataset, from, 0);
    start_spinning(from.stream, seconds);
    push_round(dataset, from, 1);
}

/* A free would wait for the kernel, and might hold up the launches that would end a collective. */
static void close_while_a_kernel_runs(void)
{
    OK(muster_connect(NULL, &worker, &error));
    int gpus;
    OK(cudaGetDeviceCount(&gpus));
    producer other = producer_on(gpus - 1);
    cudaStream_t stuck = producer_on(0).stream;
    push_and_verify("close", producer_on(0));
    volatile spinner *kernel = start_spinning(stuck, 5);
    close_worker();
    OK(cudaSetDevice(gpus - 1));
    count_from<<<1, 256, 0, other.stream>>>(other.tensor, 0);
    OK(cudaGetLastError());
    CHECK(!kernel->timed_out);
    kernel->released = 1;
    OK(cudaStreamSynchronize(other.stream));
}

static void reset_between_two_workers(void)
{
    for (const char *name : {"before_the_reset", "after_the_reset"}) {
        OK(muster_connect(NULL, &worker, &error));
        push_and_verify(name, producer_on(0));
        print_the_path();
        close_worker();
        OK(cudaDeviceReset());
    }
}

/* Makes a worker's first push, behind a kernel of that length on another stream. Prints whether the
 * push waited for it, and returns the path and the size of the GPU's ring. */
static std::string first_push(const char *name, int seconds)
{
    OK(muster_connect(NULL, &worker, &error));
    producer from = producer_on(0);
    muster_dataset *dataset = open_dataset(name);
    volatile spinner *kernel = start_spinning(producer_on(0).stream, seconds);
    auto start = std::chrono::steady_clock::now();
    push_round(dataset, from, 0);
    std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    if (seconds)
        printf("    It took %.3f s, and %s for the kernel.\n", taken.count(),
               kernel->timed_out ? "waited" : "did not wait");
    kernel->released = 1;
    finish_and_verify(dataset, 1);
    struct muster_stats stats = print_the_path();
    std::string outcome = stats.gpu_path + std::to_string(stats.gpu_ring_size);
    close_worker();
    return outcome;
}

static void a_kernel_does_not_change_the_path(void)
{
    /* Only verbs has a test write. The kernel outlasts each deadline of that. */
    const char *transport = getenv("MUSTER_TRANSPORT");
    std::string busy = first_push("busy", transport && strcmp(transport, "verbs") == 0 ? 11 : 2);
    CHECK(busy == first_push("idle", 0));
}

int main(int argc, char **argv)
{
    const named_check checks[] = {
        {"exit-amid-pushes", [] { leave_a_push_behind_a_kernel(1); }},
        {"exit-stuck", [] { leave_a_push_behind_a_kernel(ENDLESS_SECONDS); }},
        {"exit-stuck-without-muster", [] { start_spinning(NULL, ENDLESS_SECONDS); }},
        {"close-stuck", close_while_a_kernel_runs},
        {"reset", reset_between_two_workers},
        {"first-push", a_kernel_does_not_change_the_path},
    };
    return run_named_check(checks, argc, argv);
}
