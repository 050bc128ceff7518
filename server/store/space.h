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
    bool written; /* all of it was in the file when it was mapped, so any of it may be read */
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

/* Reserves `size` bytes for a push, in memory or at the end of the file, with no call to the disk.
 * Returns 0, or SPACE_MUST_GROW with the step to take first in `growth`. */
int space_reserve(struct space *space, size_t size, struct reservation *out,
                  struct space_growth *growth);

/* Reserves `size` bytes at `offset` of the file, as for a push that had that place before a
 * restart. Returns 0 or SPACE_MUST_GROW. */
int space_reserve_at(struct space *space, uint64_t offset, size_t size, struct reservation *out,
                     struct space_growth *growth);

/* Opens the space's file or maps more of it, as `growth` says. Needs no lock. Follow it with
 * space_end_growth. */
void space_run_growth(const struct space *space, struct space_growth *growth,
                      struct muster_error *error);

/* Gives the space what was opened or mapped, unless another thread has got there first. What is not
 * needed stays in `growth`, for space_discard_growth. Returns the growth's status. */
int space_end_growth(struct space *space, struct space_growth *growth, struct muster_error *error);

/* Closes or unmaps what space_end_growth did not take. Needs no lock. */
void space_discard_growth(const struct space *space, const struct space_growth *growth);

/* Ends a reservation. Unless it `holds_chunk`, and so has rows to keep, its bytes are used again if
 * they can be. */
void space_release(struct space *space, const struct reservation *reservation, bool holds_chunk);

/* Fills part of a reservation that is in the file. Needs no lock. */
int space_write(struct space *space, const struct reservation *reservation, size_t at,
                const void *bytes, size_t size, struct muster_error *error);

/* Finds bytes in one of the journal's files of rows, which it maps if need be. Gives NULL if the
 * file ends before they do. Only for a space that no other thread is using. */
int space_locate(struct space *space, uint64_t file, uint64_t offset, size_t size,
                 const uint8_t **out, struct muster_error *error);

/* Closes the journal's rows file if no push is writing to it. */
void space_close_idle_file(struct space *space);

/* Whether the space has an open file or any mapping of one. */
static inline bool space_uses_disk(const struct space *space)
{
    return space->file.is_open || space->mappings.size;
}

/* Frees the rows that the space holds in memory. This is the quick half of freeing a space. */
void space_free_memory(struct space *space);
/* Unmaps and closes the space's files. This half of freeing a space can be slow, if
 * space_uses_disk. */
void space_free_files(struct space *space);

#endif
