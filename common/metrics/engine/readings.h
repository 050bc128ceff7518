/* Decides how a metric reads columns that the field reads in more than one way. */
#ifndef COMMON_METRICS_ENGINE_READINGS_H
#define COMMON_METRICS_ENGINE_READINGS_H

#include "common/metrics/engine/scoring.h"

/* Sets `ignored`, `ignored_after_cast`, `threshold` and `multilabel` in `scoring`, whose columns
 * have been looked up and checked. Fails if the expression must give `multilabel=` and does not. */
int readings_choose(struct scoring *scoring, struct muster_error *error);

#endif
