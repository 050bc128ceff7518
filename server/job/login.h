/* Checks a worker's login, and finds or begins its session. */
#ifndef SERVER_JOB_LOGIN_H
#define SERVER_JOB_LOGIN_H

#include "server/job/session.h"

/* Checks a worker's login, and finds or begins its session. Sets `out` to the session, which wakes
 * its connection through `waker`, and takes a reference to its job for the caller. Sets `out` to
 * NULL if the worker is to try again: the aggregator is stopping, it is not yet clear which launch
 * the worker belongs to, or the session still has a connection, which is told to close. It takes
 * the locks that it needs. `claims` are those of the worker's token, verified. */
int aggregator_log_in(struct aggregator *aggregator, const struct token_claims *claims,
                      const struct hello *hello, struct waker *waker, int64_t now,
                      struct session **out, struct muster_error *error);

/* Fails if the aggregator's limit on open files has no room for the workers that are connected,
 * their links, and `new_workers` more. It takes no lock. */
int aggregator_check_descriptors(const struct aggregator *aggregator, size_t new_workers,
                                 struct muster_error *error);

#endif
