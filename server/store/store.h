/* The rows of one generation of a dataset: its chunks, their schema, and where their bytes lie.
 *
 * All but the counting of references need the dataset's rows lock, once the store is shared. */
#ifndef SERVER_STORE_STORE_H
#define SERVER_STORE_STORE_H

#include "common/table/chunk.h"
#include "server/journal/format.h"
#include "server/store/space.h"
#include "server/store/spill_file.h"

enum chunk_status {
    CHUNK_PUSHED,
    CHUNK_RESUMED, /* carried over from the generation before */
    CHUNK_DROPPED, /* its rank has started afresh, or its bytes may be lost */
};

struct stored_chunk {
    struct chunk *chunk;
    struct extent extent; /* without a journal, only the size */
    enum chunk_status status;
    uint64_t position; /* as write_back.h has it; 0 if it was resumed or loaded */
};

struct store {
    _Atomic size_t references; /* from its dataset, stores that resumed it, results and pushes */
    struct schema schema;
    struct stored_chunk *chunks; /* in order of arrival; the resumed ones come first */
    size_t chunk_count;
    size_t chunk_capacity;
    struct store *parent;         /* holds the bytes of the resumed chunks */
    struct spilled_rows *spilled; /* holds those of the chunks that were read from the spill file */
    struct space space;
    struct task cleanup_task;
};

/* Makes an empty store for a dataset's rows, with one reference, or returns NULL if there is no
 * memory. `key` says which columns identify a row, and `mask` names the column that marks the rows
 * to keep; both must last while chunks are added. `log` is the dataset's journal file, whose number
 * the file of rows shares. Files are made on `disk`. */
struct store *store_new(const struct key_spec *key, const char *mask, struct disk *disk,
                        const struct journal_file *log);
/* Adds a reference to the store, and returns the store. */
struct store *store_reference(struct store *store);

/* Drops a reference, and frees the store with the last. Accepts NULL. Memory is freed once this
 * thread holds no lock, and files by the cleanup thread. */
void store_unreference(struct store *store);

/* Checks the chunk's columns against the store's schema, adds any new ones, and makes room for the
 * chunk, after which store_add cannot fail. */
int store_admit(struct store *store, struct chunk *chunk, struct muster_error *error);

/* Appends a chunk of rows to the store, which takes it over. Call it right after store_admit has
 * checked the chunk and made room for it. */
void store_add(struct store *store, struct stored_chunk chunk);

/* Marks the chunks that a rank has pushed as dropped, so that later results leave them out, and
 * works out the schema's types without them. Their memory stays, for earlier results. */
void store_drop_rank(struct store *store, uint32_t rank);

/* Drops, as store_drop_rank does, the chunks that were written at `position` or later. */
void store_drop_from(struct store *store, uint64_t position);

/* About how much of the memory budget the store takes to describe its chunks. */
static inline uint64_t store_chunk_list_bytes(const struct store *store)
{
    return store->chunk_count * (sizeof(struct stored_chunk) + sizeof(struct chunk) +
                                 store->schema.count * sizeof(struct column));
}

/* The number by which write_back.h knows the store's dataset. Needs no lock. */
static inline uint64_t store_number(const struct store *store)
{
    return store->space.file.id.number;
}

/* Syncs all that has been written of the store's rows, resumed ones too. Hold no lock. */
void store_sync(const struct store *store);

/* Fails if the disk has lost any write of the store's dataset before `position`. Needs no lock. */
int store_check_writes(const struct store *store, uint64_t position, struct muster_error *error);

/* Lists the store's chunks of rows that were not dropped, in the order in which they win
 * duplicates: those carried over from an earlier attempt, then by rank and push order. With
 * `only_resumed` it lists just the carried-over ones. The caller frees the list. Returns false if
 * there is no memory. */
bool store_list_by_precedence(const struct store *store, bool only_resumed, struct chunk ***out,
                              size_t *count);

/* Fills an empty store with the rows of `parent`, the store of an earlier attempt at the dataset.
 * The bytes are shared, not copied. It leaves out each push that has a row with no key, since that
 * row could not be told from its new copy. The caller holds the rows lock of `parent`. */
int store_resume_from(struct store *store, struct store *parent, struct muster_error *error);

#endif
