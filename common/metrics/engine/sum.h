/* A sum that carries its own rounding error, so that it is as good as one in twice the precision.
 */
#ifndef COMMON_METRICS_ENGINE_SUM_H
#define COMMON_METRICS_ENGINE_SUM_H

#include <math.h>

/* All zeros is 0. */
struct sum {
    double rounded;
    double lost;
};

/* Knuth's two-sum. */
static inline void sum_add(struct sum *sum, double term)
{
    double rounded = sum->rounded + term;
    double term_kept = rounded - sum->rounded;
    sum->lost += (sum->rounded - (rounded - term_kept)) + (term - term_kept);
    sum->rounded = rounded;
}

static inline void sum_merge(struct sum *sum, struct sum other)
{
    sum_add(sum, other.rounded);
    sum->lost += other.lost;
}

static inline double sum_value(struct sum sum)
{
    return isfinite(sum.rounded) ? sum.rounded + sum.lost : sum.rounded;
}

/* A weighted mean. All zeros is the mean of nothing, which is NaN. */
struct mean {
    struct sum total;
    struct sum weight;
};

static inline void mean_add(struct mean *mean, double value, double weight)
{
    sum_add(&mean->total, weight * value);
    sum_add(&mean->weight, weight);
}

static inline double mean_value(struct mean mean)
{
    return sum_value(mean.total) / sum_value(mean.weight);
}

#endif
