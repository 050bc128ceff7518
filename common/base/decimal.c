/* The shortest digits are found by Raffaello Giulietti's Schubfach method. */
#include "common/base/decimal.h"

#include <float.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef unsigned __int128 uint128;

enum {
    MIN_POWER = -292,
    MAX_POWER = 324,
    LIMBS = 16, /* hold 5^324, and leave 128 bits of 2^1023 / 5^292 */
    FRACTION_BITS = 52,
    EXPONENT_BIAS = 1023 + FRACTION_BITS,
    MAX_DIGITS = 20,
};

/* The leading 128 bits of each power of ten, rounded up. They are those of the power of five. */
static uint128 powers[MAX_POWER - MIN_POWER + 1];

/* The top 128 bits of a big integer, from its highest set bit on. They are rounded up unless the
 * integer `is_exact` and no set bit is cut off. */
static uint128 leading_bits(const uint64_t limbs[static LIMBS], bool is_exact)
{
    uint128 bits = 0;
    for (int position = 64 * LIMBS - 1; position >= 0; position--) {
        bool bit = limbs[position / 64] >> position % 64 & 1;
        if (bits >> 127)
            is_exact &= !bit;
        else
            bits = bits << 1 | bit;
    }
    while (!(bits >> 127))
        bits <<= 1;
    return bits + !is_exact;
}

/* Fills in the table of the leading 128 bits of each power of ten, by multiplying and dividing big
 * integers by 5. */
static void compute_powers(void)
{
    uint64_t product[LIMBS] = {1};
    for (int power = 0; power <= MAX_POWER; power++) {
        powers[power - MIN_POWER] = leading_bits(product, true);
        uint128 carry = 0;
        for (int i = 0; i < LIMBS; i++, carry >>= 64) {
            carry += (uint128)product[i] * 5;
            product[i] = (uint64_t)carry;
        }
    }
    uint64_t quotient[LIMBS] = {[LIMBS - 1] = (uint64_t)1 << 63};
    for (int power = -1; power >= MIN_POWER; power--) {
        uint128 rest = 0;
        for (int i = LIMBS - 1; i >= 0; i--, rest %= 5) {
            rest = rest << 64 | quotient[i];
            quotient[i] = (uint64_t)(rest / 5);
        }
        powers[power - MIN_POWER] = leading_bits(quotient, false);
    }
}

void decimal_prepare(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, compute_powers);
}

/* Returns the top 64 bits of the 192-bit product power * value, with the lowest bit set if a
 * fraction was cut off, so that an exact tie can be told from a near one. */
static uint64_t multiply_round_to_odd(uint128 power, uint64_t value)
{
    uint128 product = (power >> 64) * value + ((uint128)(uint64_t)power * value >> 64);
    return (uint64_t)(product >> 64) | ((uint64_t)product > 1);
}

/* digits * 10^exponent */
struct decimal {
    uint64_t digits;
    int exponent;
};

/* The decimal with the fewest digits that reads back as the positive, finite double with these
 * bits. Its digits may end in zeros. */
static struct decimal shortest_decimal(uint64_t bits)
{
    const uint64_t implied = (uint64_t)1 << FRACTION_BITS;
    int biased = (int)(bits >> FRACTION_BITS);
    uint64_t significand = biased ? bits % implied + implied : bits;
    int twos = MAX(biased, 1) - EXPONENT_BIAS;
    bool asymmetric = significand == implied && biased > 1; /* the double below is half as far */

    /* The constants are log10(2), log10(4/3) and log2(10), in fixed point. */
    int tens = (twos * 1262611 - (asymmetric ? 524031 : 0)) >> 22;
    int shift = twos + ((-tens * 1741647) >> 19) + 1;
    uint128 power = powers[-tens - MIN_POWER];

    /* In quarters of 10^tens: the value, and the bounds of all that would read back as it. */
    uint64_t value = multiply_round_to_odd(power, 4 * significand << shift);
    uint64_t low =
        multiply_round_to_odd(power, (4 * significand - 2 + asymmetric) << shift) + significand % 2;
    uint64_t high = multiply_round_to_odd(power, (4 * significand + 2) << shift) - significand % 2;

    uint64_t coarse = value / 40;
    if (coarse > 0 && (low <= 40 * coarse) != (40 * coarse + 40 <= high))
        return (struct decimal){coarse + (low > 40 * coarse), tens + 1};
    uint64_t fine = value / 4;
    if ((low <= 4 * fine) != (4 * fine + 4 <= high))
        return (struct decimal){fine + (low > 4 * fine), tens};
    return (struct decimal){fine + (value % 4 + fine % 2 > 2), tens};
}

/* Writes the value's decimal digits so that they finish at `end`, and returns where they begin. It
 * may also overwrite the byte before them. */
static char *write_digits_backwards(char *end, uint64_t value)
{
    static const char pairs[] = "00010203040506070809101112131415161718192021222324"
                                "25262728293031323334353637383940414243444546474849"
                                "50515253545556575859606162636465666768697071727374"
                                "75767778798081828384858687888990919293949596979899";
    for (; value >= 100; value /= 100)
        memcpy(end -= 2, pairs + 2 * (value % 100), 2);
    memcpy(end - 2, pairs + 2 * value, 2);
    return end - 1 - (value >= 10);
}

/* Copies `count` characters from `digits` to `out`, and returns `out` + `count`. Both must have
 * room for MAX_DIGITS bytes: it always copies that many, since a copy of fixed size needs no
 * call. */
static char *copy_digits(char *out, const char *digits, ptrdiff_t count)
{
    memcpy(out, digits, MAX_DIGITS);
    return out + count;
}

char *decimal_unsigned(char *out, uint64_t value)
{
    char space[2 * MAX_DIGITS] = {0};
    const char *digits = write_digits_backwards(space + MAX_DIGITS, value);
    return copy_digits(out, digits, space + MAX_DIGITS - digits);
}

char *decimal_signed(char *out, int64_t value)
{
    *out = '-';
    return decimal_unsigned(out + (value < 0), value < 0 ? -(uint64_t)value : (uint64_t)value);
}

/* Writes the digits and exponent as in "1.5e+16", and returns the end of the text. */
static char *write_scientific(char *out, const char *digits, ptrdiff_t count, ptrdiff_t exponent)
{
    *out++ = *digits;
    *out = '.';
    out = copy_digits(out + (count > 1), digits + 1, count - 1);
    *out++ = 'e';
    *out++ = exponent < 0 ? '-' : '+';
    uint64_t magnitude = (uint64_t)(exponent < 0 ? -exponent : exponent);
    *out = '0';
    return decimal_unsigned(out + (magnitude < 10), magnitude);
}

char *decimal_double(char *out, double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    *out = '-';
    out += bits >> 63;
    struct decimal decimal =
        value == 0 ? (struct decimal){0, 0} : shortest_decimal(bits & INT64_MAX);

    char space[2 * MAX_DIGITS];
    memset(space, '0', sizeof space);
    const char *digits = write_digits_backwards(space + MAX_DIGITS, decimal.digits);
    ptrdiff_t count = space + MAX_DIGITS - digits;
    ptrdiff_t whole = count + decimal.exponent; /* digits before the point */
    while (count > 1 && digits[count - 1] == '0')
        count--;

    if (whole < -3 || whole > 16)
        return write_scientific(out, digits, count, whole - 1);
    if (whole <= 0) {
        memset(out, '0', 5);
        out[1] = '.';
        return copy_digits(out + 2 - whole, digits, count);
    }
    out = copy_digits(out, digits, whole);
    *out++ = '.';
    *out = '0';
    return count > whole ? copy_digits(out, digits + whole, count - whole) : out + 1;
}

void decimal_general(char out[static DECIMAL_BUFFER_BYTES], double value, int min_digits,
                     bool single)
{
    for (int digits = min_digits; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(out, DECIMAL_BUFFER_BYTES, "%.*g", digits, value);
        if ((single ? strtof(out, NULL) : strtod(out, NULL)) == value)
            break;
    }
}
