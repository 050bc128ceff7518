/* Refuses a metric whose value depends on whether a number that a push gave once, for all its rows,
 * is each row's own or the total or mean of the batch. */
#ifndef COMMON_METRICS_ENGINE_BATCH_VALUES_H
#define COMMON_METRICS_ENGINE_BATCH_VALUES_H

#include "common/metrics/engine/scoring.h"

/* Fails if the metric's values or weights were pushed as one number for a whole batch of rows, and
 * its result would be wrong if that number is the batch's total or mean. The message names the
 * column and the fix. Call after scoring_bind. */
int batch_values_check(const struct scoring *scoring, struct muster_error *error);

#endif
