/* Where a store's bytes lie. With a journal that is the dataset's file of rows. Without, it is
 * memory while the budget is ample, and then a temporary file. Files are read through mappings.
 *
 * Every call needs the dataset's rows lock, unless it says otherwise or the store is not yet
 * shared. */
#ifndef SERVER_STORE_SPACE_H
#define SERVER_STORE_SPACE_H

#include "server/journal/journal.h"

struct slab;

struct space {
    struct disk *disk;
    struct slab *slabs;       /* the newest first */
    size_t memory_bytes;      /* the slabs' capacity */
    struct journal_file file; /* its size includes what is reserved */
    struct buffer mappings;   /* struct mapping */
    size_t file_users;        /* reservations and growths that need the descriptor */
};

/* The place of one push. */
struct reservation {
    const uint8_t *bytes;
    uint8_t *writable; /* NULL if it is in the file, at `offset` */
    uint64_t offset;
    size_t size;
};

/* A mapped part of one of the journal's files of rows, or of the temporary file. */
struct mapping {
    uint64_t file;
    uint64_t offset;
    size_t size;
    const uint8_t *bytes;
    bool written; /* it has no room for new rows; in a journal, any of it may be read */
};

/* One slow step towards a reservation: opening the file, or mapping more of it. */
struct space_growth {
    bool opens;
    int descriptor;
    struct mapping mapping;
    int status;
};

/* Not a failure: run `growth`, and then try the reservation again. */
enum { SPACE_MUST_GROW = 1 };

/* Reserves `size` bytes for a push in a dataset's row storage: in memory, or at the end of its
 * file. Makes no call to the disk. Returns 0, or SPACE_MUST_GROW if the file must first be opened
 * or mapped further, with that step described in `growth`. */
int space_reserve(struct space *space, size_t size, struct reservation *out,
                  struct space_growth *growth);

/* Reserves `size` bytes at `offset` in a dataset's file of rows, as for a push that had that place
 * before a restart. Returns 0, or SPACE_MUST_GROW if the file must first be opened or mapped
 * further, with that step described in `growth`. */
int space_reserve_at(struct space *space, uint64_t offset, size_t size, struct reservation *out,
                     struct space_growth *growth);

/* Does the slow disk call that a reservation in a dataset's row storage needs first: opens the file
 * of rows or maps more of it, as `growth` says. The outcome is left in `growth`. Needs no lock.
 * Follow it with space_end_growth. */
void space_run_growth(const struct space *space, struct space_growth *growth,
                      struct muster_error *error);

/* Adds to a dataset's row storage the file or mapping that space_run_growth has put in `growth`. If
 * another thread has added the same first, it stays in `growth`, to be discarded. Fails if the
 * opening or mapping failed, or there is no memory. */
int space_end_growth(struct space *space, struct space_growth *growth, struct muster_error *error);

/* Closes the file or unmaps the range that `growth` still holds after an attempt to enlarge a
 * dataset's row storage, as when another thread did the same step first. Needs no lock. */
void space_discard_growth(const struct space *space, const struct space_growth *growth);

/* Ends a push's reservation of bytes in a dataset's row storage. If `holds_chunk`, the bytes now
 * hold stored rows and are kept. Otherwise they are reused where that is possible. */
void space_release(struct space *space, const struct reservation *reservation, bool holds_chunk);

/* Writes `size` bytes at offset `at` within a push's reservation, which must be in the file of rows
 * and not in memory. Needs no lock. */
int space_write(struct space *space, const struct reservation *reservation, size_t at,
                const void *bytes, size_t size, struct muster_error *error);

/* Sets `out` to the address of `size` bytes at `offset` in the journal's file of rows numbered
 * `file`, mapping the file if need be, or to NULL if the file is too short. No other thread may be
 * using `space`. */
int space_locate(struct space *space, uint64_t file, uint64_t offset, size_t size,
                 const uint8_t **out, struct muster_error *error);

/* Maps `size` bytes that have been written at `offset` in an open file, until the space is freed,
 * and sets `out` to their address. No other thread may be using `space`. */
int space_map_written(struct space *space, int descriptor, uint64_t offset, size_t size,
                      const uint8_t **out, struct muster_error *error);

/* Closes the file of rows if no push is writing to it. Its mappings stay. */
void space_close_idle_file(struct space *space);

/* Whether a dataset's row storage has an open file or any mapping of one. */
static inline bool space_uses_disk(const struct space *space)
{
    return space->file.is_open || space->mappings.size;
}

/* Frees the rows that a dataset's row storage holds in memory. Its files and mappings stay. */
void space_free_memory(struct space *space);
/* Unmaps and closes the files of a dataset's row storage, which can be slow. */
void space_free_files(struct space *space);

#endif
