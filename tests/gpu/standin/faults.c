/* GPUs that crash, hang or keep the driver busy. */
#include "tests/gpu/standin/tensors.h"

#define CRASHED "on GPU 0, the stream of a push failed with CUDA_ERROR_ILLEGAL_ADDRESS"

static muster_worker *connect_with_small_ring(void)
{
    return connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = MIB));
}

SERVED(faults, a_crash_fails_the_dataset_even_after_its_finish, LONG_LEASE)
{
    CUstream stream = use_gpu(0);
    muster_worker *worker = connect_with_small_ring();
    muster_dataset *dataset = open_unkeyed(worker);
    muster_dataset *host_only = open_on(worker, "other", NULL);
    push_series(dataset, 0, 2, 100, stream);
    flush(dataset);

    standin_hold(stream);
    standin_crash(stream);
    push_series(dataset, 2, 2, 40000, stream);
    PUSH(host_only, 2, I64("id", 0, 1));
    finish_ranks(&dataset, 1);
    standin_release(stream);

    TRUE(try_wait(dataset, DEADLINE_MS) != 0);
    CONTAINS(error.message, "rank 0 aborted: " CRASHED);
    verify_series(await_partial(dataset), 2);
    SAME_TEXT(render(finish_and_wait(host_only), "id"), "0 1");
    FAILS(try_close(worker), MUSTER_E_SYSTEM, CRASHED);
}

SERVED(faults, a_crash_shows_at_the_next_flush_and_push_of_each_dataset, LONG_LEASE)
{
    CUstream stream = use_gpu(0);
    struct muster_column column = GPU_I64("x", stream, 5);
    muster_worker *worker = connect_with_small_ring();
    muster_dataset *datasets[] = {open_unkeyed(worker), open_on(worker, "other", NULL)};
    muster_dataset *late = open_on(worker, "late", NULL);
    standin_hold(stream);
    standin_crash(stream);
    for (size_t i = 0; i < 6; i++)
        PUSH(datasets[i % 2], 1, column);
    standin_release(stream);
    for (size_t i = 0; i < 2; i++) {
        FAILS(muster_flush(datasets[i], DEADLINE_MS, &error), MUSTER_E_SYSTEM, CRASHED);
        EQUAL(muster_summary(await_partial(datasets[i]))->rows, 0);
    }
    FAILS(TRY_PUSH(datasets[0], 1, I64("x", 1)), MUSTER_E_SYSTEM, "dataset \"val\" has lost rows");
    FAILS(TRY_PUSH(late, 1, column), MUSTER_E_SYSTEM, "CUDA_ERROR_ILLEGAL_ADDRESS");
    FAILS(muster_finish(late, &error), MUSTER_E_SYSTEM, "dataset \"late\" has lost rows");
    TRUE(try_wait(late, DEADLINE_MS) != 0);
    CONTAINS(error.message, "CUDA_ERROR_ILLEGAL_ADDRESS");
    FAILS(try_close(worker), MUSTER_E_SYSTEM, "CUDA_ERROR_ILLEGAL_ADDRESS");
}

SERVED(faults, a_copy_that_started_before_an_error_cannot_land_on_the_next_push, LONG_LEASE)
{
    CUstream stream = use_gpu(0);
    struct muster_column a = GPU_I64("a", stream, -1, -1);
    struct muster_column b = GPU_I64("b", stream, -1, -1);
    muster_worker *worker = connect_with_small_ring();
    muster_dataset *dataset = open_unkeyed(worker);
    muster_dataset *next = open_on(worker, "next", NULL);
    standin_hold(stream);
    standin.copies_until_error = 2;
    FAILS(TRY_PUSH(dataset, 2, a, b), MUSTER_E_SYSTEM, "CUDA_ERROR_INVALID_VALUE");
    PUSH(next, 2, I64("a", 1, 2));
    FAILS(muster_flush(next, SHORT_WAIT_MS, &error), MUSTER_E_TIMEOUT, "on its CUDA stream");
    standin_release(stream);
    SAME_TEXT(render(finish_and_wait(next), "a"), "1 2");
    EQUAL(muster_summary(await_partial(dataset))->rows, 0);
    FAILS(try_close(worker), MUSTER_E_SYSTEM, "dataset \"val\" has lost rows");
}

SERVED(faults, a_driver_that_blocks_does_not_stop_heartbeats, "2")
{
    CUstream stream = use_gpu(0);
    muster_dataset *dataset = open_unkeyed(connect_with_small_ring());
    push_series(dataset, 0, 1, 100, stream);
    standin_block_queries(true);
    push_series(dataset, 1, 1, 100, stream);
    FAILS(muster_flush(dataset, 3000, &error), MUSTER_E_TIMEOUT, "");
    standin_block_queries(false);
    verify_series(finish_and_wait(dataset), 2);
}
