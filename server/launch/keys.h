/* Finds a job's launch by its identity, or by a process that has been part of it, in constant time.
 * Where two launches have one key, it leads to the newer. Everything here needs the job's lock. */
#ifndef SERVER_LAUNCH_KEYS_H
#define SERVER_LAUNCH_KEYS_H

#include "server/launch/launch.h"

/* Adds the launch to its job's lookup table under its name or id, if it has one, so that later
 * logins can find it. */
int launch_add_identity_key(struct launch *launch, struct muster_error *error);

/* Remembers that the process has been part of the launch. */
int launch_add_process_key(struct launch *launch, const struct nonce *process,
                           struct muster_error *error);

/* The newest launch that has the login's name or identity, or NULL. */
struct launch *launches_find_by_identity(const struct launches *launches,
                                         const struct hello *hello);

/* For a login that carries no user-given launch name: returns the newest launch that the same
 * process has been part of before, among those with the login's world size and launch id (or lack
 * of one). NULL if there is none. */
struct launch *launches_find_by_process(const struct launches *launches, const struct hello *hello);

/* Whether `process` first logged in to the named launch before `other` did. False if either never
 * has. */
bool launch_process_is_older(const struct launch *launch, const struct nonce *process,
                             const struct nonce *other);

/* Removes and frees the entries by which the launch can be looked up in its job, by its id or its
 * processes. */
void launch_free_keys(struct launch *launch);

#endif
