/* Computes all of a dataset's metrics, and holds their results. With metric_parse, this is how the
 * aggregator uses this directory. */
#ifndef COMMON_METRICS_METRIC_RESULTS_H
#define COMMON_METRICS_METRIC_RESULTS_H

#include "common/metrics/metric.h"
#include "common/table/table.h"

struct metric_results;

/* Computes each parsed metric expression in `calls` on the table, and gives the results, which
 * metric_results_free frees. A metric that fails has the error in its own result, and does not fail
 * this function. `calls` must outlive the results. */
int metric_results_compute(struct metric_call *const *calls, size_t count,
                           const struct table *table, struct pool *pool,
                           struct metric_results **out, struct muster_error *error);

/* The array of computed metrics, in the order in which they were requested. */
const struct muster_metric *metric_results_list(const struct metric_results *results);

void metric_results_free(struct metric_results *results);

#endif
