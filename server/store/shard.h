/* One rank's part of one generation of a dataset: its chunks, and the memory that they lie in. */
#ifndef SERVER_STORE_SHARD_H
#define SERVER_STORE_SHARD_H

#include <stdatomic.h>

#include "common/protocol.h"
#include "server/store/chunk.h"

enum shard_state {
    SHARD_OPEN,
    SHARD_FINISHED,
    SHARD_LOST
};

struct slab;

struct shard {
    _Atomic size_t references; /* from its dataset, its session and each result */
    uint32_t rank;
    struct nonce process;

    /* Guarded by the aggregator's lock. */
    enum shard_state state;
    int fault;  /* what the rank itself is told if it is lost; 0 if it chose that */
    char *fate; /* why it is lost, to follow "rank N "; may be NULL for want of memory */
    struct chunk **chunks;
    size_t chunk_count;
    size_t chunk_capacity;
    int64_t rows;

    /* Used only by the connection that feeds it. */
    struct slab *slabs;
};

struct shard *shard_new(uint32_t rank, const struct nonce *process);
struct shard *shard_reference(struct shard *shard);
void shard_unreference(struct shard *shard);

/* Sets aside room for the next push, or returns NULL. */
void *shard_reserve(struct shard *shard, size_t size);

/* Gives back the last reservation. */
void shard_unreserve(struct shard *shard, size_t size);

/* Admits the chunk to the schema and keeps it. After a failure it is still the caller's. */
int shard_append(struct shard *shard, struct chunk *chunk, struct schema *schema,
                 struct muster_error *error);

#endif
