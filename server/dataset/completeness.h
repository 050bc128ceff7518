/* Decides whether an assembled result is complete, and says what is wrong with it if not. */
#ifndef SERVER_DATASET_COMPLETENESS_H
#define SERVER_DATASET_COMPLETENESS_H

#include "server/dataset/result.h"

/* Sets `result->summary`, with no metrics yet, from its snapshot and its built table. */
int result_summarize(struct result *result, struct muster_error *error);

#endif
