/* Percentile bootstrap intervals for a run's main value, reported as "low" and "high". Each random
 * draw depends only on the seed and its own number, so an interval is as repeatable as its
 * value. */
#ifndef COMMON_METRICS_ENGINE_BOOTSTRAP_H
#define COMMON_METRICS_ENGINE_BOOTSTRAP_H

#include "common/metrics/engine/scoring.h"

/* Adds a bootstrap confidence interval, "low" and "high", to the results of the metric that has
 * just been computed, by computing it again on resamples of the rows. */
int bootstrap_rows(struct scoring *scoring, struct muster_error *error);

struct weighted {
    double value;
    double weight;
};

/* Adds a bootstrap confidence interval, "low" and "high", to the results of a metric that is the
 * weighted mean of `terms`, by resampling those. */
int bootstrap_mean(struct scoring *scoring, const struct weighted *terms, size_t count,
                   struct muster_error *error);

/* The point that lies `fraction` of the way from one number to the next, infinities included. */
double interpolate(double from, double to, double fraction);

#endif
