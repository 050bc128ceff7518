/* Finds the writes to a dataset's files that the disk accepted and then lost, as a network file
 * system does when it is over its quota. Linux reports that once to each open file, at a sync or a
 * close. So a descriptor that has been written through is kept here until both have been checked.
 *
 * A dataset is known by the number of its files. A *position* orders its writes: it is the size of
 * its journal file before the record of the write, or with no journal a count of its pushes.
 *
 * Any thread may call any of these. Only write_back_sync and write_back_abandon call the disk. */
#ifndef SERVER_JOURNAL_WRITE_BACK_H
#define SERVER_JOURNAL_WRITE_BACK_H

#include "server/journal/journal.h"

#define NO_FAILURE UINT64_MAX
/* The position of a write whose loss fails the dataset, but puts none of its rows in doubt. */
#define AFTER_ALL_ROWS (UINT64_MAX - 1)

enum { ALL_DATASETS = 0 };

/* Notes that the open file has been written to at `position`, and takes charge of its descriptor.
 * Returns false if there is no memory. */
bool write_back_note(struct disk *disk, struct journal_file *file, uint64_t position);

/* Closes a file that write_back_note has taken charge of. Its descriptor lasts until a sync. */
void write_back_close(struct disk *disk, struct journal_file *file);

/* Whether any file is waiting to be synced or closed. */
bool write_back_has_work(struct disk *disk);

/* Syncs what has been written so far to the files of that dataset, or of ALL_DATASETS, and closes
 * those that were to be closed. Failures are left for write_back_check. Hold no lock. */
void write_back_sync(struct disk *disk, uint64_t dataset);

/* Notes that `heir` has resumed the rows of `dataset`. If writes of the latter that are not yet
 * synced then fail, so do all of the former's. Returns false if there is no memory. */
bool write_back_add_heir(struct disk *disk, uint64_t dataset, uint64_t heir);

/* Notes and logs that a sync or a close has failed for one of the dataset's files, though none of
 * its rows is known to be lost. */
void write_back_fail(struct disk *disk, uint64_t dataset, const struct muster_error *cause);

/* Counts as lost the dataset's rows that are not yet synced, since a write of more has failed with
 * `cause` on a disk whose `writes_report_losses`. */
void write_back_doubt(struct disk *disk, uint64_t dataset, const struct muster_error *cause);

/* Returns the position from which the dataset's writes may be lost, with the cause in `error`, or
 * NO_FAILURE. A sync cuts the journal file at that position, so a restart does not count them
 * either. */
uint64_t write_back_check(struct disk *disk, uint64_t dataset, struct muster_error *error);

/* Closes, with no sync, the files of that dataset or of ALL_DATASETS that were to be closed. One
 * dataset's journal files are spared if they have writes to sync. */
void write_back_abandon(struct disk *disk, uint64_t dataset);

/* Forgets the failure of a dataset that is gone, or those of ALL_DATASETS. */
void write_back_forget(struct disk *disk, uint64_t dataset);

#endif
