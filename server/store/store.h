/* The rows of one generation of a dataset: its chunks, their schema, and where their bytes lie.
 * With a journal that is the dataset's file of rows. Without, it is memory while the budget is
 * ample, and then a file that has no name. Files are read through mappings.
 *
 * All but store_write and the counting of references need the aggregator's lock. */
#ifndef SERVER_STORE_STORE_H
#define SERVER_STORE_STORE_H

#include "common/table/chunk.h"
#include "server/journal/journal.h"

struct slab;

struct store {
    _Atomic size_t references; /* from its dataset, its heirs, results and arriving pushes */
    struct schema schema;
    struct buffer chunks; /* struct chunk *, in order of arrival; the kept ones come first */
    struct store *parent; /* holds the bytes of the kept chunks */

    struct slab *slabs;
    struct disk *disk;
    struct journal_file file; /* its size counts room that is set aside */
    struct buffer views;      /* struct view */
    size_t writers;           /* pushes that are arriving in the file */
};

/* Room for one push. */
struct reservation {
    const uint8_t *bytes;
    uint8_t *writable; /* NULL if it is in the file, at `offset` */
    uint64_t offset;
    size_t size;
};

/* `log` is the dataset's own file. `key` must last while chunks are admitted. May return NULL. */
struct store *store_new(const struct key_spec *key, struct disk *disk,
                        const struct journal_file *log);
struct store *store_reference(struct store *store);
void store_unreference(struct store *store);

static inline size_t store_chunk_count(const struct store *store)
{
    return store->chunks.size / sizeof(struct chunk *);
}

static inline struct chunk *store_chunk(const struct store *store, size_t index)
{
    return ((struct chunk **)store->chunks.data)[index];
}

/* Admits the chunk to the schema, after which store_add cannot fail. */
int store_admit(struct store *store, struct chunk *chunk, struct muster_error *error);
void store_add(struct store *store, struct chunk *chunk);

/* Takes what a rank has pushed out of the count. Its memory stays, for results that use it. */
void store_drop_rank(struct store *store, uint32_t rank);

/* Lists the chunks in order of precedence: the kept ones, then by rank and push order. The caller
 * frees the list. Returns false if there is no memory. */
bool store_rank_chunks(const struct store *store, bool only_resumed, struct chunk ***out,
                       size_t *count);

/* Begins an empty store with the rows of another, as kept chunks. No row is copied. */
int store_inherit(struct store *store, struct store *parent, struct muster_error *error);

/* room.c */

int store_reserve(struct store *store, size_t size, struct reservation *out,
                  struct muster_error *error);

/* As store_reserve, for a push that had its room in the file before a restart. */
int store_reserve_at(struct store *store, uint64_t offset, size_t size, struct reservation *out,
                     struct muster_error *error);

/* Ends a reservation. Room that holds no chunk is used again if it can be. */
void store_release(struct store *store, const struct reservation *room, bool holds_chunk);

/* Fills part of a room that is in the file. */
int store_write(struct store *store, const struct reservation *room, size_t at, const void *bytes,
                size_t size, struct muster_error *error);

/* Finds bytes in one of the journal's files of rows. Gives NULL if the file ends before they do. */
int store_locate(struct store *store, uint64_t file, uint64_t offset, size_t size,
                 const uint8_t **out, struct muster_error *error);

/* Gives back a journalled store's descriptor, unless a push is using it. */
void store_close_idle_file(struct store *store);

void store_free_bytes(struct store *store);

#endif
