/* What the benchmarks' programs share. Each reads one command a line, answers it with a line of
 * numbers, and ends when its input does. Any failure, or wrong answer, ends it with status 1. */
#ifndef TESTS_BENCH_SUPPORT_H
#define TESTS_BENCH_SUPPORT_H

#include <muster/worker.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* For a call that takes `&error`. */
#define MUST(call)                                                                                 \
    do {                                                                                           \
        struct muster_error error;                                                                 \
        if ((call) != 0)                                                                           \
            die("%s", error.message);                                                              \
    } while (0)

/* Argument `index`, as a whole number above 0. */
int64_t count_argument(int argc, char **argv, int index);

/* Sends the last answer, and waits for a command. NULL at the end of the input. */
const char *next_command(void);

double seconds_now(void);

/* Zeroed and untouched, in huge pages where the kernel gives them. */
void *allocate(size_t size);

/* Runs `body` on `count` threads, each given one of the `size`-byte elements of `arguments`. */
void run_threads(void *(*body)(void *), void *arguments, size_t size, size_t count);

/* The outputs of a classifier, with ids from 0, and their AUROC by counting. */
struct outputs {
    int64_t *ids;
    float *scores;
    int64_t *labels;
    double auroc;
};

enum { OUTPUT_ROW_BYTES = 2 * sizeof(int64_t) + sizeof(float) };

struct outputs make_outputs(int64_t rows);

/* Opens the dataset "val", with its AUROC as a metric. */
muster_dataset *open_scored(muster_worker *worker);

static inline void push_outputs(muster_dataset *dataset, int64_t rows, const int64_t *ids,
                                const float *scores, const int64_t *labels)
{
    const struct muster_column columns[] = {
        {"id", MUSTER_I64, ids}, {"score", MUSTER_F32, scores}, {"label", MUSTER_I64, labels}};
    MUST(muster_push(dataset, rows, columns, 3, NULL, &error));
}

/* Waits for the result of a finished dataset, and dies unless it is this one. */
void expect_scored(muster_dataset *dataset, int64_t rows, double auroc);

#endif
