/* Scores are compared as the sort keys of numbers_to_keys, which keep the order of any type
 * exactly. */
#ifndef COMMON_METRICS_ENGINE_KEYS_H
#define COMMON_METRICS_ENGINE_KEYS_H

#include <string.h>

#include "common/columns/column.h"
#include "common/columns/number.h"

static inline uint64_t double_to_bits(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline double double_from_bits(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The unsigned sort key that stands for 0.0 in a floating-point type. Any other number's key is
 * this plus or minus the bits of its magnitude. */
static inline uint64_t key_of_zero(uint32_t type)
{
    return (uint64_t)1 << (8 * type_size(type) - 1);
}

/* Decodes an order-preserving unsigned sort key, made from a number of that type, back to the
 * number. */
static inline double key_to_double(uint32_t type, uint64_t key)
{
    if (!type_is_float(type))
        return type == MUSTER_U64 ? (double)key : (double)key_to_integer(key);
    uint64_t zero = key_of_zero(type);
    uint64_t bits = key >= zero ? key - zero : zero | (zero - key);
    if (type == MUSTER_F64)
        return double_from_bits(bits);
    if (type != MUSTER_F32)
        return type == MUSTER_F16 ? f16_to_float((uint16_t)bits) : bf16_to_float((uint16_t)bits);
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The index of the first of `count` sort keys, made from numbers of that type, that stands for NaN.
 * It is `count` if none does. */
size_t keys_find_nan(uint32_t type, const uint64_t *keys, size_t count);

#endif
