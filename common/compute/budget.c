#include "common/compute/budget.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "common/base/limits.h"
#include "common/base/list.h"

/* Below this, malloc reuses memory well enough. The sanitizer sees only what malloc gave out. */
#ifdef __SANITIZE_ADDRESS__
#define MIN_MAPPED_BYTES GIB
#else
#define MIN_MAPPED_BYTES MIB
#endif
#define HUGE_PAGE_BYTES (2 * MIB)
#define MAX_CACHED_BYTES GIB

struct block {
    struct block *next;
    size_t size;         /* with this header */
    uint8_t padding[48]; /* keeps mapped contents on a cache line */
};

static size_t budget = SIZE_MAX / 2;
static _Atomic size_t in_use;

static struct {
    pthread_mutex_t lock;
    struct block *blocks;
    _Atomic size_t size;
} cache = {.lock = PTHREAD_MUTEX_INITIALIZER};

void budget_set_limit(size_t size)
{
    budget = size;
}

size_t budget_limit(void)
{
    return budget;
}

size_t budget_in_use(void)
{
    return in_use;
}

/* Atomically adds `size` to the process's count of allocated bytes, unless the total would pass
 * `limit`. Returns whether it did. */
static bool count_as_in_use(size_t size, size_t limit)
{
    size_t before = in_use;
    while (before + size <= limit)
        if (atomic_compare_exchange_weak(&in_use, &before, before + size))
            return true;
    return false;
}

/* Takes from the cache of freed memory, under its lock, the smallest block of `size` to 1.5 *
 * `size` bytes. The caller has counted `size` as in use, and this counts the excess. Returns NULL
 * if there is no such block, or the bytes in use would pass `limit`. */
static struct block *reuse_cached_block(size_t size, size_t limit)
{
    pthread_mutex_lock(&cache.lock);
    struct block *best = NULL;
    for (struct block *candidate = cache.blocks; candidate; candidate = candidate->next) {
        size_t have = candidate->size;
        if (have >= size && have <= size + size / 2 && (!best || have < best->size))
            best = candidate;
    }
    struct block *block = best && count_as_in_use(best->size - size, limit) ? best : NULL;
    if (block) {
        SINGLY_REMOVE(cache.blocks, block);
        cache.size -= block->size;
    }
    pthread_mutex_unlock(&cache.lock);
    return block;
}

/* Unmaps freed blocks that were cached for reuse, until they and the memory in use together fit the
 * process's memory limit. */
static void trim_cache(void)
{
    while (cache.size && in_use + cache.size > budget) {
        pthread_mutex_lock(&cache.lock);
        struct block *block = cache.blocks;
        if (block) {
            SINGLY_REMOVE(cache.blocks, block);
            cache.size -= block->size;
        }
        pthread_mutex_unlock(&cache.lock);
        if (block)
            munmap(block, block->size);
    }
}

/* Maps anonymous memory, in huge pages if possible. Returns NULL on failure. */
static struct block *map_block(size_t size)
{
    struct block *block =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED)
        return NULL;
    madvise(block, size, MADV_HUGEPAGE);
    return block;
}

/* Allocates `size` bytes and counts them as in use. Returns NULL if the bytes in use would pass
 * `limit`, or the system has no memory. Large blocks come from the cache or mmap, and small ones
 * from malloc. It may unmap cached blocks to make room. */
static void *alloc_within(size_t size, size_t limit)
{
    if (size > SIZE_MAX / 4)
        return NULL;
    size += sizeof(struct block);
    bool mapped = size >= MIN_MAPPED_BYTES;
    if (mapped)
        size = (size + HUGE_PAGE_BYTES - 1) & ~(HUGE_PAGE_BYTES - 1);
    if (!count_as_in_use(size, limit))
        return NULL;
    struct block *block = mapped ? reuse_cached_block(size, limit) : NULL;
    if (block)
        return block + 1;
    trim_cache();
    block = mapped ? map_block(size) : malloc(size);
    if (!block) {
        in_use -= size;
        return NULL;
    }
    block->size = size;
    return block + 1;
}

void *budget_alloc(size_t size)
{
    return alloc_within(size, budget);
}

void *budget_alloc_if_ample(size_t size)
{
    return alloc_within(size, budget / 2);
}

void *budget_alloc_for(size_t size, const char *purpose, struct muster_error *error)
{
    void *memory = budget_alloc(size);
    if (!memory)
        error_set(error, MUSTER_E_NO_MEMORY,
                  "the aggregator has no room for the %.1f MiB of %s, on top of the %.1f MiB in "
                  "use; raise its --memory",
                  (double)size / MIB, purpose, (double)in_use / MIB);
    return memory;
}

void budget_free(void *memory)
{
    if (!memory)
        return;
    struct block *block = (struct block *)memory - 1;
    in_use -= block->size;
    if (block->size < MIN_MAPPED_BYTES) {
        free(block);
        return;
    }
    pthread_mutex_lock(&cache.lock);
    bool cached = cache.size + block->size <= MAX_CACHED_BYTES;
    if (cached) {
        SINGLY_PREPEND(cache.blocks, block);
        cache.size += block->size;
    }
    pthread_mutex_unlock(&cache.lock);
    if (!cached)
        munmap(block, block->size);
}
