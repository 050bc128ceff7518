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

/* Journals the time at which the dataset closed, so that --retain counts from the same time after a
 * restart. */
void dataset_record_closing_time(struct dataset *dataset);

/* Journals that the dataset has failed because a rank did not open it in time. After a restart that
 * rank is awaited anew, but the ranks that were told of the failure are not expected to compute
 * their own metrics. */
void dataset_record_overdue(struct dataset *dataset);

/* Records that the dataset is being removed, so that a restart finishes that if it comes before the
 * files are gone. Returns false if nothing could be written. */
bool dataset_record_removal(struct dataset *dataset);

/* Journals the event, if it is of a kind that a recovery repeats, and applies it to the dataset.
 * Sets `effects` to a mask of EFFECT_* bits, which say what the caller must do next. If the record
 * cannot be written it fails and applies nothing, except that a lost rank, a rank too many and an
 * assembled result are applied all the same. */
int dataset_record_and_apply(struct dataset *dataset, struct dataset_event *event,
                             unsigned *effects, struct muster_error *error);

/* Applies to the dataset an event that was read from the journal, and writes nothing. Returns a
 * mask of EFFECT_* bits, which say what the caller must do next, such as wake waiting clients. */
unsigned dataset_apply_recorded(struct dataset *dataset, struct dataset_event *event);

#endif
