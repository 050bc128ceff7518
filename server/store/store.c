#include "server/store/store.h"

#include <stdlib.h>

struct store *store_new(const struct key_spec *key, struct disk *disk,
                        const struct journal_file *log)
{
    struct store *store = malloc(sizeof *store);
    if (store)
        *store = (struct store){.references = 1,
                                .schema = {.key = key},
                                .disk = disk,
                                .file = {log->journal, {log->id.number, FILE_ROWS}}};
    return store;
}

struct store *store_reference(struct store *store)
{
    store->references++;
    return store;
}

void store_unreference(struct store *store)
{
    while (store && --store->references == 0) {
        struct store *parent = store->parent;
        for (size_t i = 0; i < store_chunk_count(store); i++)
            chunk_free(store_chunk(store, i));
        buffer_free(&store->chunks);
        schema_free(&store->schema);
        store_free_bytes(store);
        free(store);
        store = parent;
    }
}

int store_admit(struct store *store, struct chunk *chunk, struct muster_error *error)
{
    store->chunks.failed = false; /* a refused push must not fail those of other ranks */
    if (!buffer_reserve(&store->chunks, sizeof(struct chunk *)))
        return FAIL_MEMORY(error);
    return chunk_admit(chunk, &store->schema, error);
}

void store_add(struct store *store, struct chunk *chunk)
{
    buffer_append(&store->chunks, (const void *)&chunk, sizeof(struct chunk *));
}

void store_drop_rank(struct store *store, uint32_t rank)
{
    schema_reset_types(&store->schema);
    for (size_t i = 0; i < store_chunk_count(store); i++) {
        struct chunk *chunk = store_chunk(store, i);
        if (chunk->status == CHUNK_PUSHED && chunk->rank == rank)
            chunk->status = CHUNK_DROPPED;
        if (chunk->status != CHUNK_DROPPED)
            chunk_readmit(chunk, &store->schema);
    }
}

static int inherit_chunk(struct store *store, const struct chunk *original,
                         struct muster_error *error)
{
    struct chunk *chunk;
    TRY(chunk_copy(original, &chunk, error));
    chunk->status = CHUNK_RESUMED;
    int status = store_admit(store, chunk, error);
    if (status == 0)
        store_add(store, chunk);
    else
        chunk_free(chunk);
    return status;
}

int store_inherit(struct store *store, struct store *parent, struct muster_error *error)
{
    store->parent = store_reference(parent);
    struct chunk **chunks;
    size_t count;
    if (!store_rank_chunks(parent, false, &chunks, &count))
        return FAIL_MEMORY(error);
    int status = 0;
    for (size_t i = 0; i < count && status == 0; i++)
        status = inherit_chunk(store, chunks[i], error);
    free((void *)chunks);
    return status;
}

/* Kept chunks share the first place, and each rank has one after it. */
static size_t place_of(const struct chunk *chunk)
{
    return chunk->status == CHUNK_RESUMED ? 0 : (size_t)chunk->rank + 1;
}

static bool counts(const struct chunk *chunk, bool only_resumed)
{
    return only_resumed ? chunk->status == CHUNK_RESUMED : chunk->status != CHUNK_DROPPED;
}

bool store_rank_chunks(const struct store *store, bool only_resumed, struct chunk ***out,
                       size_t *count)
{
    size_t total = store_chunk_count(store);
    size_t places = 1;
    for (size_t i = 0; i < total; i++)
        places = MAX(places, place_of(store_chunk(store, i)) + 1);
    size_t *starts = calloc(places + 1, sizeof *starts);
    struct chunk **chunks = starts ? calloc(total + 1, sizeof(struct chunk *)) : NULL;
    if (!chunks) {
        free(starts);
        return false;
    }
    for (size_t i = 0; i < total; i++)
        starts[place_of(store_chunk(store, i)) + 1] += counts(store_chunk(store, i), only_resumed);
    for (size_t place = 0; place < places; place++)
        starts[place + 1] += starts[place];
    for (size_t i = 0; i < total; i++)
        if (counts(store_chunk(store, i), only_resumed))
            chunks[starts[place_of(store_chunk(store, i))]++] = store_chunk(store, i);
    *out = chunks;
    *count = starts[places];
    free(starts);
    return true;
}
