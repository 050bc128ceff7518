/* Opening a dataset: which generation a rank joins, and with which rows that begins. */
#ifndef SERVER_JOB_OPEN_H
#define SERVER_JOB_OPEN_H

#include "server/job/session.h"

/* Opens a dataset for the session's rank to push to. A rank's nth open of a name and step joins the
 * launch's nth generation of them, and gives the session the request's handle, which must be new.
 * It may return RETRY_AFTER_TASK, with the dataset that has the work in `awaited`. It needs the
 * job's lock. */
int session_open_dataset(struct session *session, const struct open_request *request, int64_t now,
                         struct dataset_entry **awaited, struct muster_error *error);

#endif
