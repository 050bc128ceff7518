/* Prints a result's metrics on standard output. */
#ifndef WORKER_CLI_PRINT_METRICS_H
#define WORKER_CLI_PRINT_METRICS_H

#include "common/base/error.h"

/* Prints the metrics for a person: long arrays are cut short, and metrics that failed are left
 * out. */
void print_metrics_text(const struct muster_summary *summary);

/* Prints the metrics as one JSON object. NaN is null, and the infinities are "inf" and "-inf". */
int print_metrics_json(const struct muster_summary *summary, struct muster_error *error);

#endif
