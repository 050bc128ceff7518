/* Writes a dataset's file in the journal. These need the job's lock, and take the rows lock.
 * They do nothing without a journal, or once the file is damaged: that is left as it was found, so
 * that every recovery finds the same. */
#ifndef SERVER_DATASET_RECORDS_H
#define SERVER_DATASET_RECORDS_H

#include "server/dataset/state.h"

/* Journals a new dataset's first records: its options, and the rows that it has resumed. */
int dataset_record_creation(struct dataset *dataset, const struct open_request *options,
                            struct muster_error *error);

/* Writes the dataset's label: a file with a copy of its first journal record, so that damage to
 * either still leaves the dataset's name. A failure is ignored. */
void dataset_record_label(const struct dataset *dataset, const struct open_request *options);

/* Records `retention.closed_at`, so that --retain counts from the same time after a restart. */
void dataset_record_closing_time(struct dataset *dataset);

/* Records that the dataset has failed for want of a rank. A restart waits for that rank anew, but
 * the ranks that have been told will compute no promised metric. */
void dataset_record_overdue(struct dataset *dataset);

/* Records that the dataset is being removed, so that a restart finishes that if it comes before the
 * files are gone. Returns false if nothing could be written. */
bool dataset_record_removal(struct dataset *dataset);

/* Journals the event, if it is of a kind that a recovery repeats, and then applies it and gives its
 * effects. If the record cannot be written it fails, and applies nothing; but LOST, EXTRA_RANK and
 * BUILT are applied all the same. */
int dataset_record_and_apply(struct dataset *dataset, struct dataset_event *event,
                             unsigned *effects, struct muster_error *error);

/* Applies an event that was read from the journal, and writes nothing. Returns a mask of enum
 * effect. */
unsigned dataset_apply_recorded(struct dataset *dataset, struct dataset_event *event);

#endif
