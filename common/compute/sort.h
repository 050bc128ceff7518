/* Stable radix sorts, ascending, on the pool. `scratch` is as large as `items`. */
#ifndef COMMON_COMPUTE_SORT_H
#define COMMON_COMPUTE_SORT_H

#include <string.h>

#include "common/compute/pool.h"

/* An item to sort by its key, with a value that moves along. */
struct keyed {
    uint64_t key;
    uint64_t payload;
};

/* Sorts the items in place, ascending, on the pool. `scratch` is as large as `items`. */
void sort_u32(struct pool *pool, uint32_t *items, uint32_t *scratch, size_t count);
/* Sorts the items in place, ascending, on the pool. `scratch` is as large as `items`. */
void sort_u64(struct pool *pool, uint64_t *items, uint64_t *scratch, size_t count);

/* Sorts the items by ascending key, keeping the order of those that tie. */
void sort_keyed(struct pool *pool, struct keyed *items, struct keyed *scratch, size_t count);

/* Sorts items whose key is their upper 32 bits, and whose lower 32 bits are a payload. */
void sort_packed(struct pool *pool, uint64_t *items, uint64_t *scratch, size_t count);

/* Text is sorted a piece at a time, by keys that each hold this many bytes. */
enum { TEXT_BYTES_PER_KEY = 7 };

/* Packs the first 7 bytes of a text into an integer that sorts as the text does. Its lowest byte is
 * the text's size, capped at 8, so that a text sorts before the longer ones that begin with it. */
static inline uint64_t text_key(const uint8_t *text, size_t size)
{
    uint64_t bytes = 0;
    memcpy(&bytes, text, MIN(size, TEXT_BYTES_PER_KEY));
    return __builtin_bswap64(bytes) | MIN(size, TEXT_BYTES_PER_KEY + 1);
}

/* Whether a text's sort key, which holds at most its first 7 bytes, left some of the text out. */
static inline bool text_key_is_partial(uint64_t key)
{
    return (uint8_t)key > TEXT_BYTES_PER_KEY;
}

/* The rest is for callers that distribute items into buckets themselves. */

/* The minimum and maximum of some keys. */
struct bounds {
    uint64_t lowest;
    uint64_t highest;
};

#define EMPTY_BOUNDS ((struct bounds){UINT64_MAX, 0})

/* The minimum and maximum of `count` keys, or EMPTY_BOUNDS if there are none. */
struct bounds bounds_of_keys(const uint64_t *keys, size_t count);

/* The narrowest bounds that hold both `a` and `b`. */
static inline struct bounds bounds_union(struct bounds a, struct bounds b)
{
    return (struct bounds){MIN(a.lowest, b.lowest), MAX(a.highest, b.highest)};
}

/* Turns a radix sort's histograms into output offsets, in place. `counts` has a row of `buckets`
 * counts for each segment of the input, and each becomes the position of that segment's first item
 * in that bucket. Earlier segments come first within a bucket, which keeps the sort stable. */
void sort_counts_to_offsets(size_t *counts, size_t segments, size_t buckets);

/* Prefetches the cache line after a bucket's write position. Buckets fill in order, but there are
 * too many for the processor's own prefetcher. */
static inline void sort_prefetch_next_line(const void *position)
{
    enum { CACHE_LINE_BYTES = 64 };
    __builtin_prefetch((const char *)position + CACHE_LINE_BYTES, 1);
}

/* How many bits it takes to write `value`: 0 for 0. */
static inline int bit_width(uint64_t value)
{
    return value ? 64 - __builtin_clzll(value) : 0;
}

#endif
