#include "server/store/shard.h"

#include <stdlib.h>

#include "server/base/pages.h"

/* Slabs double between these, so that a small dataset stays small and a large one is few pieces.
 * Each asks for a little less, which leaves room for the headers within whole pages. */
#define MIN_SLAB_BYTES (4 * KIB)
#define MAX_SLAB_BYTES (16 * MIB)
#define HEADER_ROOM_BYTES 256

struct slab {
    struct slab *previous;
    size_t capacity;
    size_t used;
    _Alignas(8) uint8_t bytes[];
};

struct shard *shard_new(uint32_t rank, const struct nonce *process)
{
    struct shard *shard = malloc(sizeof *shard);
    if (shard)
        *shard = (struct shard){.references = 1, .rank = rank, .process = *process};
    return shard;
}

struct shard *shard_reference(struct shard *shard)
{
    shard->references++;
    return shard;
}

static void drop_slab(struct shard *shard)
{
    struct slab *slab = shard->slabs;
    shard->slabs = slab->previous;
    pages_give(slab);
}

void shard_unreference(struct shard *shard)
{
    if (!shard || --shard->references > 0)
        return;
    for (size_t i = 0; i < shard->chunk_count; i++)
        chunk_free(shard->chunks[i]);
    while (shard->slabs)
        drop_slab(shard);
    free((void *)shard->chunks);
    free(shard->fate);
    free(shard);
}

void *shard_reserve(struct shard *shard, size_t size)
{
    struct slab *slab = shard->slabs;
    size = align8(size);
    if (!slab || size > slab->capacity - slab->used) {
        size_t planned = slab ? 2 * floor_power_of_two(slab->capacity + HEADER_ROOM_BYTES) : 0;
        size_t capacity = MIN(MAX(planned, MIN_SLAB_BYTES), MAX_SLAB_BYTES) - HEADER_ROOM_BYTES;
        capacity = MAX(capacity, size);
        slab = pages_take(sizeof *slab + capacity);
        if (!slab)
            return NULL;
        *slab = (struct slab){.previous = shard->slabs, .capacity = capacity};
        shard->slabs = slab;
    }
    slab->used += size;
    return slab->bytes + slab->used - size;
}

void shard_unreserve(struct shard *shard, size_t size)
{
    shard->slabs->used -= align8(size);
    if (shard->slabs->used == 0)
        drop_slab(shard);
}

int shard_append(struct shard *shard, struct chunk *chunk, struct schema *schema,
                 struct muster_error *error)
{
    if (shard->chunk_count == shard->chunk_capacity) {
        size_t capacity = 2 * shard->chunk_capacity + 8;
        struct chunk **chunks = realloc((void *)shard->chunks, capacity * sizeof(struct chunk *));
        if (!chunks)
            return FAIL_MEMORY(error);
        shard->chunks = chunks;
        shard->chunk_capacity = capacity;
    }
    TRY(chunk_admit(chunk, schema, error));
    shard->chunks[shard->chunk_count++] = chunk;
    shard->rows += chunk->rows;
    return 0;
}
