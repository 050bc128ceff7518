/* Items are split by their top bits until a bucket fits in cache. There, two passes order it by as
 * many more bits as tell most items apart, and the few that still agree are sorted among
 * themselves. The first split is shared among threads, and then the buckets are. */
#include "common/compute/sort.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/vectors.h"

enum {
    DIGIT_BITS = 11,
    BUCKETS = 1 << DIGIT_BITS,
    BATCH = 4,
    MAX_INSERTION_ITEMS = 24,
    IN_CACHE_BYTES = 1024 * 1024,
    MIN_SEGMENT_ITEMS = 1 << 16,
    MAX_SEGMENTS = 64,
};

/* All keys lie in base .. base + 2^bits - 1. */
struct key_range {
    uint64_t base;
    int bits;
};

/* The first split by top bits, for which each thread takes a segment of the items. */
struct parallel_sort {
    void *items;
    void *scratch;
    size_t count;
    size_t segments;
    size_t *offsets; /* for each segment, and each bucket */
    struct bounds bounds[MAX_SEGMENTS];
    uint64_t base;
    int shift;
};

/* The range base .. base + 2^bits - 1 that starts at the lowest key of `bounds`, with just enough
 * bits to reach the highest. */
static struct key_range range_of_bounds(struct bounds bounds)
{
    return (struct key_range){bounds.lowest, bit_width(bounds.highest - bounds.lowest)};
}

/* The index of the first item in one thread's segment of the input. */
static size_t segment_start(const struct parallel_sort *sort, size_t segment)
{
    return segment * sort->count / sort->segments;
}

/* The number of items in one thread's segment of the input. */
static size_t segment_size(const struct parallel_sort *sort, size_t segment)
{
    return segment_start(sort, segment + 1) - segment_start(sort, segment);
}

void sort_counts_to_offsets(size_t *counts, size_t segments, size_t buckets)
{
    size_t total = 0;
    for (size_t bucket = 0; bucket < buckets; bucket++) {
        for (size_t segment = 0; segment < segments; segment++) {
            size_t count = counts[segment * buckets + bucket];
            counts[segment * buckets + bucket] = total;
            total += count;
        }
    }
}

/* Each bucket's output offset, for the two passes of an in-cache sort. */
struct digit_offsets {
    uint32_t low[BUCKETS];
    uint32_t high[BUCKETS];
};

/* Turns the two histograms in `offsets`, one for each pass of a radix sort, into output offsets:
 * each bucket's count becomes the total of the counts before it. */
static void digit_counts_to_offsets(struct digit_offsets *offsets, size_t buckets)
{
    uint32_t low = 0;
    uint32_t high = 0;
    for (size_t bucket = 0; bucket < buckets; bucket++) {
        uint32_t low_count = offsets->low[bucket];
        uint32_t high_count = offsets->high[bucket];
        offsets->low[bucket] = low;
        offsets->high[bucket] = high;
        low += low_count;
        high += high_count;
    }
}

/* Chooses the buckets for a parallel radix sort's first pass: sets the sort's `base` and `shift` so
 * that (key - base) >> shift is the top DIGIT_BITS of the range that the keys really span. */
static void choose_first_digit(struct parallel_sort *sort)
{
    struct bounds all = EMPTY_BOUNDS;
    for (size_t segment = 0; segment < sort->segments; segment++)
        all = bounds_union(all, sort->bounds[segment]);
    struct key_range range = range_of_bounds(all);
    sort->base = range.base;
    sort->shift = MAX(range.bits - DIGIT_BITS, 0);
}

#define ITEM uint32_t
#define WORD uint32_t
#define KEY(item) (item)
#define NAMED(name) name##_u32
#include "common/compute/sort.inc"

#define ITEM uint64_t
#define WORD uint64_t
#define KEY(item) (item)
#define NAMED(name) name##_u64
#include "common/compute/sort.inc"

#define ITEM uint64_t
#define WORD uint32_t
#define KEY(item) ((uint32_t)((item) >> 32))
#define NAMED(name) name##_packed
#include "common/compute/sort.inc"

#define ITEM struct keyed
#define WORD uint64_t
#define KEY(item) ((item).key)
#define NAMED(name) name##_keyed
#include "common/compute/sort.inc"

struct bounds bounds_of_keys(const uint64_t *keys, size_t count)
{
    return find_bounds_u64(keys, count);
}
