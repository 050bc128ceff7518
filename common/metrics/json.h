/* A metric's outcome as JSON, for the API and for `muster eval`. */
#ifndef COMMON_METRICS_JSON_H
#define COMMON_METRICS_JSON_H

#include <muster/types.h>

#include "common/base/emit.h"

/* How much may be written. The metrics of one answer share it. */
struct output_limits {
    int64_t points; /* of each curve */
    size_t numbers;
    size_t bytes; /* of the whole answer, after which nothing more is begun */
};

#define UNLIMITED ((struct output_limits){INT64_MAX, SIZE_MAX, SIZE_MAX})

/* These two write a member that has the metric's name. */
void emit_metric(struct emitter *out, const struct muster_metric *metric,
                 struct output_limits *limits);

/* Only the single numbers that describe the whole dataset. It writes nothing if there are none. */
void emit_metric_briefly(struct emitter *out, const struct muster_metric *metric);

#endif
