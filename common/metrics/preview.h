/* Tries a dataset's metrics on a worker's pushes, so that one which cannot read its columns fails
 * then, and not after the pass. It runs the same code as the aggregator, on a push's first rows,
 * whenever the columns' names, types or shapes relate in a new way. */
#ifndef COMMON_METRICS_PREVIEW_H
#define COMMON_METRICS_PREVIEW_H

#include "common/table/push_table.h"

struct preview;

/* Sets `*out` to a new preview of the metrics. One whose expression is wrong is left out, since the
 * aggregator refuses it. */
int preview_new(const struct muster_metric_spec *metrics, size_t count, struct preview **out,
                struct muster_error *error);

/* Fails with MUSTER_E_METRIC if the push shows that some metrics will fail, whatever else is
 * pushed. Each is reported once. A NaN or a missing value is left for the result to report, as is
 * all that there is no memory to check. */
int preview_push(struct preview *preview, const struct admitted_push *push,
                 struct muster_error *error);

/* Accepts NULL. */
void preview_free(struct preview *preview);

#endif
