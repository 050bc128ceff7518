/* The limits on what a metric is asked for, with their reasons. docs/metrics.md lists them. */
#ifndef COMMON_METRICS_LIMITS_H
#define COMMON_METRICS_LIMITS_H

/* Each class has its tallies, whether or not it occurs. This holds any vocabulary. */
#define MAX_CLASSES (1 << 20)

/* Each slice is a run of the metric, and a named value in its result. */
#define MAX_SLICES 65536

/* A metric's result is kept with the dataset, and sent whole to every reader. */
#define MAX_RESULT_NUMBERS (1 << 24)
#define MAX_MATRIX_CLASSES (1 << 12)

/* NDCG has a discount for each rank that a relevant item could hold. */
#define MAX_RELEVANT (1 << 24)

#define MAX_BINS 65536
#define MAX_RESAMPLES 100000

/* How many numbers all slices and resamples of a metric may read: minutes on one core. */
#define MAX_REPEATED_WORK 1e10

#endif
