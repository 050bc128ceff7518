/* What one muster_push costs its caller.
 *
 *     push ROWS BURST BURSTS
 *
 * "muster" and "memcpy" answer with the seconds that one call takes. "paced" and "flat out" make a
 * burst between two marks, for strace to find, and answer with the allocations in it. */
#include <sys/mman.h>
#include <unistd.h>

#include "tests/bench/programs/allocations.h"
#include "tests/bench/programs/support.h"

static const double PACE_SECONDS = 100e-6;

static int64_t rows;  /* of a push */
static int64_t burst; /* pushes: few enough for the ring, so that none waits for the aggregator */
static int64_t bursts;
static struct outputs batch; /* repeating it leaves the AUROC as it is */
static int64_t *ids;         /* for one burst */
static muster_worker *worker;

static void assign_burst_ids(int64_t index)
{
    for (int64_t i = 0; i < burst * rows; i++)
        ids[i] = index * burst * rows + i;
}

static void push(muster_dataset *dataset, int64_t index)
{
    push_outputs(dataset, rows, ids + index * rows, batch.scores, batch.labels);
}

static void finish_and_check(muster_dataset *dataset, int64_t pushes)
{
    MUST(muster_finish(dataset, &error));
    expect_scored(dataset, pushes * rows, batch.auroc);
    muster_dataset_free(dataset);
}

static double time_pushes(void)
{
    muster_dataset *dataset = open_scored(worker);
    double seconds = 0;
    for (int64_t index = 0; index < bursts; index++) {
        assign_burst_ids(index);
        double started = seconds_now();
        for (int64_t i = 0; i < burst; i++)
            push(dataset, i);
        seconds += seconds_now() - started;
        MUST(muster_flush(dataset, MUSTER_DEFAULT_TIMEOUT, &error));
    }
    finish_and_check(dataset, bursts * burst);
    return seconds / (double)(bursts * burst);
}

/* The copies go round memory like the ring's, so that they meet the same caches. */
static double time_copies(char *ring, size_t ring_size)
{
    size_t count = (size_t)rows;
    size_t at = 0;
    double seconds = 0;
    for (int64_t index = 0; index < bursts; index++) {
        assign_burst_ids(index);
        char *last = ring;
        double started = seconds_now();
        for (int64_t i = 0; i < burst; i++, at += count * OUTPUT_ROW_BYTES) {
            at = at + count * OUTPUT_ROW_BYTES > ring_size ? 0 : at;
            last = mempcpy(ring + at, ids + i * rows, count * sizeof *ids);
            last = mempcpy(last, batch.scores, count * sizeof *batch.scores);
            memcpy(last, batch.labels, count * sizeof *batch.labels);
        }
        seconds += seconds_now() - started;
        if (memcmp(last, batch.labels, count * sizeof *batch.labels) != 0)
            die("wrong answer: the copy differs");
    }
    return seconds / (double)(bursts * burst);
}

/* A system call that does nothing but show in a trace. */
static void mark_trace(const char *word)
{
    if (write(-1, word, strlen(word)) >= 0)
        die("a write to no file succeeded");
}

/* The first push declares the columns and wakes the stream, so it comes before the marks. */
static int64_t count_allocations(double pace_seconds)
{
    int64_t before = allocations_made();
    muster_dataset *dataset = open_scored(worker);
    if (allocations_made() == before)
        die("the count of allocations missed those of muster_open");
    assign_burst_ids(0);
    push(dataset, 0);
    MUST(muster_flush(dataset, MUSTER_DEFAULT_TIMEOUT, &error));

    mark_trace("begin");
    before = allocations_made();
    for (int64_t i = 1; i < burst; i++) {
        for (double due = seconds_now() + pace_seconds; seconds_now() < due;)
            continue;
        push(dataset, i);
    }
    int64_t made = allocations_made() - before;
    mark_trace("end");
    finish_and_check(dataset, burst);
    return made;
}

int main(int argc, char **argv)
{
    rows = count_argument(argc, argv, 1);
    burst = count_argument(argc, argv, 2);
    bursts = count_argument(argc, argv, 3);
    batch = make_outputs(rows);
    ids = allocate((size_t)(burst * rows) * sizeof *ids);
    struct muster_stats stats = {.struct_size = sizeof stats};
    MUST(muster_connect(NULL, &worker, &error));
    MUST(muster_stats(worker, &stats, &error));
    char *ring =
        mmap(NULL, stats.ring_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (ring == MAP_FAILED || (uint64_t)(burst * rows * OUTPUT_ROW_BYTES) > stats.ring_size / 2)
        die("there is no ring with room for a burst");

    for (const char *command; (command = next_command());) {
        if (strcmp(command, "muster") == 0)
            printf("%g\n", time_pushes());
        else if (strcmp(command, "memcpy") == 0)
            printf("%g\n", time_copies(ring, stats.ring_size));
        else
            printf("%d\n", (int)count_allocations(strcmp(command, "paced") ? 0 : PACE_SECONDS));
    }
    MUST(muster_close(worker, MUSTER_DEFAULT_TIMEOUT, &error));
    return 0;
}
