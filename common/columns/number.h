/* Exact conversions between the numeric column types. */
#ifndef COMMON_COLUMNS_NUMBER_H
#define COMMON_COLUMNS_NUMBER_H

#include "common/base/base.h"

float f16_to_float(uint16_t bits);
float bf16_to_float(uint16_t bits);

/* The magnitude up to which every integer is exact in the floating-point `type`. */
uint64_t float_exact_limit(uint32_t type);

/* Converts `count` integers to the floating-point `type`, into `out`. Each must be small enough to
 * be exact in that type. */
void numbers_widen(const int64_t *integers, size_t count, uint32_t type, void *out);

/* Converts numbers of any type to doubles, exactly but for 64-bit integers past 2^53. A bool
 * becomes 0 or 1. */
void numbers_to_doubles(uint32_t type, const void *data, size_t count, double *out);

/* Maps each number but NaN to an unsigned sort key with the same order and ties, so -0 and 0 share
 * one. */
void numbers_to_keys(uint32_t type, const void *data, size_t count, uint64_t *out);

/* Decodes an order-preserving unsigned sort key back to its integer. Not for keys made from
 * MUSTER_U64, which are the integers themselves. */
static inline int64_t key_to_integer(uint64_t key)
{
    return (int64_t)(key ^ ((uint64_t)1 << 63));
}

#endif
