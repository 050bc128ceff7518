/* Many workers on one dataset, over whichever transport MUSTER_TRANSPORT names. */
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/limits.h"
#include "tests/support/c/process_status.h"

enum { MAX_WORKERS = 1024, ROWS_PER_PUSH = 16, PUSHES = 3, CONTAINERS = 8 };

static muster_worker *workers[MAX_WORKERS];
static muster_dataset *datasets[MAX_WORKERS];

/* The ranks' ids interleave, so that the result has to be put in order. */
static void push_share(int rank, int world_size, int64_t round)
{
    int64_t ids[ROWS_PER_PUSH];
    int64_t values[ROWS_PER_PUSH];
    for (int64_t i = 0; i < ROWS_PER_PUSH; i++) {
        ids[i] = (round * ROWS_PER_PUSH + i) * world_size + rank;
        values[i] = (int64_t)scramble((uint64_t)ids[i]);
    }
    PUSH(datasets[rank], ROWS_PER_PUSH, COLUMN("id", MUSTER_I64, ids),
         COLUMN("value", MUSTER_I64, values));
}

/* The result must have each id below `rows` once, in order. */
static void verify_rows(muster_result *result, int64_t rows)
{
    EQUAL(muster_summary(result)->rows, rows);
    EQUAL(muster_summary(result)->duplicates, 0);
    for (int64_t id = 0; id < rows;) {
        struct muster_batch *batch = NULL;
        OK(muster_read(result, id, NULL, 0, &batch, &error));
        for (int64_t row = 0; row < batch->rows; row++, id++) {
            EQUAL(((const int64_t *)batch->columns[0].data)[row], id);
            EQUAL(((const int64_t *)batch->columns[1].data)[row], scramble((uint64_t)id));
        }
        muster_batch_free(batch);
    }
}

/* Connects one rank, opens the dataset, and pushes the rank's first share. */
static void connect_and_push(int rank, int world_size)
{
    OK(muster_connect(MUSTER_OPTIONS(.address = server.address, .token = server.token, .rank = rank,
                                     .world_size = world_size, .ring_size = MIN_RING_BYTES),
                      &workers[rank], &error));
    TRUE(getenv("MUSTER_TRANSPORT"));
    SAME_TEXT(stats_of(workers[rank]).transport, getenv("MUSTER_TRANSPORT"));
    datasets[rank] = open_on(workers[rank], "val", NULL);
    push_share(rank, world_size, 0);
    flush(datasets[rank]);
}

/* Returns what the aggregator's own memory grew by for each idle worker, rows included. The first
 * half is not counted, since it also pays for libraries and for each thread's UCX worker. */
static uint64_t fill_one_dataset(int world_size)
{
    struct rlimit files;
    EQUAL(getrlimit(RLIMIT_NOFILE, &files), 0);
    EQUAL(setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}), 0);
    uint64_t half_kib = 0;
    for (int rank = 0; rank < world_size; rank++) {
        if (rank == world_size / 2)
            half_kib = process_status(server.pid, "RssAnon:", 10);
        connect_and_push(rank, world_size);
    }
    uint64_t whole_kib = process_status(server.pid, "RssAnon:", 10);

    for (int64_t round = 1; round < PUSHES; round++)
        for (int rank = 0; rank < world_size; rank++)
            push_share(rank, world_size, round);
    finish_ranks(datasets, world_size);
    verify_rows(await_result(datasets[0]), (int64_t)world_size * PUSHES * ROWS_PER_PUSH);
    workers_close_all();
    for (int rank = 0; rank < world_size; rank++) {
        EQUAL(stats_of(workers[rank]).reconnects, 0);
        OK(muster_close(workers[rank], DEADLINE_MS, &error));
    }
    return (whole_kib - MIN(half_kib, whole_kib)) * KIB * 2 / (uint64_t)world_size;
}

SERVED(thousand, workers_fill_one_dataset_at_under_256_kib_each, LONG_LEASE)
{
    uint64_t each = fill_one_dataset(MAX_WORKERS);
    printf("%s: %d KiB for each idle worker\n", getenv("MUSTER_TRANSPORT"), (int)(each / KIB));
    TRUE(each < 256 * KIB);
}

SERVED(rdma, sixty_four_workers_fill_one_dataset, LONG_LEASE)
{
    fill_one_dataset(64);
}

static void expect_pinning_within(pid_t pid, uint64_t limit)
{
    uint64_t pinned = (uint64_t)process_memory(pid, "VmPin:");
    TRUE(pinned >= MIN_RING_BYTES && pinned <= limit);
    EQUAL(process_status(pid, "CapEff:", 16) >> CAP_IPC_LOCK & 1, 0);
}

/* The aggregator and each worker is a process that inherits the limit, and no way round it. */
Test(rdma, eight_workers_need_no_more_than_8_mib_of_locked_memory)
{
    EQUAL(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){8 * MIB, 8 * MIB}), 0);
    TRUE(geteuid() != 0 || prctl(PR_CAPBSET_DROP, CAP_IPC_LOCK) == 0);
    SAME_TEXT(getenv("MUSTER_TRANSPORT"), "verbs");
    server_start(LONG_LEASE, 0);
    struct scripted_rank scripted_ranks[CONTAINERS];
    for (int rank = 0; rank < CONTAINERS; rank++) {
        scripted_ranks[rank] = scripted_rank_start(rank, CONTAINERS, "containers");
        char commands[128];
        snprintf(commands, sizeof commands, "connect; open; push %d %lld; flush", rank,
                 (long long)scramble((uint64_t)rank));
        OK(scripted_rank_try(&scripted_ranks[rank], commands));
        expect_pinning_within(scripted_ranks[rank].pid, 8 * MIB);
    }
    expect_pinning_within(server.pid, 8 * MIB);
    for (int rank = 0; rank < CONTAINERS; rank++)
        OK(scripted_rank_try(&scripted_ranks[rank], "finish"));

    muster_dataset *dataset;
    OK(muster_attach(connect_with(MUSTER_OPTIONS(.reader = true)), "val", -1, 0, &dataset, &error));
    verify_rows(await_result(dataset), CONTAINERS);
    workers_close_all();
    for (int rank = 0; rank < CONTAINERS; rank++)
        scripted_rank_kill(&scripted_ranks[rank]);
    server_stop();
}
