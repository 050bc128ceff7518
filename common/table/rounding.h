/* Decides whether two copies of a row's floats differ only by rounding. docs/datasets.md states the
 * rule. */
#ifndef COMMON_TABLE_ROUNDING_H
#define COMMON_TABLE_ROUNDING_H

#include "common/table/table.h"

/* What some floats show of the precision and the scale that they were computed at. Zeros, NaNs and
 * infinities show nothing. */
struct float_sample {
    int bits;       /* the most significant bits that any has */
    int lowest_bit; /* the lowest power of two that is set in any */
    int lowest_exponent, highest_exponent;
    /* These leave out large whole numbers, which are apt to be fill values, as -1e9 is. */
    double lowest, highest;
    double total_magnitude;
    size_t count;
};

/* Returns statistics of the precision and scale of a floating-point column, the schema's field at
 * that index, from its first 65,536 numbers in stored order. Rows that the mask drops are
 * skipped. */
struct float_sample rounding_sample_field(const struct table *table, size_t field);

/* Whether two cells of a column of the floating-point `type` have one shape, and differ by no more
 * than rounding. `field` has that column's statistics of precision and scale, which set the
 * tolerance. */
bool rounding_explains(const struct float_sample *field, uint32_t type, const struct cell *a,
                       const struct cell *b);

#endif
