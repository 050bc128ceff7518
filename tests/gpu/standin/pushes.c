/* Pushes from GPUs, over whichever transport MUSTER_TRANSPORT names. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/gpu/standin/tensors.h"

static muster_worker *connect_with_small_ring(void)
{
    return connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = 256 * KIB));
}

static bool is_on_verbs(muster_worker *worker)
{
    return strcmp(stats_of(worker).transport, "verbs") == 0;
}

/* The rows that the aggregator has, asked by a reader, which waits for no push of this rank. */
static int64_t rows_stored(void)
{
    muster_dataset *dataset;
    OK(muster_attach(connect_with(MUSTER_OPTIONS(.reader = true)), "val", -1, 0, &dataset, &error));
    return muster_summary(partial_result_now(dataset))->rows;
}

Test(standin, the_cpu_cannot_read_device_memory)
{
    const volatile char *bytes = upload("x", 1, use_gpu(0));
    pid_t child = fork();
    if (child == 0) {
        signal(SIGSEGV, SIG_DFL); /* in place of a sanitizer's */
        _exit(*bytes);
    }
    EQUAL(exit_status_of(child), 128 + SIGSEGV);
}

SERVED(pushes, the_ring_wraps_and_the_stats_name_the_path, LONG_LEASE)
{
    muster_worker *worker = connect_with_small_ring();
    SAME_TEXT(stats_of(worker).gpu_path, "");
    push_and_expect_path(worker, is_on_verbs(worker) ? "dmabuf" : "pinned");
    if (is_on_verbs(worker))
        SAME_TEXT(stats_of(worker).gpu_notes, "");
    else
        CONTAINS(stats_of(worker).gpu_notes, "transport sends from host memory");
}

SERVED(pushes, nothing_is_sent_before_the_stream_reaches_the_push, LONG_LEASE)
{
    CUstream stream = use_gpu(0);
    muster_dataset *dataset = open_unkeyed(connect_with_small_ring());
    standin_hold(stream);
    push_series(dataset, 0, 3, 100, stream);
    FAILS(muster_flush(dataset, SHORT_WAIT_MS, &error), MUSTER_E_TIMEOUT, "on its CUDA stream");
    EQUAL(rows_stored(), 0);
    standin_release(stream);
    verify_series(finish_and_wait(dataset), 3);
}

SERVED(pushes, a_push_neither_allocates_nor_waits_nor_moves_the_context, LONG_LEASE)
{
    use_gpu(0);
    struct muster_column column = GPU_I64("x", NULL, 7);
    muster_dataset *dataset = open_unkeyed(connect_with_small_ring());
    CUcontext context;
    CUDA(cuCtxPopCurrent(&context));
    PUSH(dataset, 1, column);
    size_t acquisitions = standin.acquisitions;
    for (int i = 0; i < 99; i++)
        PUSH(dataset, 1, column);
    EQUAL(standin.acquisitions, acquisitions);
    EQUAL(standin.waits, 0);
    EQUAL(standin.copies, 100);
    CUDA(cuCtxGetCurrent(&context));
    TRUE(!context);
    EQUAL(muster_summary(finish_and_wait(dataset))->rows, 100);
}

SERVED(pushes, a_metric_is_tried_on_the_shapes_of_gpu_columns_with_no_wait, LONG_LEASE)
{
    CUstream stream = use_gpu(0);
    const struct muster_metric_spec metrics[] = {{"bad", "ndcg(x, x)"}, {"good", "sum(x)"}};
    muster_dataset *dataset = open_on(connect_with_small_ring(), "val",
                                      MUSTER_OPEN_OPTIONS(.metrics = metrics, .metric_count = 2));
    FAILS(TRY_PUSH(dataset, 2, GPU_I64("id", stream, 0, 1), GPU_I64("x", stream, 3, 4)),
          MUSTER_E_METRIC, "metric \"bad\": column \"x\" has one value a row");
    PUSH(dataset, 1, GPU_I64("id", stream, 2), GPU_I64("x", stream, 5));
    EQUAL(standin.waits, 0);
    EXACTLY(muster_summary(finish_and_wait(dataset))->metrics[1].value, 12);
}

SERVED(pushes, ids_and_the_mask_may_be_on_the_gpu_beside_host_columns, LONG_LEASE)
{
    CUstream stream = use_gpu(0);
    muster_dataset *dataset =
        open_on(connect_with_small_ring(), "val", MUSTER_OPEN_OPTIONS(.mask = "keep"));
    struct muster_column epoch = GPU_I64("epoch", stream, 9);
    epoch.flags |= MUSTER_REPEAT;
    PUSH(dataset, 3, GPU_I64("id", stream, 2, 1, 0), TEXT("word", "abc", 1, 2, 3), epoch,
         ON_GPU("keep", MUSTER_BOOL, uint8_t, stream, 1, 0, 1),
         COLUMN("empty", MUSTER_F32, NULL, MUSTER_DEVICE, 1, VALUES(int64_t, 0)));
    muster_result *result = finish_and_wait(dataset);
    SAME_TEXT(render(result, "id"), "0 2");
    SAME_TEXT(render(result, "word"), "\"c\" \"a\"");
    SAME_TEXT(render(result, "epoch"), "9 9");
}

SERVED(pushes, one_push_may_span_gpus_and_waits_for_each_stream, LONG_LEASE)
{
    muster_dataset *dataset = open_unkeyed(connect_with_small_ring());
    CUstream first = use_gpu(0);
    struct muster_column a = GPU_I64("a", first, 1, 2);
    CUstream second = use_gpu(1);
    standin_hold(second);
    struct muster_column b = GPU_I64("b", second, 3, 4);
    PUSH(dataset, 2, a, b);
    PUSH(dataset, 1, b, a);
    FAILS(muster_flush(dataset, SHORT_WAIT_MS, &error), MUSTER_E_TIMEOUT, "on its CUDA stream");
    standin_release(second);

    a.stream = second;
    FAILS(TRY_PUSH(dataset, 1, a), MUSTER_E_INVALID, "column \"a\": its stream is not of");
    muster_result *result = finish_and_wait(dataset);
    SAME_TEXT(render(result, "a"), "1 2 1");
    SAME_TEXT(render(result, "b"), "3 4 3");
}

SERVED(pushes, one_push_may_use_32_streams_and_no_more, LONG_LEASE)
{
    char names[33][16];
    struct muster_column columns[33];
    use_gpu(0);
    for (int i = 0; i < 33; i++) {
        CUstream stream;
        CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
        snprintf(names[i], sizeof names[i], "c%d", i);
        columns[i] = GPU_I64(names[i], stream, i);
    }
    muster_dataset *dataset = open_unkeyed(connect_with_small_ring());
    FAILS(muster_push(dataset, 1, columns, 33, NULL, &error), MUSTER_E_LIMIT, "32 streams");
    OK(muster_push(dataset, 1, columns, 32, NULL, &error));
    SAME_TEXT(render(finish_and_wait(dataset), "c31"), "31");
}

SERVED(pushes, the_per_thread_default_stream_orders_its_copy, LONG_LEASE)
{
    use_gpu(0);
    muster_dataset *dataset = open_unkeyed(connect_with_small_ring());
    standin_hold(CU_STREAM_PER_THREAD);
    push_series(dataset, 0, 3, 100, CU_STREAM_PER_THREAD);
    standin_release(CU_STREAM_PER_THREAD);
    verify_series(finish_and_wait(dataset), 3);
}

/* The primary context's default streams would not wait for the work that makes the column. */
SERVED(pushes, the_default_streams_of_another_context_are_refused, LONG_LEASE)
{
    muster_dataset *dataset = open_unkeyed(connect_with_small_ring());
    CUstream primary_stream = use_gpu(0);
    struct muster_column column = GPU_I64("x", primary_stream, 5);
    CUDA(cuCtxPushCurrent(standin_second_context(0)));
    PUSH(dataset, 1, column);
    const CUstream defaults[] = {NULL, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD};
    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        column.stream = defaults[i];
        FAILS(TRY_PUSH(dataset, 1, column), MUSTER_E_INVALID, "not the primary one of GPU 0");
    }
    flush(dataset);
    CUDA(cuCtxPushCurrent(standin_second_context(1)));
    PUSH(dataset, 1, column);
    SAME_TEXT(render(finish_and_wait(dataset), "x"), "5 5");
}

SERVED(pushes, a_push_may_be_far_larger_than_the_ring, LONG_LEASE)
{
    muster_dataset *dataset = open_unkeyed(connect_with_small_ring());
    push_series(dataset, 0, 2, 200003, use_gpu(0));
    verify_series(finish_and_wait(dataset), 2);
}

/* Returns how many pushes there was room for behind a kernel that does not end. */
static int64_t fill_behind_a_kernel(size_t ring_size, int64_t rows_per_push)
{
    static const uint8_t zeros[16 * KIB];
    CUstream stream = use_gpu(0);
    struct muster_column column = {"x", MUSTER_U8, upload(zeros, sizeof zeros, stream),
                                   MUSTER_DEVICE, .stream = stream};
    muster_worker *worker =
        connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = ring_size, .timeout_ms = 3000));
    muster_dataset *dataset = open_unkeyed(worker);
    standin_hold(stream);
    int64_t pushes = 0;
    while (TRY_PUSH(dataset, rows_per_push, column) == 0)
        pushes++;
    FAILS(error.code, MUSTER_E_TIMEOUT, "on its CUDA stream");
    EQUAL(stats_of(worker).stalls, 1);
    standin_release(stream);
    OK(muster_flush(dataset, DEADLINE_MS, &error));
    PUSH(dataset, rows_per_push, column);
    EQUAL(muster_summary(finish_and_wait(dataset))->rows, (pushes + 1) * rows_per_push);
    return pushes;
}

SERVED(pushes, a_full_ring_blocks_with_a_deadline_and_drops_nothing, LONG_LEASE)
{
    EQUAL(fill_behind_a_kernel(256 * KIB, 16 * KIB), 15);
}

SERVED(pushes, a_full_event_queue_blocks_with_a_deadline_and_drops_nothing, LONG_LEASE)
{
    EQUAL(fill_behind_a_kernel(256 * KIB, 1), 1024);
}

SERVED(pushes, rows_are_resent_after_a_disconnection, LONG_LEASE)
{
    CUstream stream = use_gpu(0);
    muster_worker *worker = connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = MIB));
    muster_dataset *dataset = open_unkeyed(worker);
    push_series(dataset, 0, 1, 10, stream);
    for (uint64_t cut = 0; cut < 3; cut++) {
        /* The aggregator is stopped, so these are sent, and cannot be acknowledged. */
        flush(dataset);
        pause_process(server.pid);
        push_series(dataset, 1 + 10 * (int64_t)cut, 10, 10007, stream);
        FAILS(muster_flush(dataset, SHORT_WAIT_MS, &error), MUSTER_E_TIMEOUT, "acknowledge");
        cut_connections(false);
        kill(server.pid, SIGCONT);
        AWAIT(stats_of(worker).reconnects > cut);
    }
    verify_series(finish_and_wait(dataset), 31);
    TRUE(!is_on_verbs(worker) || (standin.bytes_to_host == 0 && standin.registrations > 1));
}

SERVED(pushes, a_capturing_stream_is_refused_and_its_capture_survives, LONG_LEASE)
{
    CUstream stream = use_gpu(0);
    struct muster_column column = GPU_I64("x", stream, 5);
    muster_dataset *dataset = open_unkeyed(connect_with_small_ring());
    for (int round = 0; round < 2; round++) {
        CUgraph graph;
        CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        FAILS(TRY_PUSH(dataset, 1, column), MUSTER_E_INVALID, "graph is being captured");
        CUDA(cuStreamEndCapture(stream, &graph));
        PUSH(dataset, 1, column);
    }
    SAME_TEXT(render(finish_and_wait(dataset), "x"), "5 5");
}

SERVED(pushes, a_capture_elsewhere_survives_set_up_sending_and_closing, LONG_LEASE)
{
    CUstream capturing = use_gpu(0);
    CUstream stream = use_gpu(0);
    struct muster_column column = GPU_I64("x", stream, 5);
    muster_worker *worker = connect_with_small_ring();
    muster_dataset *dataset = open_unkeyed(worker);
    CUDA(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    PUSH(dataset, 1, column);
    EQUAL(muster_summary(finish_and_wait(dataset))->rows, 1);
    OK(try_close(worker));
    CUgraph graph;
    CUDA(cuStreamEndCapture(capturing, &graph));
}

SERVED(pushes, gpudirect_off_takes_a_pinned_ring_or_else_a_pageable_one, LONG_LEASE)
{
    setenv("MUSTER_GPUDIRECT", " Off\n", 1);
    muster_worker *worker = connect_with_small_ring();
    push_and_expect_path(worker, "pinned");
    CONTAINS(stats_of(worker).gpu_notes, "GPU 0: GPUDirect: MUSTER_GPUDIRECT is off");

    standin.cannot_pin = true;
    worker = connect_with_small_ring();
    push_and_expect_path(worker, "pageable");
    CONTAINS(stats_of(worker).gpu_notes, "pushes will wait for their stream");
}

SERVED(pushes, require_refuses_a_transport_that_cannot_read_the_gpu, LONG_LEASE)
{
    muster_dataset *dataset = open_unkeyed(
        connect_with(MUSTER_OPTIONS(.world_size = 1, .transport = "tcp", .gpudirect = "require")));
    use_gpu(0);
    struct muster_column column = GPU_I64("x", NULL, 5);
    for (int round = 0; round < 2; round++)
        FAILS(TRY_PUSH(dataset, 1, column), MUSTER_E_UNSUPPORTED, "the tcp transport sends from");
    PUSH(dataset, 1, F32("x", 1));
    SAME_TEXT(render(finish_and_wait(dataset), "x"), "1.00");

    muster_worker *worker;
    FAILS(muster_connect(MUSTER_OPTIONS(.address = server.address, .token = server.token,
                                        .gpudirect = "always"),
                         &worker, &error),
          MUSTER_E_INVALID, "auto, require, off");
}

SERVED(pushes, host_memory_is_refused_as_a_device_column, LONG_LEASE)
{
    muster_dataset *dataset = open_unkeyed(connect_with_small_ring());
    FAILS(TRY_PUSH(dataset, 1, COLUMN("x", MUSTER_U8, "x", MUSTER_DEVICE)), MUSTER_E_INVALID,
          "column \"x\": its data is not in a GPU's memory");
    FAILS(TRY_PUSH(dataset, 1, COLUMN("x", MUSTER_U8, "x", .strides = VALUES(int64_t, 1))),
          MUSTER_E_INVALID, "has strides");
}
