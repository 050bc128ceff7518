/* What closing a worker, and exiting, do to the driver. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/gpu/standin/tensors.h"

static size_t resources_held(void)
{
    return standin.acquisitions - standin.releases;
}

/* A worker that the harness does not close. */
static muster_worker *connect_alone(void)
{
    muster_worker *worker;
    OK(muster_connect(
        MUSTER_OPTIONS(.address = server.address, .token = server.token, .ring_size = MIB), &worker,
        &error));
    return worker;
}

/* Has a new worker push the column, whose one value is 5, and closes it. */
static void run_pass(struct muster_column column)
{
    muster_worker *worker = connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = MIB));
    muster_dataset *dataset = open_unkeyed(worker);
    PUSH(dataset, 1, column);
    SAME_TEXT(render(finish_and_wait(dataset), "x"), "5");
    OK(try_close(worker));
}

static void expect_passes_to_leave_no_more_behind(void)
{
    struct muster_column column = GPU_I64("x", use_gpu(0), 5);
    run_pass(column);
    size_t held = resources_held();
    size_t acquisitions = standin.acquisitions;
    run_pass(column);
    run_pass(column);
    TRUE(standin.acquisitions > acquisitions);
    EQUAL(resources_held(), held);
}

SERVED(lifetime, each_worker_frees_what_the_last_left_on_its_gpu, LONG_LEASE)
{
    expect_passes_to_leave_no_more_behind();
}

SERVED(lifetime, a_gpu_that_cannot_pin_is_freed_and_may_be_reset_all_the_same, LONG_LEASE)
{
    standin.cannot_pin = true;
    expect_passes_to_leave_no_more_behind();
    CUDA(cuDevicePrimaryCtxReset(0));
    run_pass(GPU_I64("x", use_gpu(0), 5));
}

/* How many mappings of memfds, such as rings, this process has. */
static int count_memfd_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    TRUE(maps);
    int count = 0;
    for (char line[512]; fgets(line, sizeof line, maps);)
        count += strstr(line, "/memfd:") != NULL;
    fclose(maps);
    return count;
}

SERVED(lifetime, a_worker_that_set_up_no_gpu_leaves_no_ring, LONG_LEASE)
{
    int before = count_memfd_mappings();
    muster_worker *worker = connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = MIB));
    struct muster_column column = I64("x", 5);
    column.flags |= MUSTER_DEVICE;
    muster_dataset *dataset = open_unkeyed(worker);
    FAILS(TRY_PUSH(dataset, 1, column), MUSTER_E_INVALID, "its data is not in a GPU's memory");
    TRUE(count_memfd_mappings() > before);
    finish_ranks(&dataset, 1);
    OK(try_close(worker));
    EQUAL(count_memfd_mappings(), before);
}

SERVED(lifetime, a_collective_on_one_gpu_holds_up_no_close_and_no_other_gpu, LONG_LEASE)
{
    CUstream collective = use_gpu(0);
    struct muster_column first = GPU_I64("x", use_gpu(0), 5);
    muster_worker *worker = connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = MIB));
    muster_dataset *dataset = open_unkeyed(worker);
    PUSH(dataset, 1, first);
    finish_and_wait(dataset);
    standin_hold(collective);
    OK(try_close(worker));
    EQUAL(standin.frees_waiting, 0);
    run_pass(GPU_I64("x", use_gpu(1), 5));
    EQUAL(standin.waits, 0);
    standin_release(collective);
}

SERVED(lifetime, a_ring_that_a_copy_may_yet_write_is_freed_only_after_that, LONG_LEASE)
{
    struct muster_column column = GPU_I64("x", use_gpu(0), 5);
    struct muster_column stuck = GPU_I64("x", use_gpu(0), 5);
    run_pass(column);
    size_t held = resources_held();
    muster_worker *worker = connect_alone();
    muster_dataset *dataset = open_on(worker, "stuck", MUSTER_OPEN_OPTIONS(.no_key = true));
    PUSH(dataset, 1, stuck);
    standin_hold(stuck.stream);
    PUSH(dataset, 1, stuck);
    FAILS(muster_close(worker, SHORT_WAIT_MS, &error), MUSTER_E_TIMEOUT, "on its CUDA stream");
    run_pass(column);
    TRUE(resources_held() > held);
    standin_release(stuck.stream);
    CUDA(cuCtxSynchronize());
    run_pass(column);
    EQUAL(resources_held(), held);
}

SERVED(lifetime, a_program_may_reset_its_gpu_between_two_workers, LONG_LEASE)
{
    run_pass(GPU_I64("x", use_gpu(0), 5));
    CUDA(cuDevicePrimaryCtxReset(0));
    run_pass(GPU_I64("x", use_gpu(0), 5));
}

SERVED(lifetime, a_worker_that_logs_in_again_frees_its_old_gpu_memory, LONG_LEASE)
{
    struct muster_column column = GPU_I64("x", use_gpu(0), 5);
    muster_worker *worker = connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = MIB));
    size_t held[2];
    const char *notes[2];
    for (size_t pass = 0; pass < 2; pass++) {
        muster_dataset *dataset = open_unkeyed(worker);
        PUSH(dataset, 1, column);
        SAME_TEXT(render(finish_and_wait(dataset), "x"), "5");
        held[pass] = resources_held();
        notes[pass] = stats_of(worker).gpu_notes;
        if (pass == 0) {
            server_kill(SIGKILL);
            server_restart();
        }
    }
    EQUAL(held[1], held[0]);
    SAME_TEXT(notes[0], notes[1]);
}

/* Runs `program` in a process whose driver is torn down at exit, and requires status 0. */
static void run_and_exit(void (*program)(void))
{
    pid_t child = fork();
    TRUE(child >= 0);
    if (child == 0) {
        standin.teardown_ms = 50;
        program();
        exit(0);
    }
    EQUAL(exit_status_of(child), 0);
}

static muster_worker *exiting_worker;
static muster_dataset *exiting_dataset;
static CUstream exiting_stream;

static void push_behind_a_kernel(void)
{
    exiting_stream = use_gpu(0);
    struct muster_column column = GPU_I64("x", exiting_stream, 5);
    exiting_worker = connect_alone();
    exiting_dataset = open_unkeyed(exiting_worker);
    standin_hold(exiting_stream);
    PUSH(exiting_dataset, 1, column);
}

static void push_behind_a_kernel_and_close(void)
{
    push_behind_a_kernel();
    FAILS(muster_close(exiting_worker, 1, &error), MUSTER_E_TIMEOUT, "");
}

SERVED(lifetime, a_rank_may_exit_while_its_gpu_is_stuck, LONG_LEASE)
{
    run_and_exit(push_behind_a_kernel);
}

SERVED(lifetime, a_rank_may_close_and_exit_while_its_gpu_is_stuck, LONG_LEASE)
{
    run_and_exit(push_behind_a_kernel_and_close);
}

static void finish_at_exit(void)
{
    standin_release(exiting_stream);
    if (muster_finish(exiting_dataset, NULL) != 0 ||
        muster_close(exiting_worker, DEADLINE_MS, NULL) != 0)
        _exit(1);
}

static void leave_a_push_to_an_exit_handler(void)
{
    CUDA(cuInit(0));
    EQUAL(atexit(finish_at_exit), 0); /* it runs after the library's */
    push_behind_a_kernel();
}

SERVED(lifetime, an_exit_handler_may_finish_a_pass, LONG_LEASE)
{
    run_and_exit(leave_a_push_to_an_exit_handler);
    muster_dataset *dataset;
    OK(muster_attach(connect_with(MUSTER_OPTIONS(.reader = true)), "val", -1, 0, &dataset, &error));
    SAME_TEXT(render(await_result(dataset), "x"), "5");
}
