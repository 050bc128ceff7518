/* Pushes one buffer again and again, as ib_write_bw and ucx_perftest send theirs.
 *
 *     stream BYTES PUSHES
 *
 * Each command is a pass. It answers with the seconds from the first push to the acknowledgement
 * of the last, once it has read every byte back. */
#include <inttypes.h>

#include "tests/bench/programs/support.h"
#include "tests/support/c/scramble.h"

static int64_t size;
static int64_t pushes;
static uint64_t *words; /* the first is different in every push of every pass */

static void read_back(muster_dataset *dataset, uint64_t first_stamp)
{
    muster_result *result;
    MUST(muster_finish(dataset, &error));
    MUST(muster_wait(dataset, MUSTER_DEFAULT_TIMEOUT, 0, &result, &error));
    if (muster_summary(result)->rows != pushes)
        die("wrong answer: %" PRId64 " of %" PRId64 " rows", muster_summary(result)->rows, pushes);
    for (int64_t row = 0; row < pushes;) {
        struct muster_batch *batch;
        MUST(muster_read(result, row, NULL, 0, &batch, &error));
        for (int64_t i = 0; i < batch->rows; i++, row++) {
            words[0] = first_stamp + (uint64_t)row;
            if (memcmp((const char *)batch->columns[0].data + i * size, words, (size_t)size) != 0)
                die("wrong answer: row %" PRId64 " differs", row);
        }
        muster_batch_free(batch);
    }
    muster_result_free(result);
}

static double time_pass(muster_worker *worker, uint64_t first_stamp)
{
    const struct muster_column column = {"bytes", MUSTER_U8, words, .ndim = 1, .shape = &size};
    muster_dataset *dataset;
    MUST(muster_open(worker, "stream", MUSTER_OPEN_OPTIONS(.no_key = true), &dataset, &error));
    double started = seconds_now();
    for (int64_t i = 0; i < pushes; i++) {
        words[0] = first_stamp + (uint64_t)i;
        MUST(muster_push(dataset, 1, &column, 1, NULL, &error));
    }
    MUST(muster_flush(dataset, MUSTER_DEFAULT_TIMEOUT, &error));
    double seconds = seconds_now() - started;
    read_back(dataset, first_stamp);
    muster_dataset_free(dataset);
    return seconds;
}

int main(int argc, char **argv)
{
    size = count_argument(argc, argv, 1);
    pushes = count_argument(argc, argv, 2);
    words = allocate((size_t)size);
    for (size_t i = 0; i < (size_t)size / sizeof *words; i++)
        words[i] = scramble(i);

    muster_worker *worker;
    MUST(muster_connect(NULL, &worker, &error));
    for (uint64_t stamp = 0; next_command(); stamp += (uint64_t)pushes)
        printf("%g\n", time_pass(worker, stamp));
    MUST(muster_close(worker, MUSTER_DEFAULT_TIMEOUT, &error));
    return 0;
}
