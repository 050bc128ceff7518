/* How often each rank of an identified or unidentified launch has opened each name, over all its
 * processes, which gives the default step. A worker knows only its own opens. Everything here needs
 * the job's lock. */
#ifndef SERVER_LAUNCH_OPEN_COUNTS_H
#define SERVER_LAUNCH_OPEN_COUNTS_H

#include "server/launch/launch.h"

/* Sets `*ordinal` to the number of times that the rank has opened the request's name before. In a
 * named launch, or for a dataset of one rank, that is the worker's own count, `nth`. A resent
 * request gets the same number again. It also allocates the counter that launch_count_open needs,
 * and fails only for lack of memory. */
int launch_number_open(struct launch *launch, uint32_t rank, const struct open_request *request,
                       int64_t *ordinal, struct muster_error *error);

/* Counts an open that has succeeded, and sets the rank's `has_joined` if the dataset is for all
 * ranks. Does nothing in a named launch, or for a dataset of one rank. Call launch_number_open for
 * it first. */
void launch_count_open(struct launch *launch, const struct join_record *join);

/* Frees the launch's counts of opens. */
void launch_free_open_counts(struct launch *launch);

#endif
