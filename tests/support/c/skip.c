#include <criterion/criterion.h>
#include <stdlib.h>

/* Defined before expect.h forbids Criterion's macro. */
static void report_skip(const char *reason)
{
    cr_skip_test("%s", reason);
}

#include "tests/support/c/expect.h"

void skip_test(const char *file, int line, const char *reason)
{
    static const char excuse[] = "no hardware: ";
    const char *ci = getenv("CI");
    if (ci && *ci && strncmp(reason, excuse, strlen(excuse)) != 0)
        fail_test(file, line, "CI may skip only for absent hardware, not because: %s", reason);
    report_skip(reason);
    abort();
}
