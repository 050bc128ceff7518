/* A rank that pushes from the stand-in's GPU memory: scripted_gpu_rank PIXELS SCORES LABELS
 * Each file holds that column's doubles. It takes its settings from the environment, reads lines
 * of commands separated by ";", and answers each line with JSON: the first error, and its stats.
 *
 *     connect, flush, finish, close
 *     open NAME
 *     push FIRST END    those rows, in batches through one reused tensor
 *     result PREFIX     writes each column of the result to PREFIX.COLUMN, and its summary */
#include <inttypes.h>
#include <jansson.h>
#include <muster/worker.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/gpu/standin/driver/standin.h"

enum { COLUMNS = 3, MAX_ROWS = 2048, BATCH = 32, PIXELS = 64 };

static const char *const names[COLUMNS] = {"pixels", "score", "label"};
static const int64_t widths[COLUMNS] = {PIXELS, 1, 1};
static double values[COLUMNS][MAX_ROWS * PIXELS];
static CUdeviceptr tensors[COLUMNS];

static muster_worker *worker;
static muster_dataset *dataset;
static struct muster_error error;

static void require(bool succeeded, const char *what)
{
    if (!succeeded) {
        fprintf(stderr, "scripted_gpu_rank: %s failed\n", what);
        exit(EXIT_FAILURE);
    }
}

#define MUST(call) require((call) == 0, #call)

static struct muster_stats current_stats(void)
{
    struct muster_stats stats = {.struct_size = sizeof stats};
    MUST(muster_stats(worker, &stats, &error));
    return stats;
}

static int connect_and_use_gpu(void)
{
    int status = muster_connect(NULL, &worker, &error);
    if (status != 0)
        return status;
    CUcontext context;
    MUST(cuInit(0));
    MUST(cuDevicePrimaryCtxRetain(&context, current_stats().rank % STANDIN_GPUS));
    MUST(cuCtxPushCurrent(context));
    for (int i = 0; i < COLUMNS; i++)
        MUST(cuMemAlloc(&tensors[i], BATCH * widths[i] * sizeof(double)));
    return 0;
}

static int push_batch(int64_t first, int64_t rows)
{
    int64_t ids[BATCH];
    for (int64_t row = 0; row < rows; row++)
        ids[row] = first + row;
    struct muster_column columns[COLUMNS + 1] = {[COLUMNS] = {"id", MUSTER_I64, ids}};
    for (int i = 0; i < COLUMNS; i++) {
        MUST(cuMemcpyHtoDAsync(tensors[i], &values[i][first * widths[i]],
                               rows * widths[i] * sizeof(double), NULL));
        const void *on_gpu = (const void *)tensors[i]; // NOLINT(performance-no-int-to-ptr)
        columns[i] = (struct muster_column){
            names[i],           MUSTER_F64, on_gpu, MUSTER_DEVICE, .ndim = widths[i] > 1,
            .shape = &widths[i]};
    }
    return muster_push(dataset, rows, columns, COLUMNS + 1, NULL, &error);
}

static int push(char *operands)
{
    int64_t first = strtoll(operands, &operands, 10);
    int64_t end = strtoll(operands, NULL, 10);
    require(first >= 0 && end <= MAX_ROWS, "a push's range");
    int status = 0;
    for (; first < end && status == 0; first += BATCH)
        status = push_batch(first, end - first < BATCH ? end - first : BATCH);
    return status;
}

static void append(const char *prefix, const char *suffix, const void *bytes, size_t size)
{
    char path[4096];
    snprintf(path, sizeof path, "%s.%s", prefix, suffix);
    FILE *file = fopen(path, "ae");
    require(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0, path);
}

static int write_result(const char *prefix)
{
    muster_result *result;
    int status = muster_wait(dataset, MUSTER_DEFAULT_TIMEOUT, 0, &result, &error);
    if (status != 0)
        return status;
    const struct muster_summary *summary = muster_summary(result);
    char line[128];
    int length = snprintf(line, sizeof line, "%" PRId64 " %" PRId64 " %a", summary->rows,
                          summary->duplicates, summary->metrics[0].value);
    append(prefix, "summary", line, (size_t)length);
    for (int64_t row = 0; row < summary->rows;) {
        struct muster_batch *batch;
        MUST(muster_read(result, row, NULL, 0, &batch, &error));
        for (size_t i = 0; i < batch->column_count; i++) {
            const struct muster_column *column = &batch->columns[i];
            int64_t words = batch->rows * (column->ndim ? column->shape[0] : 1);
            append(prefix, column->name, column->data, (size_t)words * sizeof(uint64_t));
        }
        row += batch->rows;
        muster_batch_free(batch);
    }
    muster_result_free(result);
    return 0;
}

static int run_command(char *command)
{
    static const struct muster_metric_spec auroc = {"auroc", "auroc(score, label)"};
    if (strcmp(command, "connect") == 0)
        return connect_and_use_gpu();
    if (strncmp(command, "open ", 5) == 0)
        return muster_open(worker, command + 5,
                           MUSTER_OPEN_OPTIONS(.metrics = &auroc, .metric_count = 1), &dataset,
                           &error);
    if (strncmp(command, "push ", 5) == 0)
        return push(command + 5);
    if (strcmp(command, "flush") == 0)
        return muster_flush(dataset, MUSTER_DEFAULT_TIMEOUT, &error);
    if (strcmp(command, "finish") == 0)
        return muster_finish(dataset, &error);
    if (strncmp(command, "result ", 7) == 0)
        return write_result(command + 7);
    require(strcmp(command, "close") == 0, command);
    int status = muster_close(worker, MUSTER_DEFAULT_TIMEOUT, &error);
    worker = NULL;
    return status;
}

static void answer(int status)
{
    struct muster_stats stats = worker ? current_stats() : (struct muster_stats){0};
    json_t *object = json_pack(
        "{ss? ss? ss? ss? ss? sI sI sI}", "error", status ? error.message : NULL, "transport",
        stats.transport, "nic", stats.nic, "aggregator_nic", stats.aggregator_nic, "gpu_path",
        stats.gpu_path, "failovers", (json_int_t)stats.failovers, "unacknowledged_bytes",
        (json_int_t)stats.unacknowledged_bytes, "bytes_to_host", (json_int_t)standin.bytes_to_host);
    MUST(json_dumpf(object, stdout, 0));
    json_decref(object);
    putchar('\n');
    fflush(stdout);
}

int main(int argc, char **argv)
{
    require(argc == 1 + COLUMNS, "reading the arguments");
    for (int i = 0; i < COLUMNS; i++) {
        FILE *file = fopen(argv[1 + i], "re");
        require(file && fread(values[i], 1, sizeof values[i], file) > 0, argv[1 + i]);
        fclose(file);
    }
    char line[4096];
    while (fgets(line, sizeof line, stdin)) {
        int status = 0;
        char *rest;
        for (char *command = strtok_r(line, ";\n", &rest); command && !status;
             command = strtok_r(NULL, ";\n", &rest))
            status = run_command(command + strspn(command, " "));
        answer(status);
    }
    return 0;
}
