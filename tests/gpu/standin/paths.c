/* Each path from a GPU to a NIC, and each reason to fall back. These need a real RDMA device
 * that has no GPUDirect of its own for the stand-in's memory, and MUSTER_TRANSPORT=verbs. */
#include <stdlib.h>

#include "tests/gpu/standin/tensors.h"

static struct muster_stats connect_and_expect_path(size_t ring_size, const char *path)
{
    muster_worker *worker = connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = ring_size));
    push_and_expect_path(worker, path);
    return stats_of(worker);
}

SERVED(paths, a_nic_without_dmabuf_takes_peermem, LONG_LEASE)
{
    standin.dmabuf = NIC_REFUSES;
    CONTAINS(connect_and_expect_path(MIB, "peermem").gpu_notes, "GPU 0: dmabuf: ");
}

SERVED(paths, a_gpu_without_dmabuf_takes_peermem, LONG_LEASE)
{
    standin.cannot_export = true;
    CONTAINS(connect_and_expect_path(MIB, "peermem").gpu_notes, "open kernel module");
}

SERVED(paths, without_dmabuf_or_peermem_the_pinned_ring_is_taken, LONG_LEASE)
{
    standin.dmabuf = standin.peermem = NIC_REFUSES;
    struct muster_stats stats = connect_and_expect_path(2 * MIB, "pinned");
    CONTAINS(stats.gpu_notes, "dmabuf: ");
    CONTAINS(stats.gpu_notes, "load nvidia-peermem");
    EQUAL(stats.gpu_ring_size, 0);
}

SERVED(paths, the_aggregator_catches_a_path_that_corrupts_bytes, LONG_LEASE)
{
    standin.dmabuf = NIC_CORRUPTS;
    struct muster_stats stats = connect_and_expect_path(MIB, "peermem");
    CONTAINS(stats.gpu_notes, "dmabuf: a test write arrived with the wrong bytes");
    EQUAL(stats.reconnects, 0);
}

SERVED(paths, a_path_that_breaks_the_link_costs_no_rows, LONG_LEASE)
{
    standin.dmabuf = NIC_FAULTS;
    standin.peermem = NIC_CORRUPTS;
    muster_worker *worker = connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = MIB));
    muster_dataset *earlier = open_on(worker, "earlier", NULL);
    PUSH(earlier, 2, I64("id", 0, 1));
    push_and_expect_path(worker, "pinned");
    CONTAINS(stats_of(worker).gpu_notes, "dmabuf: a test write broke the link");
    CONTAINS(stats_of(worker).gpu_notes, "peermem: a test write arrived with the wrong bytes");
    SAME_TEXT(render(finish_and_wait(earlier), "id"), "0 1");
}

SERVED_WITH(paths, a_test_write_that_breaks_the_link_is_no_reason_to_leave_verbs, "--transports",
            "verbs,tcp")
{
    setenv("MUSTER_TRANSPORT", "verbs,tcp", 1);
    standin.dmabuf = NIC_FAULTS;
    struct muster_stats stats = connect_and_expect_path(MIB, "peermem");
    SAME_TEXT(stats.transport, "verbs");
    EQUAL(stats.failovers, 0);
}

SERVED(paths, the_ring_is_halved_to_fit_bar1, LONG_LEASE)
{
    standin.bar1_size = 3 * MIB / 2;
    struct muster_stats stats = connect_and_expect_path(8 * MIB, "dmabuf");
    EQUAL(stats.gpu_ring_size, MIB);
    EQUAL(stats.ring_size, 8 * MIB);
    CONTAINS(stats.gpu_notes, "halved");

    standin.bar1_size = MIB / 2;
    CONTAINS(connect_and_expect_path(2 * MIB, "pinned").gpu_notes, "is BAR1 full?");
}

SERVED(paths, the_ring_is_halved_to_fit_the_gpu, LONG_LEASE)
{
    standin.largest_allocation = 3 * MIB;
    EQUAL(connect_and_expect_path(8 * MIB, "dmabuf").gpu_ring_size, 2 * MIB);
    standin.largest_allocation = MIB / 2;
    CONTAINS(connect_and_expect_path(8 * MIB, "pinned").gpu_notes, "CUDA_ERROR_OUT_OF_MEMORY");
}

SERVED(paths, gpus_may_take_different_paths, LONG_LEASE)
{
    muster_worker *worker = connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = MIB));
    muster_dataset *dataset = open_unkeyed(worker);
    CUstream stream = use_gpu(0);
    struct muster_column a = GPU_I64("a", stream, 1);
    PUSH(dataset, 1, a);
    standin.dmabuf = standin.peermem = NIC_REFUSES;
    stream = use_gpu(1);
    PUSH(dataset, 1, a, GPU_I64("b", stream, 2));
    SAME_TEXT(render(finish_and_wait(dataset), "b"), "null 2");
    EQUAL(standin.bytes_to_host, sizeof(int64_t));
    SAME_TEXT(stats_of(worker).gpu_path, "pinned");
    CONTAINS(stats_of(worker).gpu_notes, "GPU 1: dmabuf: ");
}

SERVED(paths, each_new_link_is_proved_and_rows_on_the_gpu_follow_it, LONG_LEASE)
{
    const enum nic_support supports[] = {NIC_READS, NIC_CORRUPTS, NIC_READS, NIC_FAULTS};
    const int64_t words = 20011;
    CUstream stream = use_gpu(0);
    muster_worker *worker = connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = MIB));
    muster_dataset *dataset = open_unkeyed(worker);
    push_series(dataset, 0, 1, words, stream);
    int64_t rows = 1;
    for (size_t i = 0; i < COUNT_OF(supports); i++, rows += 3) {
        flush(dataset);
        size_t before = standin.bytes_to_host;
        standin_hold(stream);
        push_series(dataset, rows, 3, words, stream);
        uint64_t reconnects = stats_of(worker).reconnects;
        standin.dmabuf = supports[i];
        cut_connections(false);
        AWAIT(stats_of(worker).reconnects > reconnects);
        standin_release(stream);
        flush(dataset);
        SAME_TEXT(stats_of(worker).transport, "verbs");
        SAME_TEXT(stats_of(worker).gpu_path, supports[i] == NIC_READS ? "dmabuf" : "pinned");
        EQUAL(standin.bytes_to_host - before, i == 0 ? 0 : 3 * words * 8);
    }
    verify_series(finish_and_wait(dataset), rows);
}

SERVED(paths, require_prefers_verbs_and_turns_a_fallback_into_an_error, LONG_LEASE)
{
    setenv("MUSTER_TRANSPORT", "auto", 1);
    setenv("MUSTER_GPUDIRECT", "require", 1);
    connect_and_expect_path(MIB, "dmabuf");

    standin.dmabuf = standin.peermem = NIC_REFUSES;
    muster_dataset *dataset = open_unkeyed(connect_rank(0, 1));
    CUstream stream = use_gpu(0);
    FAILS(TRY_PUSH(dataset, 1, GPU_I64("x", stream, 1)), MUSTER_E_UNSUPPORTED, "nvidia-peermem");
    CONTAINS(error.message, "MUSTER_GPUDIRECT is \"require\", but GPU 0 cannot use it");
    EQUAL(standin.bytes_to_host, 0);
}
