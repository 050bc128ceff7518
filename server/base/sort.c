/* Items are split by their top bits until a bucket fits in cache, where passes from the bottom
 * bits finish it. The first split is shared among threads, and then the buckets are. */
#include "server/base/sort.h"

#include <stdlib.h>
#include <string.h>

enum {
    DIGIT_BITS = 11,
    BUCKETS = 1 << DIGIT_BITS,
    MAX_BOTTOM_UP_PASSES = 3,
    MAX_INSERTION_ITEMS = 24,
    MIN_BOTTOM_UP_ITEMS = 512,
    IN_CACHE_BYTES = 256 * 1024,
    MIN_SHARED_ITEMS = 1 << 16,
    MAX_PARTS = 64,
};

/* All keys lie in base .. base + 2^bits - 1. */
struct key_range {
    uint64_t base;
    int bits;
};

/* One thread's stretch of the items, for the first split. */
struct part {
    uint64_t lowest;
    uint64_t highest;
    size_t places[BUCKETS];
};

struct shared_sort {
    void *items;
    void *scratch;
    size_t count;
    struct part *parts;
    size_t part_count;
    uint64_t base;
    int shift;
};

static int bit_width(uint64_t value)
{
    return value ? 64 - __builtin_clzll(value) : 0;
}

static size_t part_start(const struct shared_sort *sort, size_t part)
{
    return part == sort->part_count ? sort->count : sort->count / sort->part_count * part;
}

static void counts_to_places(size_t *counts, size_t buckets)
{
    for (size_t bucket = 0, total = 0; bucket < buckets; bucket++) {
        size_t count = counts[bucket];
        counts[bucket] = total;
        total += count;
    }
}

/* Earlier parts come first within a bucket, which keeps the sort stable. */
static void share_out_places(struct shared_sort *sort)
{
    size_t total = 0;
    for (size_t bucket = 0; bucket < BUCKETS; bucket++) {
        for (size_t part = 0; part < sort->part_count; part++) {
            size_t count = sort->parts[part].places[bucket];
            sort->parts[part].places[bucket] = total;
            total += count;
        }
    }
}

static void choose_digit(struct shared_sort *sort)
{
    uint64_t highest = 0;
    sort->base = UINT64_MAX;
    for (size_t part = 0; part < sort->part_count; part++) {
        sort->base = MIN(sort->base, sort->parts[part].lowest);
        highest = MAX(highest, sort->parts[part].highest);
    }
    sort->shift = MAX(bit_width(highest - sort->base) - DIGIT_BITS, 0);
}

#define ITEM uint32_t
#define KEY(item) ((uint64_t)(item))
#define NAMED(name) name##_u32
#include "server/base/sort.inc"

#define ITEM uint64_t
#define KEY(item) (item)
#define NAMED(name) name##_u64
#include "server/base/sort.inc"

#define ITEM struct keyed
#define KEY(item) ((item).key)
#define NAMED(name) name##_keyed
#include "server/base/sort.inc"
