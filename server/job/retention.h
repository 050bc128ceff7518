/* When a job's datasets leave memory, and when they are removed. Only one for which dataset_is_idle
 * holds ever is. Everything here needs the job's lock. */
#ifndef SERVER_JOB_RETENTION_H
#define SERVER_JOB_RETENTION_H

#include "server/job/dataset_index.h"

/* Takes out of memory the rows of all but the last few datasets of one name. Without a journal they
 * are then gone, and only their summaries stay, so a launch that has a worker also keeps its own
 * last few. Rows that were loaded from the journal stay until `now` has reached their
 * `loaded_until`. */
void retention_evict(struct dataset_group *name_group, int64_t now);

/* Sets and journals `now` as the closing time of a dataset that has just closed. If its loaded rows
 * have been read, keeps them in memory for a lease from `now`. Only the tick knows the time for
 * these. */
void retention_note_times(struct dataset_entry *entry, int64_t now);

/* Removes the idle datasets that closed longer ago than --retain, with their files. Returns when
 * the next will be due, or NEVER. */
int64_t retention_remove_old(struct job *job, int64_t now);

/* Removes the idle datasets that match, with their files. Returns how many datasets and bytes went,
 * and how many matches were spared as not idle. `remover` is for the log and for errors. */
struct muster_removal retention_remove(struct job *job, const struct attach_request *request,
                                       const char *remover);

/* Makes room for another dataset in a job that is at its quota, by removing the oldest that has
 * only its summary left. Fails if there is no such one. */
int retention_make_room(struct job *job, struct muster_error *error);

#endif
