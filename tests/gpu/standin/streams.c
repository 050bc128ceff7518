/* What a push costs in driver calls, and that streams which it has seen before are still checked.
 */
#include "tests/gpu/standin/tensors.h"

static muster_dataset *open_with_small_ring(void)
{
    return open_unkeyed(connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = MIB)));
}

/* Makes the context current, and returns a new stream in it. */
static CUstream use_context(CUcontext context)
{
    CUstream stream;
    CUDA(cuCtxPushCurrent(context));
    CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

static CUcontext pop_context(void)
{
    CUcontext context;
    CUDA(cuCtxPopCurrent(&context));
    return context;
}

/* Pushes three columns of new memory, and returns how many driver calls this thread made for it. */
static size_t count_calls(muster_dataset *dataset, CUstream stream)
{
    const struct muster_column columns[] = {GPU_I64("a", stream, 1), GPU_I64("b", stream, 2),
                                            GPU_I64("c", stream, 3)};
    size_t before = standin_calls();
    OK(muster_push(dataset, 1, columns, COUNT_OF(columns), NULL, &error));
    return standin_calls() - before;
}

SERVED(streams, a_push_of_three_columns_makes_eight_driver_calls, LONG_LEASE)
{
    const CUstream streams[] = {use_gpu(0), use_gpu(0), NULL, CU_STREAM_LEGACY};
    muster_dataset *dataset = open_with_small_ring();
    count_calls(dataset, streams[0]);
    count_calls(dataset, streams[1]);
    for (size_t i = 0; i < 2 * COUNT_OF(streams); i++)
        EQUAL(count_calls(dataset, streams[i % COUNT_OF(streams)]), 8);
    EQUAL(count_calls(dataset, CU_STREAM_PER_THREAD), 9);
    SAME_TEXT(render(finish_and_wait(dataset), "c"), "3 3 3 3 3 3 3 3 3 3 3");
}

SERVED(streams, a_pointer_that_was_pushed_and_then_freed_is_refused, LONG_LEASE)
{
    struct muster_column column = GPU_I64("x", use_gpu(0), 5);
    muster_dataset *dataset = open_with_small_ring();
    PUSH(dataset, 1, column);
    CUDA(cuMemFree((CUdeviceptr)column.data));
    FAILS(TRY_PUSH(dataset, 1, column), MUSTER_E_INVALID, "its data is not in a GPU's memory");
    SAME_TEXT(render(finish_and_wait(dataset), "x"), "5");
}

SERVED(streams, a_known_stream_works_with_any_context_or_none, LONG_LEASE)
{
    CUstream stream = use_gpu(0);
    struct muster_column column = GPU_I64("x", stream, 5);
    muster_dataset *dataset = open_with_small_ring();
    PUSH(dataset, 1, column);
    pop_context();
    PUSH(dataset, 1, column);
    standin.checks_need_no_context = true;
    PUSH(dataset, 1, column);
    CUcontext current;
    CUDA(cuCtxGetCurrent(&current));
    TRUE(!current);
    use_gpu(1);
    PUSH(dataset, 1, column);
    standin.copies_need_own_context = true;
    PUSH(dataset, 1, column);
    SAME_TEXT(render(finish_and_wait(dataset), "x"), "5 5 5 5 5");
}

SERVED(streams, a_handle_that_another_gpu_reuses_is_refused_and_its_copy_awaited, LONG_LEASE)
{
    CUstream stream = use_gpu(0);
    struct muster_column column = GPU_I64("x", stream, 5);
    muster_dataset *dataset = open_with_small_ring();
    PUSH(dataset, 1, column);
    flush(dataset);
    use_gpu(1);
    standin_reuse_handle(stream);
    standin_hold(stream);
    for (int round = 0; round < 2; round++)
        FAILS(TRY_PUSH(dataset, 1, column), MUSTER_E_INVALID, "column \"x\": its stream is not of");
    PUSH(dataset, 1, I64("x", 6));
    FAILS(muster_flush(dataset, SHORT_WAIT_MS, &error), MUSTER_E_TIMEOUT, "on its CUDA stream");
    standin_release(stream);
    SAME_TEXT(render(finish_and_wait(dataset), "x"), "5 6");
}

SERVED(streams, the_legacy_stream_is_refused_while_a_blocking_one_captures, LONG_LEASE)
{
    use_gpu(0);
    CUstream blocking;
    CUDA(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    struct muster_column column = GPU_I64("x", NULL, 5);
    muster_dataset *dataset = open_with_small_ring();
    for (int round = 0; round < 2; round++) {
        CUDA(cuStreamBeginCapture(blocking, CU_STREAM_CAPTURE_MODE_GLOBAL));
        FAILS(TRY_PUSH(dataset, 1, column), MUSTER_E_INVALID, "graph is being captured");
        /* Only a GPU's first push asks beforehand. Later ones learn it as any use of that stream
         * does, which ends the capture. */
        CUgraph graph;
        EQUAL(cuStreamEndCapture(blocking, &graph),
              round ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS);
        PUSH(dataset, 1, column);
    }
    SAME_TEXT(render(finish_and_wait(dataset), "x"), "5 5");
}

SERVED(streams, the_streams_of_a_green_context_order_their_copies, LONG_LEASE)
{
    standin.version = 12040;
    CUstream reused = use_gpu(0);
    muster_dataset *dataset = open_with_small_ring();
    push_series(dataset, 0, 1, 100, reused);
    flush(dataset);
    CUDA(cuCtxSynchronize());
    const CUstream streams[] = {use_context(standin_green_context(0)), NULL, reused};
    standin_reuse_handle(reused);
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        standin_hold(streams[i]);
        push_series(dataset, 1 + 2 * (int64_t)i, 2, 100, streams[i]);
        FAILS(muster_flush(dataset, SHORT_WAIT_MS, &error), MUSTER_E_TIMEOUT, "on its CUDA stream");
        standin_release(streams[i]);
        flush(dataset);
    }
    TRUE(pop_context() == standin_green_context(0));
    push_series(dataset, 7, 1, 100, streams[0]);
    verify_series(finish_and_wait(dataset), 8);
}

SERVED(streams, other_contexts_are_refused_by_a_driver_that_has_green_ones, LONG_LEASE)
{
    standin.version = 12040;
    use_gpu(0);
    struct muster_column column = GPU_I64("x", NULL, 5);
    muster_dataset *dataset = open_with_small_ring();
    column.stream = use_context(standin_green_context(1));
    FAILS(TRY_PUSH(dataset, 1, column), MUSTER_E_INVALID, "give it a stream of that GPU");
    column.stream = use_context(standin_second_context(0));
    FAILS(TRY_PUSH(dataset, 1, column), MUSTER_E_INVALID, "give it a stream of that GPU");
    column.stream = NULL;
    FAILS(TRY_PUSH(dataset, 1, column), MUSTER_E_INVALID, "not the primary one of GPU 0");
}

/* An `interrupted` hook that changes GPU, as a signal handler might, and then ends the stall. */
static bool change_gpu_and_release(void *held)
{
    CUcontext *context = held;
    if (*context) {
        standin_release(NULL);
        CUDA(cuCtxPushCurrent(*context));
        *context = NULL;
    }
    return false;
}

SERVED(streams, a_context_that_changes_during_a_stall_does_not_move_the_copy, LONG_LEASE)
{
    use_gpu(1);
    CUcontext other = pop_context();
    CUcontext change_to = NULL;
    use_gpu(0);
    muster_dataset *dataset = open_unkeyed(
        connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = MIB,
                                    .interrupted = change_gpu_and_release, .context = &change_to)));
    static const uint8_t zeros[2 * MIB];
    struct muster_column column = {"x", MUSTER_U8, upload(zeros, sizeof zeros, NULL),
                                   MUSTER_DEVICE};
    PUSH(dataset, 1, column);
    standin_hold(NULL);
    change_to = other;
    PUSH(dataset, sizeof zeros, column);
    TRUE(pop_context() == other);
    EQUAL(standin.foreign_copies, 0);
    EQUAL(muster_summary(finish_and_wait(dataset))->rows, 1 + sizeof zeros);
}
