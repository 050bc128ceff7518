/* Decides whether an assembled result is complete, and says what is wrong with it if not. */
#ifndef SERVER_DATASET_COMPLETENESS_H
#define SERVER_DATASET_COMPLETENESS_H

#include "server/dataset/result.h"

/* Checks an assembled result for unfinished ranks, a bad key or mask, conflicting rows and a wrong
 * row count, and sets `result->summary` to the verdict and the counts, with no metrics yet. Fails
 * only if there is no memory. */
int result_summarize(struct result *result, struct muster_error *error);

#endif
