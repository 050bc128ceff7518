/* Prints a result's metrics on standard output. */
#ifndef WORKER_CLI_PRINT_METRICS_H
#define WORKER_CLI_PRINT_METRICS_H

#include "common/base/error.h"

/* For people: long arrays are cut short, and metrics that failed are left out. */
void outcomes_print(const struct muster_summary *summary);

/* JSON has no such numbers, so NaN is null, and the infinities are "inf" and "-inf". */
int outcomes_print_json(const struct muster_summary *summary, struct muster_error *error);

#endif
