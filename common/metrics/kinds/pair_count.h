/* Without weights, AUROC is a count of pairs of a positive and a negative, which integers keep
 * exact. */
#ifndef COMMON_METRICS_KINDS_PAIR_COUNT_H
#define COMMON_METRICS_KINDS_PAIR_COUNT_H

#include "common/metrics/kinds/ranking.h"

/* Twice the numerator of one class's unweighted AUROC: 2 for each pair in which the positive
 * outscores the negative, and 1 for each tie. `starts` holds three positions in the sorted scores:
 * where the class's negatives begin, where its positives begin, and where they end. There must be a
 * positive. */
__uint128_t pair_count_doubled(const struct ranking *ranking, const size_t *starts,
                               struct pool *pool);

#endif
