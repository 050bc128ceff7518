/* Makes events happen to a job's datasets. The job's lists follow at once, and job_unlock starts
 * the work and wakes the waiters that the events call for. Everything here needs the job's lock. */
#ifndef SERVER_JOB_DATASET_EVENTS_H
#define SERVER_JOB_DATASET_EVENTS_H

#include "server/dataset/event.h"
#include "server/job/dataset_index.h"

/* Journals, applies and announces a prepared event, and frees it. It fails, with nothing changed,
 * only if dataset_record_and_apply does. */
int entry_apply(struct dataset_entry *entry, struct dataset_event *event,
                struct muster_error *error);

/* Applies and frees an event that was read from the journal. Nothing is written, logged or counted.
 */
void entry_apply_recorded(struct dataset_entry *entry, struct dataset_event *event);

/* Marks a rank as lost to the dataset, if it has that open. `reason` follows "rank N ", and `code`
 * is what the rank itself is told, or 0 if it chose this. */
void entry_lose_participant(struct dataset_entry *entry, const struct participant *participant,
                            int code, const char *reason);
/* Marks as lost every rank that has the dataset open, as entry_lose_participant does. */
void entry_lose_open_participants(struct dataset_entry *entry, int code, const char *reason);

/* If the dataset has resumed a generation of another launch, closes that one for good: its open
 * ranks are lost, and no rank can join it. */
void entry_take_over_resumed(const struct dataset_entry *entry, int64_t now);

/* Marks a rank as having finished the dataset, if it has that open. If the finish cannot be
 * journalled, the rank is lost instead. */
void entry_finish_participant(struct dataset_entry *entry, const struct participant *participant,
                              int64_t now);

/* Fails the metrics that the participant promised and has not published. */
void entry_abandon_promises(struct dataset_entry *entry, const struct participant *participant);

/* Counts the dataset's absent ranks that are past their join deadline, and applies an OVERDUE event
 * if that count has changed, which may close or reopen the dataset. Returns the next such deadline,
 * or NEVER. */
int64_t entry_check_join_deadlines(struct dataset_entry *entry, int64_t now);

/* Fails if the dataset's rows are gone, and names the setting that removed them. */
int entry_check_has_rows(const struct dataset_entry *entry, struct muster_error *error);

enum need {
    NEED_ROWS,    /* in memory */
    NEED_RESULT,  /* the rows and, if the dataset is closed, `results.whole` */
    NEED_RESUMED, /* the rows, and `results.resumed` */
};

/* Not a failure: the dataset is being loaded or built. Retry when that work ends. */
enum { RETRY_AFTER_TASK = 1 };

/* Returns 0 if the dataset has the rows or result that `need` names. Else it asks the pool to load
 * or build that, and returns RETRY_AFTER_TASK. Fails if the rows are gone. */
int entry_need(struct dataset_entry *entry, enum need need, struct muster_error *error);

/* Notes that the dataset's rows are being read. If they were loaded from the journal, they then
 * stay in memory for another lease. */
void entry_note_use(struct dataset_entry *entry);

#endif
