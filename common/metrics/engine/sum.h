/* Compensated summation: a sum that tracks its rounding error, and is as accurate as one in twice
 * the precision. */
#ifndef COMMON_METRICS_ENGINE_SUM_H
#define COMMON_METRICS_ENGINE_SUM_H

#include <math.h>

/* All zeros is 0. */
struct sum {
    double rounded;
    double rounding_error;
};

/* Adds a term to a compensated sum, by Knuth's two-sum. */
static inline void sum_add(struct sum *sum, double term)
{
    double rounded = sum->rounded + term;
    double term_kept = rounded - sum->rounded;
    sum->rounding_error += (sum->rounded - (rounded - term_kept)) + (term - term_kept);
    sum->rounded = rounded;
}

/* Adds another compensated sum, with its rounding error. */
static inline void sum_merge(struct sum *sum, struct sum other)
{
    sum_add(sum, other.rounded);
    sum->rounding_error += other.rounding_error;
}

/* The total of a compensated sum, corrected by its rounding error. */
static inline double sum_value(struct sum sum)
{
    return isfinite(sum.rounded) ? sum.rounded + sum.rounding_error : sum.rounded;
}

/* A weighted mean. All zeros is the mean of nothing, which is NaN. */
struct mean {
    struct sum total;
    struct sum weight;
};

/* Adds a value to a weighted mean. */
static inline void mean_add(struct mean *mean, double value, double weight)
{
    sum_add(&mean->total, weight * value);
    sum_add(&mean->weight, weight);
}

/* The weighted mean of the values added so far, or NaN if there are none. */
static inline double mean_value(struct mean mean)
{
    return sum_value(mean.total) / sum_value(mean.weight);
}

#endif
