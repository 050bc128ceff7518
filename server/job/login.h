/* Checks a worker's login, and finds or begins its session. */
#ifndef SERVER_JOB_LOGIN_H
#define SERVER_JOB_LOGIN_H

#include "server/job/session.h"

/* Checks a worker's login, and finds or begins its session. Gives the session, attached to `waker`,
 * and a reference to its job. Gives NULL if the worker is to try again: the aggregator is stopping,
 * the worker's launch cannot be told yet, or the session still has a connection, which is told to
 * close. It takes the locks that it needs. */
int aggregator_log_in(struct aggregator *aggregator, const struct hello *hello, struct waker *waker,
                      int64_t now, struct session **out, struct muster_error *error);

#endif
