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
    MIN_SHARE_ITEMS = 1 << 16,
    MAX_SHARES = 64,
};

/* All keys lie in base .. base + 2^bits - 1. */
struct key_range {
    uint64_t base;
    int bits;
};

/* The first split, for which each thread takes stretches of the items. */
struct shared_sort {
    void *items;
    void *scratch;
    size_t count;
    size_t shares;
    size_t *places; /* for each share, and each bucket */
    struct bounds bounds[MAX_SHARES];
    uint64_t base;
    int shift;
};

static struct key_range range_of(struct bounds bounds)
{
    return (struct key_range){bounds.lowest, bit_width(bounds.highest - bounds.lowest)};
}

static size_t share_start(const struct shared_sort *sort, size_t share)
{
    return share * sort->count / sort->shares;
}

static size_t share_size(const struct shared_sort *sort, size_t share)
{
    return share_start(sort, share + 1) - share_start(sort, share);
}

void sort_share_out_places(size_t *counts, size_t shares, size_t buckets)
{
    size_t total = 0;
    for (size_t bucket = 0; bucket < buckets; bucket++) {
        for (size_t share = 0; share < shares; share++) {
            size_t count = counts[share * buckets + bucket];
            counts[share * buckets + bucket] = total;
            total += count;
        }
    }
}

/* The places for two passes over the same items. */
struct digit_places {
    uint32_t low[BUCKETS];
    uint32_t high[BUCKETS];
};

static void digit_counts_to_places(struct digit_places *places, size_t buckets)
{
    uint32_t low = 0;
    uint32_t high = 0;
    for (size_t bucket = 0; bucket < buckets; bucket++) {
        uint32_t low_count = places->low[bucket];
        uint32_t high_count = places->high[bucket];
        places->low[bucket] = low;
        places->high[bucket] = high;
        low += low_count;
        high += high_count;
    }
}

static void choose_first_digit(struct shared_sort *sort)
{
    struct bounds all = EMPTY_BOUNDS;
    for (size_t share = 0; share < sort->shares; share++)
        all = bounds_union(all, sort->bounds[share]);
    struct key_range range = range_of(all);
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
