#include "server/base/check.h"

#include <stdio.h>
#include <stdlib.h>

void check_fail(const char *condition, const char *file, int line)
{
    fprintf(stderr, "muster: internal error at %s:%d: expected %s\n", file, line, condition);
    abort();
}
