/* Computes all of a dataset's metrics, and holds their results. With metric_parse, this is how the
 * aggregator uses this directory. */
#ifndef COMMON_METRICS_METRIC_RESULTS_H
#define COMMON_METRICS_METRIC_RESULTS_H

#include "common/metrics/metric.h"
#include "common/table/table.h"

struct scorecard;

/* Computes each call on the table. A metric that fails has the error in its own result, and does
 * not fail this call. The calls must outlive the results. */
int scorecard_compute(struct metric_call *const *calls, size_t count, const struct table *table,
                      struct pool *pool, struct scorecard **out, struct muster_error *error);

/* The result of each call, in the order of the calls. */
const struct muster_metric *scorecard_metrics(const struct scorecard *scorecard);

void scorecard_free(struct scorecard *scorecard);

#endif
