/* Runs each test in a process of its own: PROGRAM [--jobs N] [--filter PATTERN] */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "tests/support/c/plain/criterion/criterion.h"

enum { MAX_TESTS = 1024 };

static struct test {
    const char *name;
    void (*run)(void);
    pid_t pid;
} tests[MAX_TESTS];

static size_t test_count;
static int passed, failed, skipped;

void plain_register(const char *name, void (*run)(void))
{
    if (test_count == MAX_TESTS)
        abort();
    tests[test_count++] = (struct test){name, run};
}

/* Forks a process that runs the test. */
static void start_test(struct test *test)
{
    test->pid = fork();
    if (test->pid < 0)
        abort();
    if (test->pid > 0)
        return;
    test->run();
    exit(EXIT_SUCCESS);
}

/* Waits for any test's process, and counts its outcome. */
static void count_next_exit(void)
{
    int how;
    pid_t pid = wait(&how);
    const struct test *test = tests;
    while (test->pid != pid)
        test++;
    if (how == 0) {
        passed++;
    } else if (WIFEXITED(how) && WEXITSTATUS(how) == PLAIN_SKIPPED) {
        skipped++;
    } else {
        failed++;
        fprintf(stderr, "FAILED: %s\n", test->name);
    }
}

int main(int argc, char **argv)
{
    long jobs = 1;
    const char *filter = "*";
    for (int i = 1; i + 1 < argc; i += 2) {
        if (strcmp(argv[i], "--jobs") == 0)
            jobs = strtol(argv[i + 1], NULL, 10);
        else if (strcmp(argv[i], "--filter") == 0)
            filter = argv[i + 1];
    }
    long running = 0;
    for (struct test *test = tests; test < tests + test_count; test++) {
        if (fnmatch(filter, test->name, FNM_EXTMATCH) != 0)
            continue;
        start_test(test);
        for (running++; running > 0 && running >= jobs; running--)
            count_next_exit();
    }
    for (; running > 0; running--)
        count_next_exit();
    printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
    return failed || passed + skipped == 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
