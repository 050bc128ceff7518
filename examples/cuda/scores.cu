/* Scores rows on a GPU and pushes them from its memory, without ever waiting for the stream.
 *
 *     nvcc scores.cu $(pkg-config --cflags --libs libworker) -o scores
 *     muster run -n 2 -- ./scores */
#include <cuda_runtime.h>
#include <muster/worker.h>
#include <stdio.h>
#include <stdlib.h>

constexpr int ROWS = 1000000, BATCH = 4096, BLOCK = 256;

static struct muster_error error;

static void check(int status)
{
    if (status != 0) {
        fprintf(stderr, "scores: %s\n", error.message);
        exit(EXIT_FAILURE);
    }
}

static void check_cuda(cudaError_t result)
{
    if (result != cudaSuccess) {
        fprintf(stderr, "scores: %s\n", cudaGetErrorString(result));
        exit(EXIT_FAILURE);
    }
}

struct batch {
    int64_t ids[BATCH];
    float scores[BATCH];
    bool labels[BATCH];
};

/* In place of a model: uniform noise, shifted by a half for the positive rows. The AUROC is 7/8. */
__global__ static void predict(struct batch *batch, int64_t first)
{
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    int64_t id = first + i;
    float noise = (float)((uint32_t)id * 2654435761U) / 4294967296.0F;
    batch->ids[i] = id;
    batch->labels[i] = id % 2;
    batch->scores[i] = noise + (id % 2 ? 0.5F : 0.0F);
}

static struct muster_column on_gpu(const char *name, uint32_t type, const void *data)
{
    struct muster_column column = {};
    column.name = name;
    column.type = type;
    column.data = data;
    column.flags = MUSTER_DEVICE;
    return column;
}

static void push_share(muster_dataset *dataset, int rank, int world_size)
{
    int gpus;
    cudaStream_t stream;
    struct batch *batch;
    check_cuda(cudaGetDeviceCount(&gpus));
    check_cuda(cudaSetDevice(rank % gpus));
    check_cuda(cudaStreamCreate(&stream));
    check_cuda(cudaMalloc(&batch, sizeof *batch));
    const struct muster_column columns[] = {on_gpu("id", MUSTER_I64, batch->ids),
                                            on_gpu("score", MUSTER_F32, batch->scores),
                                            on_gpu("label", MUSTER_BOOL, batch->labels)};
    for (int64_t first = (int64_t)rank * BATCH; first < ROWS;
         first += (int64_t)world_size * BATCH) {
        /* This overwrites the last batch, which is safe: its copy is ahead on the same stream. */
        predict<<<BATCH / BLOCK, BLOCK, 0, stream>>>(batch, first);
        check_cuda(cudaGetLastError());
        int64_t rows = ROWS - first < BATCH ? ROWS - first : BATCH;
        check(muster_push(dataset, rows, columns, 3, stream, &error));
    }
    check(muster_finish(dataset, &error));
    check_cuda(cudaFree(batch));
    check_cuda(cudaStreamDestroy(stream));
}

int main(void)
{
    muster_worker *worker;
    struct muster_stats stats = {};
    stats.struct_size = sizeof stats;
    check(muster_connect(NULL, &worker, &error));
    check(muster_stats(worker, &stats, &error));

    const struct muster_metric_spec auc = {"auc", "auroc(score, label)"};
    struct muster_open_options options = {};
    options.struct_size = sizeof options;
    options.metrics = &auc;
    options.metric_count = 1;
    options.expected_rows = ROWS;
    muster_dataset *dataset;
    check(muster_open(worker, "val", &options, &dataset, &error));
    push_share(dataset, stats.rank, stats.world_size);

    check(muster_stats(worker, &stats, &error));
    printf("rank %d: over %s, by the %s path. %s\n", stats.rank, stats.transport, stats.gpu_path,
           stats.gpu_notes);
    if (stats.rank == 0) {
        muster_result *result;
        check(muster_wait(dataset, MUSTER_DEFAULT_TIMEOUT, 0, &result, &error));
        printf("auc %.3f\n", muster_summary(result)->metrics[0].value);
        muster_result_free(result);
    }
    check(muster_close(worker, MUSTER_DEFAULT_TIMEOUT, &error));
    return EXIT_SUCCESS;
}
