#include "common/compute/budget.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <utlist.h>

#include "common/base/limits.h"

/* Below this, malloc reuses memory well enough. The sanitizer sees only what malloc gave out. */
#ifdef __SANITIZE_ADDRESS__
#define MIN_MAPPED_BYTES GIB
#else
#define MIN_MAPPED_BYTES MIB
#endif
#define HUGE_PAGE_BYTES (2 * MIB)
#define MAX_SPARE_BYTES GIB

struct block {
    struct block *next;
    size_t size;         /* with this header */
    uint8_t padding[48]; /* keeps mapped contents on a cache line */
};

static size_t budget = SIZE_MAX / 2;
static _Atomic size_t taken;

static struct {
    pthread_mutex_t lock;
    struct block *blocks;
    _Atomic size_t size;
} spare = {.lock = PTHREAD_MUTEX_INITIALIZER};

void budget_set_limit(size_t size)
{
    budget = size;
}

size_t budget_in_use(void)
{
    return taken;
}

static bool charge(size_t size, size_t bound)
{
    size_t before = taken;
    while (before + size <= bound)
        if (atomic_compare_exchange_weak(&taken, &before, before + size))
            return true;
    return false;
}

/* The closest fit that wastes no more than a third. `size` has been charged, and the waste is. */
static struct block *take_spare(size_t size, size_t bound)
{
    pthread_mutex_lock(&spare.lock);
    struct block *best = NULL;
    for (struct block *candidate = spare.blocks; candidate; candidate = candidate->next) {
        size_t have = candidate->size;
        if (have >= size && have <= size + size / 2 && (!best || have < best->size))
            best = candidate;
    }
    struct block *block = best && charge(best->size - size, bound) ? best : NULL;
    if (block) {
        LL_DELETE(spare.blocks, block);
        spare.size -= block->size;
    }
    pthread_mutex_unlock(&spare.lock);
    return block;
}

static void trim_spare(void)
{
    while (spare.size && taken + spare.size > budget) {
        pthread_mutex_lock(&spare.lock);
        struct block *block = spare.blocks;
        if (block) {
            LL_DELETE(spare.blocks, block);
            spare.size -= block->size;
        }
        pthread_mutex_unlock(&spare.lock);
        if (block)
            munmap(block, block->size);
    }
}

static struct block *map_block(size_t size)
{
    struct block *block =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED)
        return NULL;
    madvise(block, size, MADV_HUGEPAGE);
    return block;
}

static void *take_within(size_t size, size_t bound)
{
    if (size > SIZE_MAX / 4)
        return NULL;
    size += sizeof(struct block);
    bool mapped = size >= MIN_MAPPED_BYTES;
    if (mapped)
        size = (size + HUGE_PAGE_BYTES - 1) & ~(HUGE_PAGE_BYTES - 1);
    if (!charge(size, bound))
        return NULL;
    struct block *block = mapped ? take_spare(size, bound) : NULL;
    if (block)
        return block + 1;
    trim_spare();
    block = mapped ? map_block(size) : malloc(size);
    if (!block) {
        taken -= size;
        return NULL;
    }
    block->size = size;
    return block + 1;
}

void *budget_alloc(size_t size)
{
    return take_within(size, budget);
}

void *budget_alloc_if_ample(size_t size)
{
    return take_within(size, budget / 2);
}

void *budget_alloc_for(size_t size, const char *purpose, struct muster_error *error)
{
    void *memory = budget_alloc(size);
    if (!memory)
        error_set(error, MUSTER_E_NO_MEMORY,
                  "the aggregator has no room for the %.1f MiB of %s, on top of the %.1f MiB in "
                  "use; raise its --memory",
                  (double)size / MIB, purpose, (double)taken / MIB);
    return memory;
}

void budget_free(void *memory)
{
    if (!memory)
        return;
    struct block *block = (struct block *)memory - 1;
    taken -= block->size;
    if (block->size < MIN_MAPPED_BYTES) {
        free(block);
        return;
    }
    pthread_mutex_lock(&spare.lock);
    bool kept = spare.size + block->size <= MAX_SPARE_BYTES;
    if (kept) {
        LL_PREPEND(spare.blocks, block);
        spare.size += block->size;
    }
    pthread_mutex_unlock(&spare.lock);
    if (!kept)
        munmap(block, block->size);
}
