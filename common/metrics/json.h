/* A metric's result as JSON, for the admin API and for `muster eval`. */
#ifndef COMMON_METRICS_JSON_H
#define COMMON_METRICS_JSON_H

#include <muster/types.h>

#include "common/base/emit.h"

/* How much may be written. The metrics of one answer share it. */
struct output_limits {
    int64_t points; /* of each curve */
    size_t numbers;
    size_t bytes; /* of the whole answer; past it, no further value is begun */
};

#define UNLIMITED ((struct output_limits){INT64_MAX, SIZE_MAX, SIZE_MAX})

/* Writes a JSON member, named as the metric is, with its values or its error, and deducts the
 * numbers written from `limits`. Whatever passes the limits is left out, and "abridged" says so. */
void emit_metric(struct emitter *out, const struct muster_metric *metric,
                 struct output_limits *limits);

/* Writes a JSON member, named as the metric is, with only the single numbers that describe the
 * whole dataset. It writes nothing if there are none. */
void emit_metric_briefly(struct emitter *out, const struct muster_metric *metric);

#endif
