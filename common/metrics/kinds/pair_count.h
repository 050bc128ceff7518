/* Without weights, AUROC is a count of pairs, which integers keep exact. */
#ifndef COMMON_METRICS_KINDS_PAIR_COUNT_H
#define COMMON_METRICS_KINDS_PAIR_COUNT_H

#include "common/metrics/kinds/ranking.h"

/* Twice the pairs of a positive and a negative that the positive wins, plus those that tie.
 * `starts` are those of one lane, which has no weights and at least one positive. */
__uint128_t contest_half_wins(const struct ranking *ranking, const size_t *starts,
                              struct pool *pool);

#endif
