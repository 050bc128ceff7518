/* When a job's datasets leave memory, and when they are removed. Only one for which dataset_is_idle
 * holds ever is. Everything here needs the job's lock. */
#ifndef SERVER_JOB_RETENTION_H
#define SERVER_JOB_RETENTION_H

#include "server/base/audit.h"
#include "server/job/dataset_index.h"

/* Takes out of memory the rows of all but the newest --keep closed datasets of one name, except for
 * a while those that were loaded and read, and then any more that the job has no room for. They go
 * to disk, and come back when they are read. If the policy drops rows, they go for good once no
 * client has a handle on them, but a launch that still has a worker keeps its own newest --keep.
 * It also drops the unheld rows of any name that are past the policy's `max_unheld`. */
void retention_evict(struct dataset_group *name_group, int64_t now);

/* Takes out of memory the rows of a dataset that has been spilled, unless they are in use. If the
 * spill has `failed`, it puts off the next attempt for a lease. */
void retention_end_spill(struct dataset_entry *entry, bool failed);

/* Updates the two times that decide how long a dataset is kept. If it has just closed, sets and
 * journals `now` as its closing time. If rows that were loaded from the journal have been read
 * since the last call, keeps them in memory for one more lease period from `now`. */
void retention_note_times(struct dataset_entry *entry, int64_t now);

/* Removes the idle datasets that closed longer ago than --retain, with their files, unless a
 * client has a handle on them. Returns when the next will be due, or NEVER. */
int64_t retention_remove_old(struct job *job, int64_t now);

/* Removes the job's datasets that match the request's name, step and generation, with their files,
 * but spares those that are open or have work pending. Returns how many datasets and bytes went,
 * and how many were spared. `remover` names what removed them, for the log and for errors.
 * `client` is the one who asked, or all zeros. */
struct muster_removal retention_remove(struct job *job, const struct attach_request *request,
                                       const char *remover, struct audit_client client);

/* Makes room for another dataset in a job that is at its quota, by removing the oldest that has
 * only its summary left. Fails if there is no such one. */
int retention_make_room(struct job *job, struct muster_error *error);

#endif
