/* Computes one metric in full: on the dataset, on each slice, and on each resample. */
#ifndef COMMON_METRICS_ENGINE_RUN_H
#define COMMON_METRICS_ENGINE_RUN_H

#include "common/metrics/engine/scoring.h"

/* Computes one metric on a dataset, with a confidence interval if it has `ci=` and on each slice if
 * it has `by=`, and adds the values to `scoring->report`. The caller sets `call`, `pool`,
 * `dataset`, `cache` and `report`, and zeroes the other members. */
int scoring_run(struct scoring *scoring, struct muster_error *error);

#endif
