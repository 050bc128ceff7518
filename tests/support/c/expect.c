#include "tests/support/c/expect.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct muster_error error;

void fail_test(const char *file, int line, const char *format, ...)
{
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    cr_assert_fail("%s:%d: %s", file, line, text);
    abort();
}

void expect_status(const char *file, int line, int status, int code, const char *words)
{
    if (status != code || (code && (error.code != code || !strstr(error.message, words))))
        fail_test(file, line, "got %d \"%s\", not %d \"%s\"", status, status ? error.message : "",
                  code, words);
}

void expect_equal(const char *file, int line, int64_t actual, int64_t expected)
{
    if (actual != expected)
        fail_test(file, line, "got %" PRId64 ", not %" PRId64, actual, expected);
}

void expect_exactly(const char *file, int line, double actual, double expected)
{
    if (actual != expected && !(isnan(actual) && isnan(expected)))
        fail_test(file, line, "got %.17g, not %.17g", actual, expected);
}

void expect_text(const char *file, int line, const char *actual, const char *expected, bool whole)
{
    if (whole ? strcmp(actual, expected) != 0 : !strstr(actual, expected))
        fail_test(file, line, "got `%s`, not `%s`", actual, expected);
}
