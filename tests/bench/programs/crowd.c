/* Any number of workers in one process, which fill one dataset from two threads.
 *
 *     crowd WORKERS ROWS
 *
 * "pass" answers with the seconds from the first push to the AUROC in hand, and the bytes pushed.
 * It then removes the dataset. "connect" answers with the seconds that the workers took to connect,
 * one after another. */
#include "tests/bench/programs/support.h"

enum {
    THREADS = 2,
    BATCH_ROWS = 1024,
    RING_BYTES = 16 << 20,       /* the default, for up to 16 workers */
    ALL_RINGS_BYTES = 256 << 20, /* more workers would have more hosts' memory to touch */
};

struct rank {
    muster_worker *worker;
    muster_dataset *dataset;
};

static int64_t world_size;
static int64_t rows;
static struct rank *ranks;
static struct outputs outputs;

/* Batches are dealt to the ranks in turn, and ranks to the threads. */
static void *push_share(void *argument)
{
    int64_t thread = *(const int64_t *)argument;
    for (int64_t batch = thread; batch * BATCH_ROWS < rows; batch += THREADS) {
        int64_t at = batch * BATCH_ROWS;
        push_outputs(ranks[batch % world_size].dataset,
                     rows - at < BATCH_ROWS ? rows - at : BATCH_ROWS, outputs.ids + at,
                     outputs.scores + at, outputs.labels + at);
    }
    return NULL;
}

static double time_pass(void)
{
    for (int64_t rank = 0; rank < world_size; rank++)
        ranks[rank].dataset = open_scored(ranks[rank].worker);
    double started = seconds_now();
    run_threads(push_share, (int64_t[THREADS]){0, 1}, sizeof(int64_t), THREADS);
    for (int64_t rank = 0; rank < world_size; rank++)
        MUST(muster_finish(ranks[rank].dataset, &error));
    expect_scored(ranks[0].dataset, rows, outputs.auroc);
    double seconds = seconds_now() - started;

    for (int64_t rank = 0; rank < world_size; rank++)
        muster_dataset_free(ranks[rank].dataset);
    struct muster_removal removal;
    MUST(muster_remove(ranks[0].worker, "val", -1, 0, &removal, &error));
    return seconds;
}

int main(int argc, char **argv)
{
    world_size = count_argument(argc, argv, 1);
    rows = count_argument(argc, argv, 2);
    outputs = make_outputs(rows);
    ranks = allocate((size_t)world_size * sizeof *ranks);
    size_t share = ALL_RINGS_BYTES / (size_t)world_size;
    double started = seconds_now();
    for (int32_t rank = 0; rank < world_size; rank++)
        MUST(muster_connect(MUSTER_OPTIONS(.rank = rank, .world_size = (int32_t)world_size,
                                           .ring_size = share < RING_BYTES ? share : RING_BYTES),
                            &ranks[rank].worker, &error));
    double connect_seconds = seconds_now() - started;

    for (const char *command; (command = next_command());) {
        if (strcmp(command, "pass") == 0)
            printf("%g %.0f\n", time_pass(), (double)rows * OUTPUT_ROW_BYTES);
        else
            printf("%g\n", connect_seconds);
    }
    for (int64_t rank = 0; rank < world_size; rank++)
        MUST(muster_close(ranks[rank].worker, MUSTER_DEFAULT_TIMEOUT, &error));
    return 0;
}
