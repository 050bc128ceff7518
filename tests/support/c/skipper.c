/* A test that skips for the reason in REASON. test_skips.py runs it. */
#include <stdlib.h>

#include "tests/support/c/expect.h"

Test(skipper, skips)
{
    SKIP(getenv("REASON"));
}
