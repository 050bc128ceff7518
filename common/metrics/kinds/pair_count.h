/* Without weights, AUROC is a count of pairs of a positive and a negative, which integers keep
 * exact. */
#ifndef COMMON_METRICS_KINDS_PAIR_COUNT_H
#define COMMON_METRICS_KINDS_PAIR_COUNT_H

#include "common/metrics/kinds/ranking.h"

/* Twice the number of pairs in which the positive has the higher score, plus those that tie.
 * `starts` are those of one class, which has no weights and at least one positive. */
__uint128_t pair_count_doubled(const struct ranking *ranking, const size_t *starts,
                               struct pool *pool);

#endif
