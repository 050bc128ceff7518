/* Opening a dataset: which generation a rank joins, and with which rows that begins. */
#ifndef SERVER_JOB_OPEN_H
#define SERVER_JOB_OPEN_H

#include "server/job/session.h"

/* Opens a dataset for the session's rank to push to, under the request's handle number, which must
 * be new. The ranks' nth opens of one name and step in a launch all get the same dataset. Returns
 * RETRY_AFTER_TASK if rows must be loaded first, with `*awaited` set to the dataset that is
 * loading. It needs the job's lock. */
int session_open_dataset(struct session *session, const struct open_request *request, int64_t now,
                         struct dataset_entry **awaited, struct muster_error *error);

#endif
