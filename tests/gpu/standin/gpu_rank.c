/* One rank of tests/gpu/standin/service_over_verbs.sh, which sets everything through the
 * environment. Row i has the value i, from the stand-in's device memory, and every rank also pushes
 * the next one's first batch. */
#include <muster/worker.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/gpu/standin/driver/standin.h"

enum { BATCHES = 4, ROWS = 1000 };

static struct muster_error error;

static void require(bool succeeded, const char *what)
{
    if (!succeeded) {
        fprintf(stderr, "gpu_rank: %s failed: %s\n", what, error.message);
        exit(EXIT_FAILURE);
    }
}

#define CALL(call) require((call) == 0, #call)

static void push_batch(muster_dataset *dataset, int64_t batch, CUdeviceptr tensor, CUstream stream)
{
    int64_t values[ROWS];
    for (int64_t row = 0; row < ROWS; row++)
        values[row] = batch * ROWS + row;
    CALL(cuMemcpyHtoDAsync(tensor, values, sizeof values, stream));
    const void *on_gpu = (const void *)tensor; // NOLINT(performance-no-int-to-ptr)
    const struct muster_column columns[] = {{"id", MUSTER_I64, values},
                                            {"value", MUSTER_I64, on_gpu, MUSTER_DEVICE}};
    CALL(muster_push(dataset, ROWS, columns, 2, stream, &error));
}

int main(void)
{
    muster_worker *worker;
    muster_dataset *dataset;
    struct muster_stats me = {.struct_size = sizeof me};
    CALL(muster_connect(NULL, &worker, &error));
    CALL(muster_stats(worker, &me, &error));
    CALL(muster_open(worker, "val", NULL, &dataset, &error));

    CUcontext context;
    CUstream stream;
    CUdeviceptr tensor;
    CALL(cuInit(0));
    CALL(cuDevicePrimaryCtxRetain(&context, me.rank % STANDIN_GPUS));
    CALL(cuCtxPushCurrent(context));
    CALL(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CALL(cuMemAlloc(&tensor, ROWS * sizeof(int64_t)));
    for (int batch = 0; batch <= BATCHES; batch++)
        push_batch(dataset, (me.rank * BATCHES + batch) % (me.world_size * BATCHES), tensor,
                   stream);

    muster_result *result;
    CALL(muster_finish(dataset, &error));
    CALL(muster_wait(dataset, MUSTER_DEFAULT_TIMEOUT, 0, &result, &error));
    muster_result_free(result);
    CALL(muster_close(worker, MUSTER_DEFAULT_TIMEOUT, &error));
    require(standin.bytes_to_host == 0, "keeping the rows out of host memory");
    return 0;
}
