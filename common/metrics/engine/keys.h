/* Scores are compared as the keys of numbers_to_keys, which keep the order of any type exactly. */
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

/* The key of a floating-point zero, from which the others differ by their magnitude's bits. */
static inline uint64_t key_of_zero(uint32_t type)
{
    return (uint64_t)1 << (8 * type_size(type) - 1);
}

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

/* The place of the first NaN, or `count`. */
size_t keys_find_nan(uint32_t type, const uint64_t *keys, size_t count);

#endif
