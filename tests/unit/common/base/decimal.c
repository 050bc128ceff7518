#include "common/base/decimal.h"

#include "tests/support/c/expect.h"

/* The API and slice labels use the first layout, and exported files the second. */
Test(decimal, general_and_shortest_layouts_each_keep_their_digits)
{
    static const struct {
        double value;
        const char *general, *shortest;
    } cases[] = {
        {0.1, "0.1", "0.1"},
        {1e15, "1e+15", "1000000000000000.0"},
        {0x1p-1074, "4.94065645841247e-324", "5e-324"},
        {0x1p-44, "5.6843418860808015e-14", "5.684341886080802e-14"},
    };
    decimal_prepare();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char text[DECIMAL_BUFFER_BYTES];
        decimal_general(text, cases[i].value, 15, false);
        SAME_TEXT(text, cases[i].general);
        *decimal_double(text, cases[i].value) = '\0';
        SAME_TEXT(text, cases[i].shortest);
    }
}
