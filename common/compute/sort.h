/* Stable radix sorts, ascending, on the pool. `scratch` is as large as `items`. */
#ifndef COMMON_COMPUTE_SORT_H
#define COMMON_COMPUTE_SORT_H

#include "common/compute/pool.h"

struct keyed {
    uint64_t key;
    uint64_t payload;
};

void sort_u32(struct pool *pool, uint32_t *items, uint32_t *scratch, size_t count);
void sort_u64(struct pool *pool, uint64_t *items, uint64_t *scratch, size_t count);
void sort_keyed(struct pool *pool, struct keyed *items, struct keyed *scratch, size_t count);

/* The key is an item's upper 32 bits, and the rest is its payload. */
void sort_packed(struct pool *pool, uint64_t *items, uint64_t *scratch, size_t count);

/* The rest is for those who deal items into buckets themselves. */

/* Turns each share's count for each bucket into the place of its first item there. Earlier shares
 * come first within a bucket, which keeps a sort stable. */
void sort_share_out_places(size_t *counts, size_t shares, size_t buckets);

/* Buckets fill in order, but there are too many of them for the processor to foresee that. */
static inline void sort_prefetch_next_line(const void *place)
{
    enum { CACHE_LINE_BYTES = 64 };
    __builtin_prefetch((const char *)place + CACHE_LINE_BYTES, 1);
}

static inline int bit_width(uint64_t value)
{
    return value ? 64 - __builtin_clzll(value) : 0;
}

#endif
