#include "server/base/pages.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "common/limits.h"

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
    size_t mapped_size;  /* 0 if it came from malloc */
    uint8_t padding[48]; /* keeps mapped contents on a cache line */
};

static struct {
    pthread_mutex_t lock;
    struct block *blocks;
    size_t size;
} spare = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The closest fit that wastes no more than a third. */
static struct block *take_spare(size_t size)
{
    pthread_mutex_lock(&spare.lock);
    struct block **best = NULL;
    for (struct block **at = &spare.blocks; *at; at = &(*at)->next) {
        size_t have = (*at)->mapped_size;
        if (have >= size && have <= size + size / 2 && (!best || have < (*best)->mapped_size))
            best = at;
    }
    struct block *block = best ? *best : NULL;
    if (block) {
        *best = block->next;
        spare.size -= block->mapped_size;
    }
    pthread_mutex_unlock(&spare.lock);
    return block;
}

static struct block *map_block(size_t size)
{
    struct block *block =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED)
        return NULL;
    madvise(block, size, MADV_HUGEPAGE);
    block->mapped_size = size;
    return block;
}

void *pages_take(size_t size)
{
    if (size > SIZE_MAX / 2)
        return NULL;
    size += sizeof(struct block);
    struct block *block;
    if (size < MIN_MAPPED_BYTES) {
        block = malloc(size);
        if (block)
            block->mapped_size = 0;
    } else {
        size = (size + HUGE_PAGE_BYTES - 1) & ~(HUGE_PAGE_BYTES - 1);
        block = take_spare(size);
        block = block ? block : map_block(size);
    }
    return block ? block + 1 : NULL;
}

void *pages_take_for(size_t size, const char *purpose, struct muster_error *error)
{
    void *memory = pages_take(size);
    if (!memory)
        error_set(error, MUSTER_E_NO_MEMORY, "the aggregator has no room for the %.1f MiB of %s",
                  (double)size / MIB, purpose);
    return memory;
}

void pages_give(void *memory)
{
    if (!memory)
        return;
    struct block *block = (struct block *)memory - 1;
    if (!block->mapped_size) {
        free(block);
        return;
    }
    pthread_mutex_lock(&spare.lock);
    bool kept = spare.size + block->mapped_size <= MAX_SPARE_BYTES;
    if (kept) {
        block->next = spare.blocks;
        spare.blocks = block;
        spare.size += block->mapped_size;
    }
    pthread_mutex_unlock(&spare.lock);
    if (!kept)
        munmap(block, block->mapped_size);
}
