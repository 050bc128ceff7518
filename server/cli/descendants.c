#include "server/cli/descendants.h"

#include <dirent.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/random.h"

enum { CHECK_MS = 50 };

int descendants_init(struct descendants *descendants, const pid_t *ranks, size_t rank_count,
                     struct muster_error *error)
{
    *descendants =
        (struct descendants){.adopter = getpid(), .ranks = ranks, .rank_count = rank_count};
    siginfo_t unused;
    descendants->has_earlier_children = waitid(P_ALL, 0, &unused, WEXITED | WNOHANG | WNOWAIT) == 0;
    TRY(random_bytes(&descendants->mark, sizeof descendants->mark, error));
    descendants->mark = descendants->mark >> 2 | UINT64_C(1) << 62; /* no limit that anyone sets */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    return 0;
}

void descendants_mark_self(const struct descendants *descendants)
{
    setrlimit(RLIMIT_LOCKS, &(struct rlimit){descendants->mark, RLIM_INFINITY});
}

void descendants_unmark_self(void)
{
    setrlimit(RLIMIT_LOCKS, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
}

/* Whether the process has inherited the mark. */
static bool is_marked(const struct descendants *descendants, pid_t pid)
{
    struct rlimit limit;
    return prlimit(pid, RLIMIT_LOCKS, NULL, &limit) == 0 && limit.rlim_cur == descendants->mark;
}

/* Whether a process belongs in the list of descendants_list. */
static bool is_descendant(const struct descendants *descendants, const struct descendant *process)
{
    if (process->stat.parent != descendants->adopter)
        return !process->stat.has_exited && is_marked(descendants, process->pid);
    for (size_t i = 0; i < descendants->rank_count; i++)
        if (descendants->ranks[i] == process->pid)
            return true;
    return !descendants->has_earlier_children || is_marked(descendants, process->pid);
}

size_t descendants_list(struct descendants *descendants, const struct descendant **out)
{
    descendants->found.size = 0;
    DIR *processes = opendir("/proc");
    for (struct dirent *entry; processes && (entry = readdir(processes));) {
        struct descendant each = {.pid = (pid_t)strtol(entry->d_name, NULL, 10)};
        if (each.pid > 0 && each.pid != descendants->excepted &&
            process_stat_read(each.pid, &each.stat) && is_descendant(descendants, &each))
            buffer_append(&descendants->found, &each, sizeof each);
    }
    if (processes)
        closedir(processes);
    *out = (const struct descendant *)descendants->found.data;
    return descendants->found.size / sizeof **out;
}

size_t descendants_signal(struct descendants *descendants, int number)
{
    const struct descendant *all;
    size_t signalled = 0;
    for (size_t i = descendants_list(descendants, &all); i-- > 0;)
        signalled += kill(all[i].pid, number) == 0;
    return signalled;
}

void descendants_end(struct descendants *descendants)
{
    int64_t kill_at = clock_ms() + GRACE_MS;
    int number = SIGTERM;
    while (descendants_signal(descendants, number) && clock_ms() < kill_at + GRACE_MS) {
        poll(NULL, 0, CHECK_MS);
        number = clock_ms() < kill_at ? 0 : SIGKILL;
    }
}
