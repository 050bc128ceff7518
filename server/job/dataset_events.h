/* Makes events happen to a job's datasets. The job's lists follow at once, and job_unlock starts
 * the work and wakes the waiters that the events call for. Everything here needs the job's lock. */
#ifndef SERVER_JOB_DATASET_EVENTS_H
#define SERVER_JOB_DATASET_EVENTS_H

#include "server/dataset/event.h"
#include "server/job/dataset_index.h"

/* Changes a dataset by an event, such as a rank finishing: journals it, applies it, logs and counts
 * it, and frees it. Fails, with nothing changed, only if a journal record that is needed cannot be
 * written. */
int entry_apply(struct dataset_entry *entry, struct dataset_event *event,
                struct muster_error *error);

/* Applies to the dataset an event that was read back from the journal, and frees the event. Nothing
 * is written, logged or counted. */
void entry_apply_recorded(struct dataset_entry *entry, struct dataset_event *event);

/* Marks a rank as lost to the dataset, meaning that it will never finish, if it has the dataset
 * open. `reason` completes a message that begins "rank N ". `code` is the error that the rank's own
 * later requests get, or 0 for none, as when it gave up by itself. */
void entry_lose_participant(struct dataset_entry *entry, const struct participant *participant,
                            int code, const char *reason);
/* Marks every rank that has the dataset open as lost, meaning that it will never finish. `code` is
 * the error that those ranks' later requests get, and `reason` completes a message that begins
 * "rank N ". */
void entry_lose_open_participants(struct dataset_entry *entry, int code, const char *reason);

/* If this dataset carries on from an attempt that another launch of the job made, closes that
 * earlier attempt for good: the ranks that still have it open are marked as lost, and no more can
 * open it. */
void entry_take_over_resumed(const struct dataset_entry *entry, int64_t now);

/* Marks a rank as having finished the dataset, if it has that open. If the finish cannot be
 * journalled, the rank is lost instead. */
void entry_finish_participant(struct dataset_entry *entry, const struct participant *participant,
                              int64_t now);

/* Marks as failed the dataset's metrics that this rank undertook to compute itself and has not
 * delivered, so that no one waits for them. */
void entry_abandon_promises(struct dataset_entry *entry, const struct participant *participant);

/* Counts the ranks that have missed their deadline to open the dataset, and updates the dataset if
 * that count has changed, which may close or reopen it. Returns the next such deadline, or
 * NEVER. */
int64_t entry_check_join_deadlines(struct dataset_entry *entry, int64_t now);

/* Fails if a sync or a close has shown that the disk lost one of the dataset's writes. It then
 * marks the dataset as damaged, drops the rows that are in doubt, and loses the ranks that have it
 * open. */
int entry_check_writes(struct dataset_entry *entry, struct muster_error *error);

/* Fails if the dataset's rows are gone, and names the setting that removed them. */
int entry_check_has_rows(const struct dataset_entry *entry, struct muster_error *error);

enum need {
    NEED_ROWS,    /* in memory */
    NEED_RESULT,  /* the rows and, if the dataset is closed, `results.whole` */
    NEED_RESUMED, /* the rows, and `results.resumed` */
};

/* Not a failure: the dataset is being loaded or built. Retry when that work ends. */
enum { RETRY_AFTER_TASK = 1 };

/* Returns 0 if what `need` names is in memory: the dataset's rows, its result, or the result of its
 * carried-over rows. Otherwise starts loading or assembling that in the background, and returns
 * RETRY_AFTER_TASK. Fails if the rows are gone for good. */
int entry_need(struct dataset_entry *entry, enum need need, struct muster_error *error);

/* Notes that the dataset's rows are being read. If they were loaded from the journal, they then
 * stay in memory for another lease. */
void entry_note_use(struct dataset_entry *entry);

/* Has the rows of a closed dataset copied to the spill file, in the background. */
void entry_want_spill(struct dataset_entry *entry);

/* Has the next tick look at a dataset whose last handle has gone, since it may now be due to go. */
void entry_note_unheld(struct dataset_entry *entry);

#endif
