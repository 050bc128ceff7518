/* As much of Criterion as the tests use, for machines that lack it. It also serves under
 * ThreadSanitizer, whose shadow memory lies where Criterion maps its own. */
#ifndef TESTS_SUPPORT_C_PLAIN_CRITERION_H
#define TESTS_SUPPORT_C_PLAIN_CRITERION_H

#include <stdio.h>
#include <unistd.h>

enum { PLAIN_SKIPPED = 77 };

void plain_register(const char *name, void (*run)(void));

#define Test(suite, name)                                                                          \
    static void suite##_##name##_run(void);                                                        \
    __attribute__((constructor)) static void suite##_##name##_register(void)                       \
    {                                                                                              \
        plain_register(#suite "/" #name, suite##_##name##_run);                                    \
    }                                                                                              \
    static void suite##_##name##_run(void)

#define cr_log_info(...) (fprintf(stderr, __VA_ARGS__), fputc('\n', stderr))
#define cr_assert_fail(...) (cr_log_info(__VA_ARGS__), _exit(1))
#define cr_skip_test(...) (cr_log_info(__VA_ARGS__), _exit(PLAIN_SKIPPED))

#endif
