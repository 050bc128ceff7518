#include "server/cli/group_signals.h"

#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* A scheduler signals a job's processes one by one, so either of two may get its signal first. */
enum { WAIT_MS = 250, SAME_SIGNAL_MS = 1000 };

#define SHARED_BYTES (NSIG * sizeof(int64_t))

/* Closes all but the standard descriptors, so as not to keep the aggregator's port and journal from
 * a successor. */
static void close_inherited_files(void)
{
    DIR *files = opendir("/proc/self/fd");
    for (struct dirent *entry; files && (entry = readdir(files));) {
        int file = (int)strtol(entry->d_name, NULL, 10);
        if (file > STDERR_FILENO && file != dirfd(files))
            close(file);
    }
    if (files)
        closedir(files);
}

/* The body of the watcher process: notes the time of each signal until its parent dies, and
 * then ends the ranks' descendants. It first drops its name and command line, so that a signal to
 * every process called muster is not taken for the group's. */
static void note_signals(_Atomic int64_t *received_at, char *last_argument,
                         struct descendants *descendants)
{
    sigset_t blocked;
    sigfillset(&blocked); /* so as to outlive a signal that kills the group, such as SIGQUIT */
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    descendants_unmark_self(); /* an outer run's signals would look like the group's, or kill it */
    prctl(PR_SET_NAME, "signal-watch");
    memset(program_invocation_name, 0,
           (size_t)(strchr(last_argument, '\0') - program_invocation_name));
    close_inherited_files();
    prctl(PR_SET_PDEATHSIG, SIGCHLD); /* which ends sigwait */
    for (int number; getppid() == descendants->adopter && sigwait(&blocked, &number) == 0;)
        received_at[number] = clock_ms();
    descendants->adopter = -1; /* its pid may be another process's by now */
    descendants_end(descendants);
    _exit(0);
}

int group_signals_start(struct group_signals *signals, char *last_argument,
                        struct descendants *descendants, struct muster_error *error)
{
    void *shared =
        mmap(NULL, SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return FAIL_MEMORY(error);
    signals->received_at = shared;
    pid_t child = fork();
    if (child == 0)
        note_signals(shared, last_argument, descendants);
    if (child < 0)
        return FAIL_START(error, "cannot start a process to watch for signals");
    signals->child = child;
    return 0;
}

bool group_signals_include(struct group_signals *signals, int number)
{
    for (int64_t now = clock_ms(); signals->child && clock_ms() < now + WAIT_MS; poll(NULL, 0, 1)) {
        int64_t received_at = atomic_exchange(&signals->received_at[number], 0);
        if (received_at && received_at > now - SAME_SIGNAL_MS)
            return true;
    }
    return false;
}

void group_signals_stop(struct group_signals *signals)
{
    if (signals->child) {
        kill(signals->child, SIGKILL);
        waitpid(signals->child, NULL, 0);
    }
    if (signals->received_at)
        munmap((void *)signals->received_at, SHARED_BYTES);
}
