/* Data on the stand-in's GPUs, for tests to push. */
#ifndef TESTS_GPU_STANDIN_TENSORS_H
#define TESTS_GPU_STANDIN_TENSORS_H

#include "common/base/limits.h"
#include "tests/gpu/standin/driver/standin.h"
#include "tests/support/c/stream.h"

#define CUDA(call) EQUAL(call, CUDA_SUCCESS)

/* Long enough for a frame to be stored, if nothing held the frame back. */
enum { SHORT_WAIT_MS = 300 };

/* Makes that GPU's context current, and returns a new stream in it. */
CUstream use_gpu(int ordinal);

/* Allocates device memory, and queues a copy of these bytes to it on the stream. */
const void *upload(const void *bytes, size_t size, CUstream stream);

/* Queues a copy of these bytes to device memory on the stream. */
void overwrite(const void *device_bytes, const void *bytes, size_t size, CUstream stream);

/* The host column, of `size` bytes, as a device column on that stream, where it is uploaded. */
struct muster_column upload_column(struct muster_column column, size_t size, CUstream stream);

/* A device column of these values, which are uploaded on the stream `on`. */
#define ON_GPU(name, muster_type, type, on, ...)                                                   \
    upload_column(COLUMN(name, muster_type, VALUES(type, __VA_ARGS__)),                            \
                  sizeof VALUES(type, __VA_ARGS__), on)
#define GPU_I64(name, on, ...) ON_GPU(name, MUSTER_I64, int64_t, on, __VA_ARGS__)

/* Opens the dataset "val", with no key. */
muster_dataset *open_unkeyed(muster_worker *worker);
muster_result *finish_and_wait(muster_dataset *dataset);

/* Pushes rows first .. first + count - 1, of `words` words each, through one device buffer that is
 * overwritten at once. Each row also has a host column. */
void push_series(muster_dataset *dataset, int64_t first, int64_t count, int64_t words,
                 CUstream stream);

/* Checks that the result holds exactly the rows 0 .. count - 1 of push_series. */
void verify_series(muster_result *result, int64_t count);

/* Pushes several rings' worth, checks every byte, and checks the worker's `gpu_path`. */
void push_and_expect_path(muster_worker *worker, const char *path);

#endif
