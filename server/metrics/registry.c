#include "server/metrics/metric.h"

#define METRICS(X)                                                                                 \
    X(accuracy)                                                                                    \
    X(auroc)

#define DECLARE(name) extern const struct metric_kind name##_metric;
METRICS(DECLARE)

#define LIST(name) &name##_metric,
const struct metric_kind *const metric_registry[] = {METRICS(LIST) NULL};
