/* The outcomes of a dataset's metrics. This and metric_parse are all that the rest of the
 * aggregator uses of this directory. */
#ifndef COMMON_METRICS_METRIC_RESULTS_H
#define COMMON_METRICS_METRIC_RESULTS_H

#include "common/metrics/metric.h"
#include "common/table/table.h"

struct scorecard;

/* A metric that fails does so in its own outcome. The calls must outlive the scorecard. */
int scorecard_compute(struct metric_call *const *calls, size_t count, const struct table *table,
                      struct pool *pool, struct scorecard **out, struct muster_error *error);

/* One for each call, in order. */
const struct muster_metric *scorecard_metrics(const struct scorecard *scorecard);

void scorecard_free(struct scorecard *scorecard);

#endif
