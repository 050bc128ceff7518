/* SIGKILL at random moments. KILL_ROUNDS=200 is the full size.
 *
 * Each rank is a child that pushes numbered rows as fast as it can, some of them larger than its
 * ring, and notes in shared memory how many have been acknowledged. There is no key, so a row that
 * was stored twice would show. */
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "tests/durability/support.h"

enum { RANKS = 3, MAX_ROW_BYTES = 200000, MAX_ROWS = 20000 };

static struct progress {
    _Atomic int64_t acknowledged[RANKS];
    _Atomic int64_t begun[RANKS];
    _Atomic bool enough;
} * progress;

/* Writes the bytes that a rank's row must have, and returns their size. */
static size_t fill_row(int64_t rank, int64_t serial, uint8_t *out)
{
    uint64_t hash = scramble((uint64_t)(serial * RANKS + rank));
    size_t size = (hash >> 16) % (hash % 16 ? 300 : MAX_ROW_BYTES);
    for (size_t i = 0; i < size; i++)
        out[i] = (uint8_t)(hash + i + i / 251);
    return size;
}

/* Pushes rows, and records in `progress` how far it got, until the test says enough. */
static int push_until_enough(muster_dataset *dataset, int rank)
{
    static uint8_t bytes[MAX_ROW_BYTES];
    for (int64_t serial = 0; !progress->enough && serial < MAX_ROWS; serial++) {
        int64_t size = (int64_t)fill_row(rank, serial, bytes);
        progress->begun[rank] = serial + 1;
        TRY(TRY_PUSH(dataset, 1, I64("rank", rank), I64("serial", serial),
                     COLUMN("bytes", MUSTER_BYTES, bytes, .offsets = VALUES(int64_t, 0, size))));
        if (serial % 8 == 7) {
            TRY(muster_flush(dataset, DEADLINE_MS, &error));
            progress->acknowledged[rank] = serial + 1;
        }
    }
    return 0;
}

/* What a rank's process does in one round. */
static int run_rank(int rank, int64_t round)
{
    char launch[32];
    snprintf(launch, sizeof launch, "%ld", round);
    muster_worker *worker;
    muster_dataset *dataset;
    TRY(muster_connect(MUSTER_OPTIONS(.address = server.address, .token = server.token,
                                      .transport = rank % 2 ? "tcp" : "local", .launch = launch,
                                      .rank = rank, .world_size = RANKS, .ring_size = 64 * KIB),
                       &worker, &error));
    TRY(muster_open(worker, "val", MUSTER_OPEN_OPTIONS(.step = round, .no_key = true), &dataset,
                    &error));
    TRY(push_until_enough(dataset, rank));
    TRY(muster_finish(dataset, &error));
    TRY(muster_close(worker, DEADLINE_MS, &error));
    progress->acknowledged[rank] = progress->begun[rank];
    return 0;
}

/* Forks a process for run_rank. */
static pid_t start_rank(int rank, int64_t round)
{
    pid_t pid = fork();
    TRUE(pid >= 0);
    if (pid > 0)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int status = run_rank(rank, round);
    if (status != 0)
        dprintf(STDERR_FILENO, "rank %d of round %ld: %s\n", rank, round, error.message);
    _exit(status != 0);
}

/* Each rank's rows must be the first so many that it pushed, each once. */
static void verify_rows(muster_result *result)
{
    static uint8_t bytes[MAX_ROW_BYTES];
    int64_t counts[RANKS] = {0};
    struct muster_batch *batch = NULL;
    for (int64_t first = 0; first < muster_summary(result)->rows;
         first += batch->rows, muster_batch_free(batch)) {
        OK(muster_read(result, first, NULL, 0, &batch, &error));
        const struct muster_column *columns = batch->columns;
        for (int64_t i = 0; i < batch->rows; i++) {
            int64_t rank = ((const int64_t *)columns[0].data)[i];
            TRUE(rank >= 0 && rank < RANKS);
            EQUAL(((const int64_t *)columns[1].data)[i], counts[rank]);
            size_t size = fill_row(rank, counts[rank]++, bytes);
            EQUAL(columns[2].offsets[i + 1] - columns[2].offsets[i], size);
            TRUE(memcmp((const char *)columns[2].data + columns[2].offsets[i], bytes, size) == 0);
        }
    }
    for (int rank = 0; rank < RANKS; rank++)
        TRUE(counts[rank] >= progress->acknowledged[rank] && counts[rank] <= progress->begun[rank]);
}

static uint64_t random_below(uint64_t bound)
{
    static uint64_t rolls;
    return scramble(++rolls) % bound;
}

static void sleep_randomly(void)
{
    nanosleep(&(struct timespec){.tv_nsec = (long)random_below(30000000)}, NULL);
}

/* One launch, in which the aggregator is killed, and every other time a rank too. */
static void run_round(int64_t round)
{
    memset(progress, 0, sizeof *progress);
    pid_t ranks[RANKS];
    for (int rank = 0; rank < RANKS; rank++)
        ranks[rank] = start_rank(rank, round);
    sleep_randomly();
    crash_and_restart();
    int victim = round % 2 ? (int)random_below(RANKS) : -1;
    for (int rank = 0; rank < RANKS; rank++)
        AWAIT(progress->begun[rank]);
    sleep_randomly();
    if (victim >= 0)
        kill(ranks[victim], SIGKILL);
    crash_and_restart();
    sleep_randomly();
    progress->enough = true;
    nanosleep(&(struct timespec){.tv_nsec = (long)random_below(3000000)}, NULL);
    crash_and_restart();
    for (int rank = 0; rank < RANKS; rank++)
        TRUE(exit_status_of(ranks[rank]) == 0 || rank == victim);

    muster_dataset *dataset = attach_to("val", round);
    verify_rows(victim < 0 ? await_result(dataset) : partial_result_now(dataset));
    workers_close_all();
    /* The victim is run again, or its dataset would stay open for a lease. */
    if (victim >= 0)
        EQUAL(exit_status_of(start_rank(victim, round)), 0);
    char step[32];
    snprintf(step, sizeof step, "%ld", round - 1);
    if (round > 1)
        AWAIT(REMOVE("val", "--step", step) == 0);
}

SERVED_WITH(kills, no_acknowledged_row_is_lost_or_counted_twice, DATA_DIR, "--lease", "30")
{
    progress =
        mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    TRUE(progress != MAP_FAILED);
    for (int64_t round = 1; round <= number_from_environment("KILL_ROUNDS", 16); round++) {
        alarm(5 * DEADLINE_MS / 1000);
        run_round(round);
    }
}
