#include "tests/gpu/standin/tensors.h"

#include <stdlib.h>

CUstream use_gpu(int ordinal)
{
    CUcontext context;
    CUstream stream;
    CUDA(cuInit(0));
    CUDA(cuDevicePrimaryCtxRetain(&context, ordinal));
    CUDA(cuCtxPushCurrent(context));
    CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

void overwrite(const void *device_bytes, const void *bytes, size_t size, CUstream stream)
{
    CUDA(cuMemcpyHtoDAsync((CUdeviceptr)device_bytes, bytes, size, stream));
}

const void *upload(const void *bytes, size_t size, CUstream stream)
{
    CUdeviceptr address;
    CUDA(cuMemAlloc(&address, size));
    const void *device_bytes = (const void *)address; // NOLINT(performance-no-int-to-ptr)
    overwrite(device_bytes, bytes, size, stream);
    return device_bytes;
}

struct muster_column upload_column(struct muster_column column, size_t size, CUstream stream)
{
    column.data = upload(column.data, size, stream);
    column.flags |= MUSTER_DEVICE;
    column.stream = stream;
    return column;
}

muster_dataset *open_unkeyed(muster_worker *worker)
{
    return open_on(worker, "val", MUSTER_OPEN_OPTIONS(.no_key = true));
}

muster_result *finish_and_wait(muster_dataset *dataset)
{
    finish_ranks(&dataset, 1);
    return await_result(dataset);
}

/* The value of word `index` in row `serial` of a series. */
static uint64_t series_word(int64_t serial, int64_t index)
{
    return ((uint64_t)serial << 32 | (uint64_t)index) * 0x0101010101010103U;
}

void push_series(muster_dataset *dataset, int64_t first, int64_t count, int64_t words,
                 CUstream stream)
{
    size_t size = (size_t)words * sizeof(uint64_t);
    uint64_t *row = calloc(1, size);
    TRUE(row);
    const void *tensor = upload(row, size, stream);
    for (int64_t serial = first; serial < first + count; serial++) {
        for (int64_t i = 0; i < words; i++)
            row[i] = series_word(serial, i);
        overwrite(tensor, row, size, stream);
        const struct muster_column columns[] = {
            I64("serial", serial),
            {"words", MUSTER_U64, tensor, MUSTER_DEVICE | MUSTER_RAGGED, 1, &words}};
        OK(muster_push(dataset, 1, columns, COUNT_OF(columns), stream, &error));
    }
    memset(row, 0, size);
    overwrite(tensor, row, size, stream);
    free(row);
}

void verify_series(muster_result *result, int64_t count)
{
    EQUAL(muster_summary(result)->rows, count);
    for (int64_t serial = 0; serial < count;) {
        struct muster_batch *batch = NULL;
        OK(muster_read(result, serial, NULL, 0, &batch, &error));
        const struct muster_column *words = &batch->columns[1];
        const uint64_t *word = words->data;
        for (int64_t row = 0; row < batch->rows; row++, serial++) {
            EQUAL(((const int64_t *)batch->columns[0].data)[row], serial);
            for (int64_t i = 0; i < words->shape[words->flags & MUSTER_RAGGED ? row : 0]; i++)
                TRUE(*word++ == series_word(serial, i));
        }
        muster_batch_free(batch);
    }
}

void push_and_expect_path(muster_worker *worker, const char *path)
{
    const int64_t rows = 30;
    const int64_t words = 20011;
    size_t before = standin.bytes_to_host;
    muster_dataset *dataset = open_unkeyed(worker);
    push_series(dataset, 0, rows, words, use_gpu(0));
    verify_series(finish_and_wait(dataset), rows);
    SAME_TEXT(stats_of(worker).gpu_path, path);
    bool direct = strcmp(path, "dmabuf") == 0 || strcmp(path, "peermem") == 0;
    EQUAL(standin.bytes_to_host - before, direct ? 0 : rows * words * 8);
}
