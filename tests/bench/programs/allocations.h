/* Counts allocations, by standing in front of glibc's allocator for the whole process. */
#ifndef TESTS_BENCH_ALLOCATIONS_H
#define TESTS_BENCH_ALLOCATIONS_H

#include <stdint.h>

/* How many the calling thread has made so far. */
int64_t allocations_made(void);

#endif
