/* Refuses a metric whose value depends on whether a number that a push gave once, for all its rows,
 * is each row's own or the total or mean of the batch. */
#ifndef COMMON_METRICS_ENGINE_BATCH_VALUES_H
#define COMMON_METRICS_ENGINE_BATCH_VALUES_H

#include "common/metrics/engine/scoring.h"

/* Fails, naming the column and the cure, if that is in doubt for the run's values or weights. Call
 * after scoring_bind. */
int batch_values_check(const struct scoring *scoring, struct muster_error *error);

#endif
