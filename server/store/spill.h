/* Copying a store's rows to the spill file, and reading them from there. */
#ifndef SERVER_STORE_SPILL_H
#define SERVER_STORE_SPILL_H

#include "server/store/store.h"

/* Copies the chunks that were not dropped to the file, syncs it, and sets `out` to the copy, with
 * one reference. `chunks` must stay as they are meanwhile. Call it with no lock held, and on one
 * thread only, since the disk reports a lost write just once. */
int spill_write(struct spill_file *file, const struct stored_chunk *chunks, size_t count,
                struct spilled_rows **out, struct muster_error *error);

/* Maps spilled rows, checks them, and adds them to an empty store that is not yet shared. The store
 * reads them in place, and takes a reference to them. Call it with no lock held. */
int spill_read(struct spilled_rows *spilled, struct store *store, struct muster_error *error);

#endif
