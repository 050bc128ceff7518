#include "server/cli/children.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/process_stat.h"
#include "server/base/log.h"
#include "server/runtime/loop.h"

/* What the last rank leaves, such as a `tee` of its output, has LEFTOVER_MS to end by itself. */
enum { CHECK_MS = 200, LEFTOVER_MS = 1000 };

/* The place of `pid` among `count` pids, or NULL. */
static pid_t *find_pid(pid_t *pids, size_t count, pid_t pid)
{
    for (size_t i = 0; i < count; i++)
        if (pids[i] == pid)
            return &pids[i];
    return NULL;
}

/* How many processes besides the ranks get the signals that are passed on. */
static size_t wrapped_count(const struct children *children)
{
    return children->wrapped.size / sizeof(pid_t);
}

/* Whether signals are passed on to that process. */
static bool gets_signals(const struct children *children, pid_t pid)
{
    return find_pid(children->ranks, children->count, pid) ||
           find_pid((pid_t *)children->wrapped.data, wrapped_count(children), pid);
}

/* As descendants_list, and takes the processes that have gone out of `wrapped`. */
static size_t list_descendants(struct children *children, const struct descendant **all)
{
    size_t count = descendants_list(&children->descendants, all);
    pid_t *wrapped = (pid_t *)children->wrapped.data;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        pid_t *place = find_pid(wrapped, wrapped_count(children), (*all)[i].pid);
        if (place) {
            *place = wrapped[kept];
            wrapped[kept++] = (*all)[i].pid;
        }
    }
    children->wrapped.size = kept * sizeof(pid_t);
    return count;
}

/* Whether a process has set that signal to be ignored. */
static bool ignores(const struct descendant *process, int number)
{
    return process->stat.ignored_signals >> (number - 1) & 1;
}

/* Sends a descendant the signal that was last passed on, if any, unless it has already got it as a
 * member of the process group. */
static void send_last_signal(const struct children *children, pid_t pid)
{
    if (children->last_signal && !(children->group_has_last_signal && getpgid(pid) == getpgrp()))
        kill(pid, children->last_signal);
}

/* Adds to `wrapped` the ranks' descendants that have become children of this process, and sends
 * them the signal that it last passed on, since their parents did not live to do so. */
static void adopt_orphans(struct children *children, const struct descendant *all, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (all[i].stat.parent != getpid() || gets_signals(children, all[i].pid))
            continue;
        buffer_append(&children->wrapped, &all[i].pid, sizeof all[i].pid);
        send_last_signal(children, all[i].pid);
    }
}

/* Whether that process is a shell, by the name of its program: sh, bash, dash, zsh and the like. */
static bool is_shell(pid_t pid)
{
    char program[PATH_MAX];
    size_t size = strlen(process_read_link(pid, "exe", program));
    return size > 2 && memcmp(program + size - 2, "sh", 2) == 0;
}

/* Whether a process is a command that a shell script is waiting for. A script starts its background
 * commands with SIGQUIT ignored or, with job control, in a process group of their own. */
static bool is_foreground_command(const struct descendant *process)
{
    pid_t parent = process->stat.parent;
    return is_shell(parent) && !ignores(process, SIGQUIT) &&
           getpgid(process->pid) == getpgid(parent);
}

/* Adds to `wrapped` the commands that scripts among the ranks, or among `wrapped`, are waiting for.
 * A script cannot pass a signal on to those, and runs no trap until they have ended. */
static void add_foreground_commands(struct children *children, const struct descendant *all,
                                    size_t count)
{
    for (size_t before = SIZE_MAX; before != children->wrapped.size;) {
        before = children->wrapped.size;
        for (size_t i = 0; i < count; i++)
            if (gets_signals(children, all[i].stat.parent) && !gets_signals(children, all[i].pid) &&
                is_foreground_command(&all[i]))
                buffer_append(&children->wrapped, &all[i].pid, sizeof all[i].pid);
    }
}

/* Whether a process that has got the last signal is handling it: it lives, and does not ignore it.
 */
static bool is_signal_being_handled(const struct children *children, const struct descendant *all,
                                    size_t count)
{
    int number = children->terminated_at || children->running ? SIGTERM : children->last_signal;
    for (size_t i = 0; number && i < count; i++)
        if (!ignores(&all[i], number) &&
            (children->terminated_at || gets_signals(children, all[i].pid)))
            return true;
    return false;
}

/* Takes the next step towards the end of every descendant, if it is due, and sets the timer to look
 * again. Interrupts the host once there are none. */
static void check_descendants(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct children *children = context;
    const struct descendant *all;
    size_t count = list_descendants(children, &all);
    if (count == 0 && children->running == 0) {
        host_interrupt(children->host);
        return;
    }
    timer_start(children->timer, CHECK_MS);
    if (children->adopts_orphans && !children->terminated_at)
        adopt_orphans(children, all, count);

    /* Ranks hear of another's loss within a lease, and then need time to say so, and to save. */
    int64_t patience_ms = children->host->lease_ms + GRACE_MS;
    int64_t now = clock_ms();
    bool ranks_go_on = children->running && !children->has_got_sigterm && !children->terminated_at;
    if (ranks_go_on || !children->unhandled_since || is_signal_being_handled(children, all, count))
        children->unhandled_since = now;
    int64_t unhandled_ms = now - children->unhandled_since;

    if (children->terminated_at) {
        int64_t waited_ms = now - children->terminated_at;
        if (unhandled_ms < GRACE_MS && waited_ms < patience_ms)
            return;
        if (!descendants_signal(&children->descendants, SIGKILL) ||
            waited_ms >= patience_ms + GRACE_MS) {
            log_event(LOG_WARNING, "leaving processes that cannot be killed, such as %d",
                      count ? all[0].pid : 0);
            host_interrupt(children->host);
        }
    } else if (unhandled_ms >= (children->running ? GRACE_MS : LEFTOVER_MS) ||
               (children->over_at && now - children->over_at >= patience_ms)) {
        if (children->running)
            log_event(LOG_WARNING, "stopping the ranks that remain");
        children->terminated_at = children->unhandled_since = now;
        descendants_signal(&children->descendants, SIGTERM);
    }
}

/* Records a rank's exit, where `how` is from waitpid. The first failure becomes the run's exit
 * status. */
static void on_rank_exit(struct children *children, size_t rank, int how)
{
    children->ranks[rank] = 0;
    children->running--;
    int status = WIFSIGNALED(how) ? EXIT_SIGNALLED + WTERMSIG(how) : WEXITSTATUS(how);
    children->adopts_orphans |= WIFSIGNALED(how) || (status != 0 && children->last_signal);
    if (!children->over_at && (status != 0 || children->running == 0))
        children->over_at = clock_ms();
    if (status == 0 || children->exit_status != 0)
        return;
    children->exit_status = status;
    if (children->are_numbered)
        log_event(LOG_WARNING, "rank %zu ended with status %d", rank, status);
}

/* Reaps the children that have exited. */
static void reap_children(struct children *children)
{
    int how;
    for (pid_t pid; (pid = waitpid(-1, &how, WNOHANG)) > 0;) {
        const pid_t *rank = find_pid(children->ranks, children->count, pid);
        if (rank)
            on_rank_exit(children, (size_t)(rank - children->ranks), how);
        else if (pid == children->group_signals.child)
            children->group_signals.child = children->descendants.excepted = 0;
    }
}

/* Sends a signal to the ranks and to `wrapped`, unless they have got it too, and notes it
 * for those that are adopted later. */
static void pass_signal_on(struct children *children, int number)
{
    children->has_got_sigterm |= number == SIGTERM;
    children->last_signal = number;
    children->group_has_last_signal = group_signals_include(&children->group_signals, number);
    const struct descendant *all;
    size_t count = list_descendants(children, &all);
    if (number == SIGTERM || number == SIGINT || number == SIGHUP)
        add_foreground_commands(children, all, count);
    for (size_t rank = 0; rank < children->count; rank++)
        if (children->ranks[rank])
            send_last_signal(children, children->ranks[rank]);
    for (size_t i = 0; i < wrapped_count(children); i++)
        send_last_signal(children, ((pid_t *)children->wrapped.data)[i]);
}

void children_on_signal(struct children *children, int number)
{
    if (number == SIGCHLD)
        reap_children(children);
    else
        pass_signal_on(children, number);
    if (children->over_at || children->has_got_sigterm)
        timer_start(children->timer, 0);
}

int children_init(struct children *children, struct host *host, size_t count,
                  struct muster_error *error)
{
    children->host = host;
    children->count = count;
    children->ranks = calloc(count, sizeof *children->ranks);
    children->timer = evtimer_new(service_base(host->service), check_descendants, children);
    if (!children->ranks || !children->timer)
        return FAIL_MEMORY(error);
    return descendants_init(&children->descendants, children->ranks, count, error);
}

void children_free(struct children *children)
{
    if (children->timer)
        event_free(children->timer);
    buffer_free(&children->descendants.found);
    buffer_free(&children->wrapped);
    free(children->ranks);
}
