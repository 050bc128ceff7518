/* The order of locks, and the actions that wait for their release. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "server/base/lock.h"
#include "tests/support/c/expect.h"

/* Whether a process that takes locks of these two kinds, in this order, aborts. */
static bool taking_both_aborts(enum lock_kind first_kind, enum lock_kind second_kind)
{
    pid_t pid = fork();
    TRUE(pid >= 0);
    if (pid == 0) {
        struct lock first, second;
        lock_init(&first, first_kind);
        lock_init(&second, second_kind);
        lock_acquire(&first);
        lock_acquire(&second);
        _exit(0);
    }
    int status;
    EQUAL(waitpid(pid, &status, 0), pid);
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT;
}

Test(locks, in_the_wrong_order_abort)
{
    TRUE(!taking_both_aborts(LOCK_JOB, LOCK_ROWS));
    TRUE(taking_both_aborts(LOCK_ROWS, LOCK_JOB));
}

Test(locks, two_of_one_kind_abort)
{
    TRUE(taking_both_aborts(LOCK_JOB, LOCK_JOB));
}

static char letters_seen[8];

static void append_letter(void *letter)
{
    TRUE(!thread_holds_any_lock());
    letters_seen[strlen(letters_seen)] = *(const char *)letter;
}

Test(locks, actions_run_in_order_once_the_last_is_released)
{
    struct lock job, rows;
    lock_init(&job, LOCK_JOB);
    lock_init(&rows, LOCK_ROWS);
    after_unlock(append_letter, "a");
    lock_acquire(&job);
    after_unlock(append_letter, "b");
    lock_acquire(&rows);
    after_unlock(append_letter, "c");
    lock_release(&rows);
    SAME_TEXT(letters_seen, "a");
    lock_release(&job);
    SAME_TEXT(letters_seen, "abc");
}
