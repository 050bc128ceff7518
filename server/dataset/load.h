/* Fills a store from the journal. No byte is used before its checksum has held. */
#ifndef SERVER_DATASET_LOAD_H
#define SERVER_DATASET_LOAD_H

#include "server/dataset/spec.h"
#include "server/store/store.h"

/* Reads the rows that the first `log->size` bytes of a dataset's file tell of into a new store. It
 * takes no lock. Rows that are damaged are left out, and `damage` says so; else its message is
 * empty. It fails only for want of memory or of the disk. */
int load_rows(const struct dataset_spec *spec, const struct journal_file *log, struct store **out,
              struct muster_error *damage, struct muster_error *error);

/* Sets `out` to a new store with the rows that a dataset has in the spill file. */
int load_spilled_rows(const struct dataset_spec *spec, struct spilled_rows *spilled,
                      struct store **out, struct muster_error *error);

#endif
