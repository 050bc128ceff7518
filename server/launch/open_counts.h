/* How often each rank of an identified or unidentified launch has opened each name, over all its
 * processes, which gives the default step. A worker knows only its own opens. Everything here needs
 * the job's lock. */
#ifndef SERVER_LAUNCH_OPEN_COUNTS_H
#define SERVER_LAUNCH_OPEN_COUNTS_H

#include "server/launch/launch.h"

/* Sets `*ordinal` to the number of times that the rank, over all its processes, has opened a
 * dataset of the request's name before. If the user named the launch, or the dataset is for one
 * rank, it is the worker's own count from the request. A resent request gets the same number again.
 * It also allocates the counter for launch_count_open, and fails only for lack of memory. */
int launch_number_open(struct launch *launch, uint32_t rank, const struct open_request *request,
                       int64_t *ordinal, struct muster_error *error);

/* Adds a successful open of a dataset to the rank's count for that name, and notes if the rank has
 * now opened a dataset of all the ranks. Does nothing if the user named the launch, or the dataset
 * is for one rank. Call launch_number_open for it first. */
void launch_count_open(struct launch *launch, const struct join_record *join);

/* Frees the launch's counts of opens. */
void launch_free_open_counts(struct launch *launch);

#endif
