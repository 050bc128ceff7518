#include "tests/bench/programs/support.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <time.h>

#include "tests/support/c/scramble.h"

/* Scores are multiples of 2^-24, as torch.rand's are, so that they can be counted with no sort. */
enum { SCORE_LEVELS = 1 << 24, MAX_THREADS = 8 };

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s: ", program_invocation_short_name);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

int64_t count_argument(int argc, char **argv, int index)
{
    char *end = NULL;
    int64_t count = index < argc ? strtoll(argv[index], &end, 10) : 0;
    if (count <= 0 || *end)
        die("argument %d must be a whole number above 0; tests/bench/run.sh runs this", index);
    return count;
}

const char *next_command(void)
{
    static char line[64];
    if (fflush(stdout) != 0 || !fgets(line, sizeof line, stdin))
        return NULL;
    line[strcspn(line, "\r\n")] = '\0';
    return line;
}

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void *allocate(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        die("cannot allocate %zu bytes", size);
    madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

void run_threads(void *(*body)(void *), void *arguments, size_t size, size_t count)
{
    pthread_t threads[MAX_THREADS];
    for (size_t i = 0; i < count; i++)
        if (i == MAX_THREADS ||
            pthread_create(&threads[i], NULL, body, (char *)arguments + i * size))
            die("cannot start %zu threads", count);
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

struct outputs make_outputs(int64_t rows)
{
    struct outputs made = {allocate((size_t)rows * sizeof *made.ids),
                           allocate((size_t)rows * sizeof *made.scores),
                           allocate((size_t)rows * sizeof *made.labels)};
    uint32_t(*counts)[2] = allocate(SCORE_LEVELS * sizeof *counts);
    for (int64_t row = 0; row < rows; row++) {
        uint64_t bits = scramble((uint64_t)row);
        uint64_t level = bits % SCORE_LEVELS;
        made.ids[row] = row;
        made.scores[row] = (float)level / SCORE_LEVELS;
        made.labels[row] = (bits >> 32) % SCORE_LEVELS < level;
        counts[level][made.labels[row]]++;
    }
    uint64_t negatives = 0;
    uint64_t half_wins = 0;
    for (size_t level = 0; level < SCORE_LEVELS; level++) {
        half_wins += counts[level][1] * (2 * negatives + counts[level][0]);
        negatives += counts[level][0];
    }
    munmap(counts, SCORE_LEVELS * sizeof *counts);
    made.auroc = (double)half_wins / 2 / (double)(negatives * ((uint64_t)rows - negatives));
    return made;
}

muster_dataset *open_scored(muster_worker *worker)
{
    static const struct muster_metric_spec auroc = {"auroc", "auroc(score, label)"};
    muster_dataset *dataset;
    MUST(muster_open(worker, "val", MUSTER_OPEN_OPTIONS(.metrics = &auroc, .metric_count = 1),
                     &dataset, &error));
    return dataset;
}

void expect_scored(muster_dataset *dataset, int64_t rows, double auroc)
{
    muster_result *result;
    const struct muster_metric *metric;
    MUST(muster_wait(dataset, MUSTER_DEFAULT_TIMEOUT, 0, &result, &error));
    MUST(muster_metric(result, "auroc", &metric, &error));
    if (muster_summary(result)->rows != rows || !(fabs(metric->value - auroc) < 1e-12))
        die("wrong answer: %.15g from %" PRId64 " rows, and not %.15g from %" PRId64, metric->value,
            muster_summary(result)->rows, auroc, rows);
    muster_result_free(result);
}
