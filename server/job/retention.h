/* When a job's datasets leave memory, and when they are removed. Only one for which dataset_is_idle
 * holds ever is. Everything here needs the job's lock. */
#ifndef SERVER_JOB_RETENTION_H
#define SERVER_JOB_RETENTION_H

#include "server/job/dataset_index.h"

/* Takes out of memory the rows of all but the last few datasets of one name. Without a journal they
 * are then gone, and only their summaries stay. Rows that were loaded from the journal stay until
 * `now` has reached their `loaded_until`. */
void retention_evict(struct dataset_group *name_group, int64_t now);

/* Notes when a dataset closed, and until when its loaded rows stay in memory. Only the tick knows
 * the time for these. */
void retention_note_times(struct dataset_entry *entry, int64_t now);

/* Removes the datasets that --retain has no more time for. Returns when the next will be due. */
int64_t retention_remove_old(struct job *job, int64_t now);

/* Removes the datasets that match, with their files. `remover` is for the log and for errors. */
struct muster_removal retention_remove(struct job *job, const struct attach_request *request,
                                       const char *remover);

/* Fails unless the job may have another dataset. One that has only its summary left makes way. */
int retention_make_room(struct job *job, struct muster_error *error);

#endif
