/* A GPU's path follows the link, with no row lost or repeated. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/gpu/standin/places.h"
#include "tests/gpu/standin/tcp_nic.h"
#include "tests/gpu/standin/tensors.h"

enum { WORDS = 5003, ROW_BYTES = WORDS * 8 };

static const struct tcp_nic plain_tcp = {NULL};
static const struct tcp_nic good = {"good0"};
static const struct tcp_nic other_good = {"good1"};

static muster_worker *connect_over(const struct tcp_nic *nic, size_t ring_size)
{
    tcp_nic_choose(nic);
    return connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = ring_size));
}

static void await_path(muster_worker *worker, const char *path)
{
    AWAIT(strcmp(stats_of(worker).gpu_path, path) == 0);
}

/* Pushes row 0, which is stored, and then `count` rows that are sent from the GPU and lost. */
static muster_dataset *lose_rows(muster_worker *worker, int64_t count, CUstream stream)
{
    muster_dataset *dataset = open_unkeyed(worker);
    push_series(dataset, 0, 1, WORDS, stream);
    flush(dataset);
    SAME_TEXT(stats_of(worker).gpu_path, "dmabuf");
    tcp_nic_cut();
    push_series(dataset, 1, count, WORDS, stream);
    AWAIT(tcp_nic_lost_bytes() == stats_of(worker).unacknowledged_bytes);
    return dataset;
}

SERVED(failover, rows_on_the_gpu_go_over_tcp_and_the_direct_path_comes_back, LONG_LEASE)
{
    CUstream stream = use_gpu(0);
    muster_worker *worker = connect_over(&good, MIB);
    muster_dataset *dataset = lose_rows(worker, 4, stream);
    standin_hold(stream);
    push_series(dataset, 5, 3, WORDS, stream);
    tcp_nic_fail_over(&plain_tcp);
    AWAIT(stats_of(worker).unacknowledged_bytes < (size_t)4 * ROW_BYTES);
    EQUAL(standin.bytes_to_host, 4 * ROW_BYTES);
    standin_release(stream);
    flush(dataset);
    EQUAL(standin.bytes_to_host, 7 * ROW_BYTES);
    SAME_TEXT(stats_of(worker).gpu_path, "pinned");
    EQUAL(stats_of(worker).gpu_ring_size, 0);
    CONTAINS(stats_of(worker).gpu_notes, "the tcp transport sends from host memory");

    size_t copies = standin.copies;
    push_series(dataset, 8, 2, WORDS, stream);
    flush(dataset);
    EQUAL(standin.copies - copies, 2);

    tcp_nic_fail_over(&good);
    await_path(worker, "dmabuf");
    push_series(dataset, 10, 40, WORDS, stream);
    verify_series(finish_and_wait(dataset), 50);
    EQUAL(standin.bytes_to_host, 9 * ROW_BYTES);
    SAME_TEXT(stats_of(worker).gpu_notes, "");
    EQUAL(standin.waits, 0);
}

SERVED(failover, another_nic_is_proved_without_touching_rows_or_the_driver, LONG_LEASE)
{
    CUstream stream = use_gpu(0);
    muster_worker *worker = connect_over(&good, MIB);
    muster_dataset *dataset = lose_rows(worker, 26, stream); /* they pass the ring's end */
    standin_block_queries(true);
    tcp_nic_fail_over(&other_good);
    verify_series(finish_and_wait(dataset), 27);
    standin_block_queries(false);
    EQUAL(standin.bytes_to_host, 0);
}

static void fail_over_to_bad_nic(enum nic_support support, const char *note)
{
    static struct tcp_nic bad = {"bad0"};
    bad.support[0] = support;
    muster_worker *worker = connect_over(&good, MIB);
    muster_dataset *dataset = lose_rows(worker, 26, use_gpu(0));
    tcp_nic_fail_over(&bad);
    verify_series(finish_and_wait(dataset), 27);
    SAME_TEXT(stats_of(worker).gpu_path, "pinned");
    CONTAINS(stats_of(worker).gpu_notes, note);
}

SERVED(failover, a_nic_that_corrupts_gpu_bytes_gets_them_from_the_host, LONG_LEASE)
{
    fail_over_to_bad_nic(NIC_CORRUPTS, "a test write arrived with the wrong bytes");
}

SERVED(failover, a_nic_that_refuses_gpu_memory_gets_its_bytes_from_the_host, LONG_LEASE)
{
    fail_over_to_bad_nic(NIC_REFUSES, "bad0 cannot register GPU memory");
}

SERVED(failover, a_nic_whose_test_write_breaks_the_link_is_not_tested_for_ever, LONG_LEASE)
{
    fail_over_to_bad_nic(NIC_FAULTS, "a test write broke the link (bad0 had a protection error)");
}

SERVED(failover, a_nic_beyond_the_pcie_switch_gets_gpu_bytes_from_the_host, LONG_LEASE)
{
    place_gpu_beside(good.name);
    muster_worker *worker = connect_over(&good, MIB);
    muster_dataset *dataset = lose_rows(worker, 2, use_gpu(0));
    tcp_nic_fail_over(&other_good);
    verify_series(finish_and_wait(dataset), 3);
    EQUAL(standin.bytes_to_host, 2 * ROW_BYTES);
    CONTAINS(stats_of(worker).gpu_notes, "good1 is across the CPU's host bridge (PHB)");
}

/* Has a new worker push over a NIC beyond the GPU's switch, and returns its gpu_notes. */
static const char *push_over_far_nic(const char *path)
{
    place_gpu_beside(other_good.name);
    muster_worker *worker = connect_over(&good, MIB);
    push_and_expect_path(worker, path);
    static char notes[512];
    snprintf(notes, sizeof notes, "%s", stats_of(worker).gpu_notes);
    OK(try_close(worker)); /* the NIC serves one worker at a time */
    return notes;
}

SERVED(failover, the_level_says_how_far_a_nic_may_be_and_require_overrides_it, LONG_LEASE)
{
    SAME_TEXT(push_over_far_nic("pinned"),
              "GPU 0: GPUDirect: good0 is across the CPU's host bridge (PHB), and the default "
              "MUSTER_GPUDIRECT_LEVEL allows up to PXB; MUSTER_GPUDIRECT=require overrides that");
    setenv("NCCL_NET_GDR_LEVEL", "PIX", 1);
    CONTAINS(push_over_far_nic("pinned"), "and NCCL_NET_GDR_LEVEL allows up to PIX");
    setenv("MUSTER_GPUDIRECT_LEVEL", "PHB", 1);
    SAME_TEXT(push_over_far_nic("dmabuf"), "");
    setenv("MUSTER_GPUDIRECT_LEVEL", "LOC", 1);
    setenv("MUSTER_GPUDIRECT", "require", 1);
    SAME_TEXT(push_over_far_nic("dmabuf"), "");
}

struct pusher {
    muster_dataset *dataset;
    int64_t first, count, words;
    pthread_t thread;
    _Atomic bool has_ended;
};

static void *run_pusher(void *argument)
{
    struct pusher *pusher = argument;
    push_series(pusher->dataset, pusher->first, pusher->count, pusher->words, use_gpu(0));
    pusher->has_ended = true;
    return NULL;
}

SERVED(failover, a_push_that_waits_for_room_in_a_small_gpu_ring_goes_on, LONG_LEASE)
{
    standin.bar1_size = MIB;
    muster_worker *worker = connect_over(&good, 4 * MIB);
    struct pusher pusher = {lose_rows(worker, 1, use_gpu(0)), 2, 2, 700001};
    EQUAL(stats_of(worker).gpu_ring_size, MIB);
    EQUAL(pthread_create(&pusher.thread, NULL, run_pusher, &pusher), 0);
    AWAIT(tcp_nic_lost_bytes() > 3 * MIB / 4);
    tcp_nic_fail_over(&plain_tcp);
    pthread_join(pusher.thread, NULL);
    verify_series(finish_and_wait(pusher.dataset), 4);
    EQUAL(standin.bytes_to_host, ROW_BYTES + 2 * pusher.words * 8);
}

static uint64_t stored_bytes(muster_worker *worker)
{
    struct muster_stats stats = stats_of(worker);
    return stats.bytes - stats.unacknowledged_bytes;
}

SERVED(failover, links_may_change_at_any_moment_of_a_pass, LONG_LEASE)
{
    static const struct tcp_nic corrupting = {"bad0", {NIC_CORRUPTS}};
    const struct tcp_nic *const nics[] = {&plain_tcp, &good, &corrupting, &other_good, &good};
    standin.bar1_size = MIB;
    muster_worker *worker = connect_over(&good, 2 * MIB);
    struct pusher pusher = {lose_rows(worker, 1, use_gpu(0)), 2, 200, 20011};
    EQUAL(pthread_create(&pusher.thread, NULL, run_pusher, &pusher), 0);
    for (size_t i = 0; !pusher.has_ended; i++) {
        size_t lost = tcp_nic_lost_bytes();
        tcp_nic_cut();
        AWAIT(i == 0 || pusher.has_ended || tcp_nic_lost_bytes() > lost);
        uint64_t stored = stored_bytes(worker);
        tcp_nic_fail_over(nics[i % COUNT_OF(nics)]);
        AWAIT(stored_bytes(worker) > stored || pusher.has_ended);
    }
    pthread_join(pusher.thread, NULL);
    verify_series(finish_and_wait(pusher.dataset), 202);
}

SERVED(failover, only_the_gpu_that_the_link_cannot_read_goes_through_the_host, LONG_LEASE)
{
    static const struct tcp_nic half_good = {"half0", {NIC_READS, NIC_CORRUPTS}};
    struct muster_column a = GPU_I64("a", use_gpu(0), 1, 2);
    struct muster_column b = GPU_I64("b", use_gpu(1), 3, 4);
    muster_worker *worker = connect_over(&good, MIB);
    muster_dataset *dataset = open_unkeyed(worker);
    PUSH(dataset, 2, a, b);
    flush(dataset);
    tcp_nic_cut();
    for (int i = 0; i < 300; i++) /* more than one copy to the host takes */
        PUSH(dataset, 1, a, b);
    tcp_nic_fail_over(&half_good);
    flush(dataset);
    EQUAL(standin.bytes_to_host, 300 * sizeof(int64_t));
    CONTAINS(stats_of(worker).gpu_notes, "GPU 1: ");
    TRUE(!strstr(stats_of(worker).gpu_notes, "GPU 0: "));

    tcp_nic_cut();
    PUSH(dataset, 2, a, b);
    tcp_nic_fail_over(&plain_tcp);
    muster_result *result = finish_and_wait(dataset);
    EQUAL(standin.bytes_to_host, 304 * sizeof(int64_t));
    struct muster_batch *batch;
    for (int64_t row = 0; row < 304; muster_batch_free(batch)) {
        OK(muster_read(result, row, NULL, 0, &batch, &error));
        for (int64_t i = 0; i < batch->rows; i++, row++) {
            int64_t is_second = row == 1 || row == 303;
            EQUAL(((const int64_t *)batch->columns[0].data)[i], 1 + is_second);
            EQUAL(((const int64_t *)batch->columns[1].data)[i], 3 + is_second);
        }
    }
}

SERVED(failover, a_gpu_that_began_on_tcp_goes_direct_once_a_nic_can_read_it, LONG_LEASE)
{
    CUstream stream = use_gpu(0);
    muster_worker *worker = connect_over(&plain_tcp, MIB);
    muster_dataset *dataset = open_unkeyed(worker);
    push_series(dataset, 0, 2, WORDS, stream);
    SAME_TEXT(stats_of(worker).gpu_path, "pinned");
    tcp_nic_fail_over(&good);
    AWAIT(stats_of(worker).reconnects == 1);
    push_series(dataset, 2, 2, WORDS, stream);
    verify_series(finish_and_wait(dataset), 4);
    SAME_TEXT(stats_of(worker).gpu_path, "dmabuf");
    SAME_TEXT(stats_of(worker).gpu_notes, "");
    EQUAL(standin.bytes_to_host, 2 * ROW_BYTES);
}

#define COPY_FAILED "on GPU 0, in moving rows to the host for a new link, "

SERVED(failover, a_failed_copy_to_the_host_fails_its_dataset_even_after_the_finish, LONG_LEASE)
{
    CUstream stream = use_gpu(0);
    muster_worker *worker = connect_over(&good, MIB);
    muster_dataset *host_only = open_on(worker, "other", NULL);
    muster_dataset *dataset = lose_rows(worker, 3, stream);
    PUSH(host_only, 2, I64("id", 0, 1));
    finish_ranks(&dataset, 1);
    standin.copies_until_error = 2;
    tcp_nic_fail_over(&plain_tcp);

    TRUE(try_wait(dataset, DEADLINE_MS) != 0);
    CONTAINS(error.message, "rank 0 aborted: " COPY_FAILED);
    verify_series(await_partial(dataset), 1);
    SAME_TEXT(render(finish_and_wait(host_only), "id"), "0 1");
    push_and_expect_path(worker, "pinned");
    FAILS(try_close(worker), MUSTER_E_SYSTEM, "CUDA_ERROR_INVALID_VALUE");
}

static void *push_gpu_column_then_rings_of_host_bytes(void *dataset)
{
    static uint8_t bytes[3 * MIB];
    const int64_t size = sizeof bytes;
    PUSH(dataset, 1, GPU_I64("x", use_gpu(0), 1), COLUMN("tail", MUSTER_U8, bytes, 0, 1, &size));
    return NULL;
}

SERVED(failover, a_failed_copy_cancels_the_rest_of_a_half_written_push, LONG_LEASE)
{
    muster_worker *worker = connect_over(&good, MIB);
    muster_dataset *next = open_on(worker, "next", NULL);
    muster_dataset *dataset = open_unkeyed(worker);
    PUSH(dataset, 1, GPU_I64("x", use_gpu(0), 7));
    flush(dataset);
    tcp_nic_cut();
    pthread_t thread;
    EQUAL(pthread_create(&thread, NULL, push_gpu_column_then_rings_of_host_bytes, dataset), 0);
    AWAIT(tcp_nic_lost_bytes() > MIB / 2);
    standin.copies_until_error = 1;
    tcp_nic_fail_over(&plain_tcp);
    pthread_join(thread, NULL);
    FAILS(muster_flush(dataset, DEADLINE_MS, &error), MUSTER_E_SYSTEM, COPY_FAILED);
    PUSH(next, 2, I64("id", 0, 1));
    SAME_TEXT(render(finish_and_wait(next), "id"), "0 1");
    SAME_TEXT(render(await_partial(dataset), "x"), "7");
    EQUAL(stats_of(worker).reconnects, 1);
    FAILS(try_close(worker), MUSTER_E_SYSTEM, COPY_FAILED);
}

SERVED(failover, a_crash_before_a_failover_fails_the_datasets_of_earlier_rows_too, LONG_LEASE)
{
    CUstream stream = use_gpu(0);
    struct muster_column column = GPU_I64("id", stream, 5);
    muster_worker *worker = connect_over(&good, MIB);
    muster_dataset *later = open_on(worker, "later", NULL);
    muster_dataset *earlier = lose_rows(worker, 2, stream);
    standin_hold(stream);
    standin_crash(stream);
    PUSH(later, 1, column);
    standin_release(stream);
    AWAIT(TRY_PUSH(later, 0, column) != 0);
    tcp_nic_fail_over(&plain_tcp);
    verify_series(await_partial(earlier), 1);
    EQUAL(muster_summary(await_partial(later))->rows, 0);
    FAILS(try_close(worker), MUSTER_E_SYSTEM, "CUDA_ERROR_ILLEGAL_ADDRESS");
}

SERVED(failover, a_copy_behind_a_collective_is_waited_for_even_by_a_later_direct_link, LONG_LEASE)
{
    standin.one_hardware_queue = true;
    CUstream collective = use_gpu(0);
    CUstream stream = use_gpu(0);
    muster_worker *worker = connect_over(&good, MIB);
    muster_dataset *dataset = lose_rows(worker, 3, stream);
    standin_hold(collective);
    tcp_nic_fail_over(&plain_tcp);
    AWAIT(standin.bytes_to_host == (size_t)3 * ROW_BYTES);
    FAILS(muster_flush(dataset, SHORT_WAIT_MS, &error), MUSTER_E_TIMEOUT, "stuck collective");
    tcp_nic_fail_over(&good);
    await_path(worker, "dmabuf");
    FAILS(muster_flush(dataset, SHORT_WAIT_MS, &error), MUSTER_E_TIMEOUT, "stuck collective");
    standin_release(collective);
    push_series(dataset, 4, 40, WORDS, stream);
    verify_series(finish_and_wait(dataset), 44);
}

SERVED(failover, a_gpu_that_is_lost_during_the_copy_from_another_is_not_read, LONG_LEASE)
{
    static const struct tcp_nic half_good = {"half0", {NIC_READS, NIC_CORRUPTS}, .is_cut = true};
    standin.one_hardware_queue = true;
    struct muster_column first = GPU_I64("x", use_gpu(0), 1);
    struct muster_column second = GPU_I64("x", use_gpu(1), 2);
    muster_worker *worker = connect_over(&good, MIB);
    muster_dataset *dataset = open_unkeyed(worker);
    PUSH(dataset, 1, first);
    PUSH(dataset, 1, second);
    flush(dataset);
    tcp_nic_cut();
    PUSH(dataset, 1, first);
    PUSH(dataset, 1, second);
    AWAIT(tcp_nic_lost_bytes() == stats_of(worker).unacknowledged_bytes);
    standin_hold(second.stream);
    tcp_nic_fail_over(&half_good);
    AWAIT(standin.bytes_to_host == sizeof(int64_t));
    tcp_nic_fail_over(&plain_tcp);
    FAILS(muster_flush(dataset, SHORT_WAIT_MS, &error), MUSTER_E_TIMEOUT, "stuck collective");
    standin_release(second.stream);
    SAME_TEXT(render(finish_and_wait(dataset), "x"), "1 2 1 2");
}

SERVED(failover, a_test_pattern_behind_a_collective_times_out_and_costs_no_path, LONG_LEASE)
{
    standin.one_hardware_queue = true;
    CUstream collective = use_gpu(0);
    struct muster_column column = GPU_I64("x", use_gpu(0), 5);
    tcp_nic_choose(&good);
    muster_worker *worker =
        connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = 4 * MIB, .timeout_ms = 2000));
    muster_dataset *dataset = open_unkeyed(worker);
    standin_hold(collective);
    FAILS(TRY_PUSH(dataset, 1, column), MUSTER_E_TIMEOUT,
          "timed out after 2 s waiting for GPU 0 to take a test pattern");
    SAME_TEXT(stats_of(worker).gpu_path, "");
    standin_release(collective);
    PUSH(dataset, 1, column);
    SAME_TEXT(render(finish_and_wait(dataset), "x"), "5");
    SAME_TEXT(stats_of(worker).gpu_path, "dmabuf");
    EQUAL(stats_of(worker).gpu_ring_size, 4 * MIB);
    SAME_TEXT(stats_of(worker).gpu_notes, "");
}

SERVED(failover, require_takes_another_nic_but_never_the_host, "2")
{
    static const struct tcp_nic bad = {"bad0", {NIC_CORRUPTS}};
    setenv("MUSTER_GPUDIRECT", "require", 1);
    CUstream stream = use_gpu(0);
    muster_worker *worker = connect_over(&good, MIB);
    muster_dataset *dataset = open_unkeyed(worker);
    push_series(dataset, 0, 1, WORDS, stream);
    tcp_nic_fail_over(&other_good);
    push_series(dataset, 1, 1, WORDS, stream);
    flush(dataset);
    standin_hold(stream);
    push_series(dataset, 2, 1, WORDS, stream);
    tcp_nic_fail_over(&bad);
    standin_release(stream);
    FAILS(muster_flush(dataset, DEADLINE_MS, &error), MUSTER_E_DISCONNECTED,
          "MUSTER_GPUDIRECT is \"require\", but GPU 0 has lost it: a test write arrived with");
    EQUAL(standin.bytes_to_host, 0);
    TRUE(try_close(worker) != 0);
}
