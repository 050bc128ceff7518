/* What is let go of, and when. Only a closed dataset ever is, and not while a metric that was
 * promised for it is still to come. Everything here needs the aggregator's lock. */
#ifndef SERVER_JOB_RETENTION_H
#define SERVER_JOB_RETENTION_H

#include "server/dataset/dataset.h"

/* Takes out of memory the rows of all but the last few datasets of each name. Without a journal
 * they are then gone, and their results stay. Returns when to call again. */
int64_t retention_trim(struct job *job, int64_t now);

/* Also removes the datasets and jobs whose time is up. Returns when to call again. */
int64_t retention_tick(struct aggregator *aggregator, int64_t now);

/* Removes the datasets that match, with their files. */
struct muster_removal retention_remove(struct job *job, const struct attach_request *request);

/* Fails unless the job may have another dataset. One that has only its result left makes way. */
int retention_make_room(struct job *job, struct muster_error *error);

/* Fails if the rows are gone, and names the setting. */
int retention_check_rows(const struct dataset *dataset, struct muster_error *error);

/* Whether any of its datasets has rows in that file of the journal. */
bool job_needs_rows(const struct job *job, uint64_t file);

#endif
