/* Assertions on calls that report to the global `error`. */
#ifndef TESTS_SUPPORT_C_EXPECT_H
#define TESTS_SUPPORT_C_EXPECT_H

#include <criterion/criterion.h>
#include <string.h>

#include "common/base/error.h"
#include "tests/support/c/scramble.h"

extern struct muster_error error;

/* Functions behind thin macros, since Criterion's own expand to a great deal of code. */
#define HERE __FILE__, __LINE__
#define OK(call) expect_status(HERE, call, 0, "")
#define FAILS(call, code, words) expect_status(HERE, call, code, words)
#define EQUAL(actual, expected) expect_equal(HERE, (int64_t)(actual), (int64_t)(expected))
#define EXACTLY(actual, expected) expect_exactly(HERE, actual, expected)
#define SAME_TEXT(actual, expected) expect_text(HERE, actual, expected, true)
#define CONTAINS(actual, words) expect_text(HERE, actual, words, false)
#define TRUE(condition) ((condition) ? (void)0 : fail_test(HERE, "%s", #condition))

/* Ends a test that cannot run here. Under CI the test fails instead, unless the reason begins with
 * "no hardware: ". Criterion's own macros, which know no such rule, are forbidden. */
#define SKIP(reason) skip_test(HERE, reason)
#undef cr_skip
#undef cr_skip_test
#pragma GCC poison cr_skip cr_skip_test

/* What the macros above call. Each fails the test, at `file` and `line`, if its check does. */
void expect_status(const char *file, int line, int status, int code, const char *words);
void expect_equal(const char *file, int line, int64_t actual, int64_t expected);
void expect_exactly(const char *file, int line, double actual, double expected);
void expect_text(const char *file, int line, const char *actual, const char *expected, bool whole);
_Noreturn void fail_test(const char *file, int line, const char *format, ...) PRINTF_LIKE(3);
_Noreturn void skip_test(const char *file, int line, const char *reason);

#endif
