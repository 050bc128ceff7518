/* A sample's scores for all classes: whether they are probabilities, and the order that a softmax
 * gives them. */
#ifndef COMMON_METRICS_KINDS_CLASS_SCORES_H
#define COMMON_METRICS_KINDS_CLASS_SCORES_H

#include "common/metrics/engine/scan.h"

/* Whether `total`, the sum of a sample's probabilities, is 1 but for their rounding. */
bool is_total_probability(const struct scoring *scoring, double total);

/* Fails unless a softmax would leave the order of each class's scores as it is: all samples hold
 * probabilities that sum to 1, or all hold the logarithms of such. */
int class_scores_check_normalised(struct scoring *scoring, struct muster_error *error);

/* Replaces a sample's logits with the log-odds of their softmax. Those have the order of the
 * probabilities, but do not tie where a probability would round to 0 or 1. */
void logits_to_log_odds(double *logits, size_t classes);

/* The index of the highest score; of several, the first. */
static inline size_t argmax(const double *scores, size_t classes)
{
    size_t best = 0;
    for (size_t i = 1; i < classes; i++)
        best = scores[i] > scores[best] ? i : best;
    return best;
}

/* Returns `logit` - `highest`, the sample's highest logit, so that its exponential cannot overflow.
 * It is 0, not NaN, if both are the same infinity. */
static inline double shifted_logit(double logit, double highest)
{
    return logit == highest ? 0 : logit - highest;
}

#endif
