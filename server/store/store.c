#include "server/store/store.h"

#include <stdlib.h>

#include "common/compute/budget.h"
#include "server/base/lock.h"
#include "server/journal/write_back.h"

struct store *store_new(const struct key_spec *key, const char *mask, struct disk *disk,
                        const struct journal_file *log)
{
    struct store *store = malloc(sizeof *store);
    uint64_t number = log->journal ? log->id.number : ++disk->write_back.last_spill_number;
    if (store)
        *store = (struct store){.references = 1,
                                .schema = {key, mask},
                                .space = {disk, .file = {log->journal, {number, FILE_ROWS}}}};
    return store;
}

struct store *store_reference(struct store *store)
{
    store->references++;
    return store;
}

/* Unmaps and closes a store's files, and frees the store, whose memory for rows has gone
 * already. */
static void free_files_and_store(struct task *task)
{
    struct store *store = CONTAINER_OF(task, struct store, cleanup_task);
    space_free_files(&store->space);
    spilled_rows_unreference(store->spilled);
    free(store);
}

/* Frees the row store `argument`, which has no references left, and then each earlier store whose
 * rows it carried over, unless something else still refers to that one. */
static void free_store_and_ancestors(void *argument)
{
    for (struct store *store = argument, *parent; store; store = parent) {
        parent = store->parent && --store->parent->references == 0 ? store->parent : NULL;
        for (size_t i = 0; i < store->chunk_count; i++)
            chunk_free(store->chunks[i].chunk);
        budget_free(store->chunks);
        schema_free(&store->schema);
        space_free_memory(&store->space);
        /* The last close or unmap of a removed file is when the kernel frees its blocks. */
        store->cleanup_task.run = free_files_and_store;
        if (space_uses_disk(&store->space))
            pool_submit(store->space.disk->cleanup_pool, &store->cleanup_task);
        else
            free_files_and_store(&store->cleanup_task);
    }
}

void store_unreference(struct store *store)
{
    if (store && --store->references == 0)
        after_unlock(free_store_and_ancestors, store);
}

/* Enlarges the store's list of chunks. The list stays in memory when the rows do not, so it counts
 * against the budget. */
static int grow_chunk_list(struct store *store, struct muster_error *error)
{
    size_t capacity = store->chunk_capacity + store->chunk_capacity / 2 + 4;
    struct stored_chunk *chunks = budget_alloc(capacity * sizeof *chunks);
    if (!chunks)
        return chunk_fail_budget(error);
    if (store->chunk_count)
        memcpy(chunks, store->chunks, store->chunk_count * sizeof *chunks);
    budget_free(store->chunks);
    store->chunks = chunks;
    store->chunk_capacity = capacity;
    return 0;
}

int store_admit(struct store *store, struct chunk *chunk, struct muster_error *error)
{
    if (store->chunk_count == store->chunk_capacity)
        TRY(grow_chunk_list(store, error));
    return chunk_admit(chunk, &store->schema, error);
}

void store_add(struct store *store, struct stored_chunk chunk)
{
    store->chunks[store->chunk_count++] = chunk;
}

/* Works out the schema's types again, from the chunks that are not dropped. */
static void recompute_types(struct store *store)
{
    schema_reset_types(&store->schema);
    for (size_t i = 0; i < store->chunk_count; i++)
        if (store->chunks[i].status != CHUNK_DROPPED)
            chunk_readmit(store->chunks[i].chunk, &store->schema);
}

void store_drop_rank(struct store *store, uint32_t rank)
{
    for (size_t i = 0; i < store->chunk_count; i++)
        if (store->chunks[i].status == CHUNK_PUSHED && store->chunks[i].chunk->rank == rank)
            store->chunks[i].status = CHUNK_DROPPED;
    recompute_types(store);
}

void store_drop_from(struct store *store, uint64_t position)
{
    for (size_t i = 0; i < store->chunk_count; i++)
        if (store->chunks[i].position >= position)
            store->chunks[i].status = CHUNK_DROPPED;
    recompute_types(store);
}

void store_sync(const struct store *store)
{
    for (; store; store = store->parent)
        write_back_sync(store->space.disk, store_number(store));
}

int store_check_writes(const struct store *store, uint64_t position, struct muster_error *error)
{
    struct muster_error cause;
    if (write_back_check(store->space.disk, store_number(store), &cause) < position)
        return error_copy(error, &cause);
    return 0;
}

/* The precedence of a chunk (one pushed batch of rows): of two copies of a row, the one with the
 * lower number is kept. It is 0 for a chunk carried over from an earlier attempt at the dataset,
 * and else its rank plus 1. */
static size_t precedence_of(const struct stored_chunk *stored)
{
    return stored->status == CHUNK_RESUMED ? 0 : (size_t)stored->chunk->rank + 1;
}

/* Whether a chunk of rows goes into a result: any that was not dropped, or with `only_resumed` just
 * one that was carried over from an earlier attempt at the dataset. */
static bool is_selected(const struct stored_chunk *stored, bool only_resumed)
{
    return only_resumed ? stored->status == CHUNK_RESUMED : stored->status != CHUNK_DROPPED;
}

/* Returns the indices of the store's chunks that were not dropped, in the order in which they win
 * duplicates: those carried over from an earlier attempt, then by rank and arrival. With
 * `only_resumed` it lists just the carried-over ones. Sets `count`. The caller frees the array.
 * Returns NULL if there is no memory. */
static size_t *sort_by_precedence(const struct store *store, bool only_resumed, size_t *count)
{
    const struct stored_chunk *chunks = store->chunks;
    size_t levels = 1;
    for (size_t i = 0; i < store->chunk_count; i++)
        levels = MAX(levels, precedence_of(&chunks[i]) + 1);
    size_t *starts = calloc(levels + 1, sizeof *starts);
    size_t *order = starts ? calloc(store->chunk_count + 1, sizeof *order) : NULL;
    if (order) {
        for (size_t i = 0; i < store->chunk_count; i++)
            starts[precedence_of(&chunks[i]) + 1] += is_selected(&chunks[i], only_resumed);
        for (size_t level = 0; level < levels; level++)
            starts[level + 1] += starts[level];
        for (size_t i = 0; i < store->chunk_count; i++)
            if (is_selected(&chunks[i], only_resumed))
                order[starts[precedence_of(&chunks[i])]++] = i;
        *count = starts[levels];
    }
    free(starts);
    return order;
}

bool store_list_by_precedence(const struct store *store, bool only_resumed, struct chunk ***out,
                              size_t *count)
{
    size_t selected = 0;
    size_t *order = sort_by_precedence(store, only_resumed, &selected);
    *out = order ? calloc(selected + 1, sizeof(struct chunk *)) : NULL;
    *count = *out ? selected : 0;
    for (size_t i = 0; i < *count; i++)
        (*out)[i] = store->chunks[order[i]].chunk;
    free(order);
    return *out != NULL;
}

/* Adds to the store a chunk of rows from an earlier attempt at the dataset, marked as carried over.
 * The rows' bytes are shared with `original`, not copied. */
static int add_resumed_copy(struct store *store, const struct stored_chunk *original,
                            struct muster_error *error)
{
    struct chunk *chunk;
    TRY(chunk_copy(original->chunk, &chunk, error));
    chunk->resumed_from = original->chunk->resumed_from + 1;
    int status = store_admit(store, chunk, error);
    if (status == 0)
        store_add(store, (struct stored_chunk){chunk, original->extent, CHUNK_RESUMED});
    else
        chunk_free(chunk);
    return status;
}

int store_resume_from(struct store *store, struct store *parent, struct muster_error *error)
{
    store->parent = store_reference(parent);
    for (const struct store *at = parent; at; at = at->parent)
        if (!write_back_add_heir(store->space.disk, store_number(at), store_number(store)))
            return FAIL_MEMORY(error);
    size_t count = 0;
    size_t *order = sort_by_precedence(parent, false, &count);
    int status = order ? 0 : FAIL_MEMORY(error);
    for (size_t i = 0; i < count && status == 0; i++)
        if (chunk_has_keys(parent->chunks[order[i]].chunk, &parent->schema))
            status = add_resumed_copy(store, &parent->chunks[order[i]], error);
    free(order);
    return status;
}
