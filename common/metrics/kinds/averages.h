/* Metrics that have a value for each class, label or column, and `average=` to combine them. */
#ifndef COMMON_METRICS_KINDS_AVERAGES_H
#define COMMON_METRICS_KINDS_AVERAGES_H

#include "common/metrics/engine/scoring.h"

/* The value of one class, label or column. */
struct partial_value {
    double value;
    double weight;             /* under average=weighted */
    const char *why_undefined; /* NULL if it has a value */
};

/* Makes the metric's value from `count` values, as `average=` says. Undefined ones are NaN in an
 * array and left out of a mean, with a note. A single value is reported as it is. */
int report_average(struct scoring *scoring, const struct partial_value *values, size_t count,
                   struct muster_error *error);

/* Sets `scoring->classes` to the number of columns whose fit is measured apart: the size of the
 * target's last axis, or 1 if all elements are pooled. Fails if a row has several targets and there
 * is no `average=`, or if that is `weighted` and the metric is not `weighable`. */
int count_target_columns(struct scoring *scoring, bool weighable, struct muster_error *error);

#endif
