/* What every transport must do. MUSTER_TRANSPORT names the one under test. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/limits.h"
#include "tests/support/c/stream.h"

/* Connects over the transport under test, and opens a dataset with no key. */
static muster_dataset *open_stream(muster_worker **worker, size_t ring_size)
{
    *worker = connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = ring_size));
    TRUE(getenv("MUSTER_TRANSPORT"));
    SAME_TEXT(stats_of(*worker).transport, getenv("MUSTER_TRANSPORT"));
    return open_on(*worker, "val", MUSTER_OPEN_OPTIONS(.no_key = true));
}

static void send_and_verify(size_t ring_size, int64_t count, stream_size *size_of)
{
    muster_worker *worker;
    muster_dataset *dataset = open_stream(&worker, ring_size);
    for (int64_t serial = 0; serial < count; serial++)
        stream_push(dataset, serial, size_of(serial));
    finish_ranks(&dataset, 1);
    stream_verify(await_result(dataset), count, size_of);
    EQUAL(stats_of(worker).reconnects, 0);
    EQUAL(stats_of(worker).unacknowledged_bytes, 0);
}

/* Each power of two and its neighbours, from 1 byte to 4 MiB. */
static size_t growing_size(int64_t serial)
{
    return ((size_t)2 << serial / 3) + (size_t)(serial % 3) - 1;
}

SERVED(transport, carries_pushes_from_one_byte_to_many_times_the_ring, LONG_LEASE)
{
    send_and_verify(256 * KIB, 66, growing_size);
}

/* Row 1 has 40 MiB, and the others one byte. */
static size_t one_huge_size(int64_t serial)
{
    return serial == 1 ? 40 * MIB + 3 : 1;
}

SERVED(transport, carries_a_push_larger_than_the_default_ring_and_any_window, LONG_LEASE)
{
    send_and_verify(0, 3, one_huge_size);
}

static size_t tiny_size(int64_t serial)
{
    return (size_t)serial % 50;
}

SERVED(transport, carries_many_small_pushes_round_the_smallest_ring, LONG_LEASE)
{
    send_and_verify(MIN_RING_BYTES, 30000, tiny_size);
}

SERVED(transport, carries_more_lone_pushes_than_it_has_credits, LONG_LEASE)
{
    muster_worker *worker;
    muster_dataset *dataset = open_stream(&worker, 0);
    for (int64_t serial = 0; serial < 200; serial++) {
        stream_push(dataset, serial, tiny_size(serial));
        flush(dataset);
    }
    finish_ranks(&dataset, 1);
    stream_verify(await_result(dataset), 200, tiny_size);
    EQUAL(stats_of(worker).reconnects, 0);
}

/* Up to 20 KiB, and for every tenth row up to 600 KiB. */
static size_t mixed_size(int64_t serial)
{
    return scramble((uint64_t)serial) % (serial % 10 == 0 ? 600 * KIB : 20 * KIB);
}

/* The aggregator is stopped for each cut, so that bytes are sure to be in flight. */
SERVED(transport, a_cut_in_mid_stream_loses_and_repeats_nothing, LONG_LEASE)
{
    muster_worker *worker;
    muster_dataset *dataset = open_stream(&worker, MIB);
    uint64_t cuts = 0;
    for (int64_t serial = 0; serial < 300; serial++) {
        bool cut = serial % 30 == 5;
        if (cut) {
            flush(dataset);
            pause_process(server.pid);
        }
        stream_push(dataset, serial, mixed_size(serial));
        if (cut) {
            TRUE(stats_of(worker).unacknowledged_bytes > 0);
            cut_connections(cuts++ % 2);
            kill(server.pid, SIGCONT);
        }
    }
    finish_ranks(&dataset, 1);
    stream_verify(await_result(dataset), 300, mixed_size);
    TRUE(stats_of(worker).reconnects >= cuts);
}

/* A thread's body: cuts the worker's connections after every 3 MiB, eight times. */
static void *cut_while_bytes_move(void *worker)
{
    for (uint64_t cuts = 1; cuts <= 8; cuts++) {
        AWAIT(stats_of(worker).bytes > cuts * 3 * MIB);
        cut_connections(cuts % 2);
    }
    return NULL;
}

SERVED(transport, cuts_in_the_middle_of_one_huge_push_do_no_harm, LONG_LEASE)
{
    muster_worker *worker;
    muster_dataset *dataset = open_stream(&worker, 256 * KIB);
    pthread_t cutter;
    EQUAL(pthread_create(&cutter, NULL, cut_while_bytes_move, worker), 0);
    for (int64_t serial = 0; serial < 3; serial++)
        stream_push(dataset, serial, one_huge_size(serial));
    pthread_join(cutter, NULL);
    finish_ranks(&dataset, 1);
    stream_verify(await_result(dataset), 3, one_huge_size);
    TRUE(stats_of(worker).reconnects > 0);
}

SERVED(transport, a_full_ring_blocks_until_its_deadline_and_drops_nothing, LONG_LEASE)
{
    muster_worker *worker =
        connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = 64 * KIB, .timeout_ms = 3000));
    muster_dataset *dataset = open_on(worker, "val", MUSTER_OPEN_OPTIONS(.no_key = true));
    pause_process(server.pid);
    /* After the stop, so that no acknowledgement frees room. */
    stream_push(dataset, 0, tiny_size(0));
    static const uint8_t bytes[200 * KIB];
    FAILS(
        TRY_PUSH(dataset, 1, I64("serial", -1),
                 COLUMN("bytes", MUSTER_BYTES, bytes, .offsets = VALUES(int64_t, 0, sizeof bytes))),
        MUSTER_E_TIMEOUT, "full ring");
    EQUAL(stats_of(worker).stalls, 1);
    kill(server.pid, SIGCONT);

    OK(muster_flush(dataset, DEADLINE_MS, &error));
    stream_push(dataset, 1, tiny_size(1));
    finish_ranks(&dataset, 1);
    stream_verify(await_result(dataset), 2, tiny_size);
}

SERVED(transport, a_worker_killed_in_mid_transfer_disturbs_no_other, LONG_LEASE)
{
    struct scripted_rank victim = scripted_rank_start(0, 1, NULL);
    OK(scripted_rank_try(&victim, "connect; open; push 0 0; flush"));
    muster_worker *worker =
        connect_with(MUSTER_OPTIONS(.world_size = 1, .token = token_for("other")));
    muster_dataset *dataset = open_on(worker, "val", MUSTER_OPEN_OPTIONS(.no_key = true));
    TRUE(fputs("flood\n", victim.commands) >= 0 && fflush(victim.commands) == 0);
    for (int64_t serial = 0; serial < 40; serial++) {
        stream_push(dataset, serial, mixed_size(serial));
        flush(dataset);
        if (serial == 10)
            pause_process(victim.pid);
        if (serial == 20)
            scripted_rank_kill(&victim);
    }
    finish_ranks(&dataset, 1);
    stream_verify(await_result(dataset), 40, mixed_size);
    EQUAL(stats_of(worker).reconnects, 0);
}

SERVED(transport, a_forked_child_neither_breaks_nor_holds_the_connection, LONG_LEASE)
{
    size_t descriptors = count_descriptors(getpid());
    muster_worker *worker;
    muster_dataset *dataset = open_stream(&worker, 0);
    size_t opened = count_descriptors(getpid()) - descriptors;
    stream_push(dataset, 0, tiny_size(0));
    pid_t child = fork();
    if (child == 0) {
        bool refused = TRY_PUSH(dataset, 1, I64("serial", 9)) == MUSTER_E_INVALID;
        bool closed = muster_close(worker, 0, NULL) == 0;
        /* At the least: the control socket, the link, the ring and the doorbell. */
        bool let_go = count_descriptors(getpid()) <= descriptors + opened - 4;
        _exit(refused && closed && let_go ? 0 : 1);
    }
    EQUAL(exit_status_of(child), 0);
    stream_push(dataset, 1, tiny_size(1));
    finish_ranks(&dataset, 1);
    stream_verify(await_result(dataset), 2, tiny_size);
    EQUAL(stats_of(worker).reconnects, 0);
}
