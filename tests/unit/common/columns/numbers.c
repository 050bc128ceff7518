#include <math.h>

#include "common/columns/number.h"
#include "tests/support/c/expect.h"

Test(numbers, every_f16_converts_by_its_definition)
{
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        int exponent = (int)(bits >> 10 & 31);
        int fraction = (int)(bits & 1023);
        double magnitude = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
        if (exponent == 31)
            magnitude = fraction ? NAN : INFINITY;
        EXACTLY(f16_to_float((uint16_t)bits), bits >> 15 ? -magnitude : magnitude);
    }
}

Test(numbers, keys_have_the_order_and_ties_of_the_values)
{
    for (uint32_t type = MUSTER_BOOL; type <= MUSTER_F64; type++) {
        for (uint64_t trial = 0; trial < 20000; trial++) {
            uint64_t bits[] = {scramble(trial), scramble(~trial)};
            double values[2];
            uint64_t keys[2];
            numbers_to_doubles(type, bits, 2, values);
            numbers_to_keys(type, bits, 2, keys);
            if (!isnan(values[0]) && !isnan(values[1]))
                TRUE((values[0] < values[1]) == (keys[0] < keys[1]) &&
                     (values[0] == values[1]) == (keys[0] == keys[1]));
        }
    }
}

Test(numbers, integers_widen_exactly_up_to_the_limit)
{
    for (uint32_t type = MUSTER_F16; type <= MUSTER_F64; type++) {
        int64_t limit = (int64_t)float_exact_limit(type);
        const int64_t integers[] = {0, 1, -1, 3, limit - 1, limit, -limit};
        double widened[COUNT_OF(integers)];
        double values[COUNT_OF(integers)];
        numbers_widen(integers, COUNT_OF(integers), type, widened);
        numbers_to_doubles(type, widened, COUNT_OF(integers), values);
        for (size_t i = 0; i < COUNT_OF(integers); i++)
            EQUAL(values[i], integers[i]);
    }
}
