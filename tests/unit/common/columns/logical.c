#include "common/columns/logical.h"

#include <stdio.h>
#include <time.h>

#include "tests/support/c/expect.h"

static const char *format_ticks(const char *logical, int64_t ticks)
{
    static char text[LOGICAL_TEXT_BYTES];
    struct column column = {.data = (const uint8_t *)&ticks, .type = MUSTER_I64};
    size_t size = logical_format(logical, &column, 0, text);
    EQUAL(size, strlen(text));
    return text;
}

Test(logical, timestamps_are_written_as_libc_does)
{
    for (time_t seconds = -30000000000; seconds < 30000000000; seconds += 999983) {
        struct tm parts;
        char expected[64];
        TRUE(strftime(expected, sizeof expected, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts)));
        SAME_TEXT(format_ticks("tss:", seconds), expected);
    }
}

Test(logical, the_most_distant_times_are_written)
{
    SAME_TEXT(format_ticks("tss:UTC", INT64_MAX), "292277026596-12-04T15:30:07Z");
    SAME_TEXT(format_ticks("tsn:", INT64_MIN), "1677-09-21T00:12:43.145224192");
    SAME_TEXT(format_ticks("tDn", INT64_MIN), "-PT9223372036.854775808S");
}

static int adopt_decimal(const char *logical, const char *text)
{
    struct muster_column given = {"x", MUSTER_TEXT, text, .logical_type = logical,
                                  .offsets = (const int64_t[]){0, (int64_t)strlen(text)}};
    return column_adopt(&given, 1, &(struct column){0}, &error);
}

Test(logical, a_decimal_has_one_text_which_must_fit_its_type)
{
    const char *const good[] = {"0", "-0.05", "99.99", "10"};
    for (size_t i = 0; i < COUNT_OF(good); i++)
        OK(adopt_decimal("d:4,2", good[i]));
    const char *const bad[] = {"",     "-",   "-0",    "01",  ".5", "1.",
                               "1.50", "100", "0.001", "1e1", "+1"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        FAILS(adopt_decimal("d:4,2", bad[i]), MUSTER_E_INVALID, "does not fit");
    const char *const types[] = {"", "d", "d:0,0", "d:2,3", "d:39,0", "d:4,-1", "d:4,2,7", "tdD"};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        FAILS(adopt_decimal(types[i], "0"), MUSTER_E_INVALID, "logical type");
}
