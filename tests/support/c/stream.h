/* A long stream of rows whose every byte can be checked, for testing transports. */
#ifndef TESTS_SUPPORT_C_STREAM_H
#define TESTS_SUPPORT_C_STREAM_H

#include "tests/support/c/harness.h"

/* Pushes one row of `size` bytes, which depend on `serial`. The dataset should have no key. */
void stream_push(muster_dataset *dataset, int64_t serial, size_t size);

typedef size_t stream_size(int64_t serial);

/* Checks that the result is exactly the rows 0 .. count - 1, in order. */
void stream_verify(muster_result *result, int64_t count, stream_size *size_of);

/* Shuts down this process's TCP connections to the aggregator, or only the newest. */
void cut_connections(bool only_newest);

size_t count_descriptors(pid_t pid);

#endif
