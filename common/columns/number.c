#include "common/columns/number.h"

#include <string.h>

#include "common/base/vectors.h"
#include "common/columns/column.h"

#define SIGN_BIT ((uint64_t)1 << 63)

static float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

float f16_to_float(uint16_t bits)
{
    uint32_t sign = (uint32_t)(bits & 0x8000) << 16;
    uint32_t exponent = bits >> 10 & 0x1F;
    uint32_t fraction = bits & 0x3FF;
    if (exponent == 0)
        return float_from_bits(sign | float_bits((float)fraction * 0x1p-24F));
    uint32_t rebiased = exponent == 0x1F ? 0xFF : exponent + 127 - 15;
    return float_from_bits(sign | rebiased << 23 | fraction << 13);
}

float bf16_to_float(uint16_t bits)
{
    return float_from_bits((uint32_t)bits << 16);
}

/* The bits of the half-precision float that equals `value`, which must be exact in that type. */
static uint16_t integer_to_f16(int64_t value)
{
    uint32_t bits = float_bits((float)value);
    uint32_t magnitude = value ? ((bits & 0x7FFFFFFF) >> 13) - ((127 - 15) << 10) : 0;
    return (uint16_t)((bits >> 16 & 0x8000) | magnitude);
}

uint64_t float_exact_limit(uint32_t type)
{
    int precision = type == MUSTER_BF16  ? 8
                    : type == MUSTER_F16 ? 11
                    : type == MUSTER_F32 ? 24
                                         : 53;
    return (uint64_t)1 << precision;
}

void numbers_widen(const int64_t *integers, size_t count, uint32_t type, void *out)
{
    for (size_t i = 0; i < count; i++) {
        if (type == MUSTER_F64)
            ((double *)out)[i] = (double)integers[i];
        else if (type == MUSTER_F32)
            ((float *)out)[i] = (float)integers[i];
        else if (type == MUSTER_BF16)
            ((uint16_t *)out)[i] = (uint16_t)(float_bits((float)integers[i]) >> 16);
        else
            ((uint16_t *)out)[i] = integer_to_f16(integers[i]);
    }
}

/* One case of a switch on the type: a loop of its own, so that the compiler can vectorise it. */
#define CONVERT(type, element, expression)                                                         \
    case type:                                                                                     \
        for (size_t i = 0; i < count; i++) {                                                       \
            element x = ((const element *)data)[i];                                                \
            out[i] = (expression);                                                                 \
        }                                                                                          \
        break

VECTORISED void numbers_to_doubles(uint32_t type, const void *data, size_t count, double *out)
{
    switch (type) {
        CONVERT(MUSTER_BOOL, uint8_t, x != 0);
        CONVERT(MUSTER_I8, int8_t, x);
        CONVERT(MUSTER_I16, int16_t, x);
        CONVERT(MUSTER_I32, int32_t, x);
        CONVERT(MUSTER_I64, int64_t, (double)x);
        CONVERT(MUSTER_U8, uint8_t, x);
        CONVERT(MUSTER_U16, uint16_t, x);
        CONVERT(MUSTER_U32, uint32_t, x);
        CONVERT(MUSTER_U64, uint64_t, (double)x);
        CONVERT(MUSTER_F16, uint16_t, f16_to_float(x));
        CONVERT(MUSTER_BF16, uint16_t, bf16_to_float(x));
        CONVERT(MUSTER_F32, float, x);
        CONVERT(MUSTER_F64, double, x);
    default:
        break;
    }
}

/* Maps a signed integer to an unsigned key that sorts in the same order. */
static uint64_t integer_key(int64_t value)
{
    return (uint64_t)value ^ SIGN_BIT;
}

/* Maps a float's bits to an unsigned key that sorts in the same order, with -0 equal to 0. `sign`
 * is the type's sign bit. */
static uint64_t float_key(uint64_t bits, uint64_t sign)
{
    uint64_t negative = 0 - bits / sign; /* a mask, since signs cannot be predicted */
    return sign + (((bits & (sign - 1)) ^ negative) - negative);
}

VECTORISED void numbers_to_keys(uint32_t type, const void *data, size_t count, uint64_t *out)
{
    typedef uint32_t __attribute__((may_alias)) bits32;
    typedef uint64_t __attribute__((may_alias)) bits64;
    switch (type) {
        CONVERT(MUSTER_BOOL, uint8_t, integer_key(x != 0));
        CONVERT(MUSTER_I8, int8_t, integer_key(x));
        CONVERT(MUSTER_I16, int16_t, integer_key(x));
        CONVERT(MUSTER_I32, int32_t, integer_key(x));
        CONVERT(MUSTER_I64, int64_t, integer_key(x));
        CONVERT(MUSTER_U8, uint8_t, integer_key(x));
        CONVERT(MUSTER_U16, uint16_t, integer_key(x));
        CONVERT(MUSTER_U32, uint32_t, integer_key(x));
        CONVERT(MUSTER_U64, uint64_t, x);
    case MUSTER_F16:
        CONVERT(MUSTER_BF16, uint16_t, float_key(x, 0x8000));
        CONVERT(MUSTER_F32, bits32, float_key(x, 0x80000000));
        CONVERT(MUSTER_F64, bits64, float_key(x, SIGN_BIT));
    default:
        break;
    }
}
