/* `muster run`: an aggregator in this process, and a command, or its ranks, as children. */
#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/process_stat.h"
#include "common/base/setting.h"
#include "server/base/log.h"
#include "server/cli/group_signals.h"
#include "server/cli/run_environment.h"
#include "server/runtime/loop.h"

enum { GRACE_MS = 5000, EXIT_NOT_RUNNABLE = 126, EXIT_NOT_FOUND = 127, EXIT_SIGNALLED = 128 };

struct run {
    struct host host;
    struct run_environment environment;
    pid_t *ranks; /* the children that it started; 0 once reaped */
    size_t count;
    size_t running;
    /* The pids of the ranks' descendants that it has adopted since a signal ended a rank. A rank
     * may be a script, which dies at once, around a program that handles the signal. */
    struct buffer orphans;
    bool awaits_orphans;
    struct group_signals group_signals;
    int last_signal;            /* that it passed on, or 0 */
    bool group_has_last_signal; /* it was sent to this process's whole group */
    int exit_status;            /* the first that was not 0 */
    struct event *stop_timer;
    int next_signal; /* what the timer sends to the children that remain */
};

/* How many adopted processes have yet to be reaped. */
static size_t orphan_count(const struct run *run)
{
    return run->orphans.size / sizeof(pid_t);
}

/* The place of `pid` among `count` pids, or NULL. */
static pid_t *find_pid(pid_t *pids, size_t count, pid_t pid)
{
    for (size_t i = 0; i < count; i++)
        if (pids[i] == pid)
            return &pids[i];
    return NULL;
}

/* Sends a child the signal that `muster run` last passed on, if any, unless the child has already
 * got it as a member of the process group. */
static void send_last_signal(const struct run *run, pid_t child)
{
    if (run->last_signal && !(run->group_has_last_signal && getpgid(child) == getpgrp()))
        kill(child, run->last_signal);
}

/* Sends a signal to the ranks and to the descendants that have outlived them, and notes it for
 * descendants that are adopted later. With `group_has_it`, those in this process's group are left
 * out. */
static void signal_children(struct run *run, int number, bool group_has_it)
{
    run->last_signal = number;
    run->group_has_last_signal = group_has_it;
    for (size_t rank = 0; rank < run->count; rank++)
        if (run->ranks[rank])
            send_last_signal(run, run->ranks[rank]);
    for (size_t i = 0; i < orphan_count(run); i++)
        send_last_signal(run, ((pid_t *)run->orphans.data)[i]);
}

/* Adds to `orphans` the ranks' descendants that have become children of this process, and sends
 * them the signal that it last passed on, since their parents did not live to do so. */
static void adopt_orphans(struct run *run)
{
    DIR *processes = opendir("/proc");
    for (struct dirent *entry; processes && (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        struct process_stat process;
        if (pid <= 0 || !process_stat_read(pid, &process) || process.parent != getpid() ||
            pid == run->group_signals.child || find_pid(run->ranks, run->count, pid) ||
            find_pid((pid_t *)run->orphans.data, orphan_count(run), pid))
            continue;
        buffer_append(&run->orphans, &pid, sizeof pid);
        send_last_signal(run, pid);
    }
    if (processes)
        closedir(processes);
}

/* Takes a process that has been reaped off the list of orphans, if it is on it. */
static void forget_orphan(struct run *run, pid_t pid)
{
    pid_t *orphans = (pid_t *)run->orphans.data;
    pid_t *place = find_pid(orphans, orphan_count(run), pid);
    if (place) {
        *place = orphans[orphan_count(run) - 1];
        run->orphans.size -= sizeof pid;
    }
}

/* Has that signal sent after the delay to the children that are still running then. */
static void signal_children_later(struct run *run, int64_t delay_ms, int number)
{
    run->next_signal = number;
    timer_start(run->stop_timer, delay_ms);
}

/* Signals the children that remain, and has them killed if they outlast a grace period. */
static void on_stop_timer(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct run *run = context;
    log_event(LOG_WARNING, "stopping the ranks that remain");
    signal_children(run, run->next_signal, false);
    signal_children_later(run, GRACE_MS, SIGKILL);
}

/* Records a rank's exit, where `how` is from waitpid. The first failure becomes the run's exit
 * status, and sets a timer to stop the other children, once they have had time to hear of the loss
 * from the aggregator, and to say so. */
static void on_rank_exit(struct run *run, size_t rank, int how)
{
    run->ranks[rank] = 0;
    run->running--;
    int status = WIFSIGNALED(how) ? EXIT_SIGNALLED + WTERMSIG(how) : WEXITSTATUS(how);
    run->awaits_orphans |= WIFSIGNALED(how) || (status != 0 && run->last_signal);
    if (status == 0 || run->exit_status != 0)
        return;
    run->exit_status = status;
    if (run->environment.world_size)
        log_event(LOG_WARNING, "rank %zu ended with status %d", rank, status);
    if (!run->next_signal)
        signal_children_later(run, run->host.lease_ms + GRACE_MS, SIGTERM);
}

/* Reaps the children that have exited, and stops the aggregator once none is left to wait for. */
static void reap_children(struct run *run)
{
    int how;
    for (pid_t pid; (pid = waitpid(-1, &how, WNOHANG)) > 0;) {
        const pid_t *place = find_pid(run->ranks, run->count, pid);
        if (place)
            on_rank_exit(run, (size_t)(place - run->ranks), how);
        else if (pid == run->group_signals.child)
            run->group_signals.child = 0;
        else
            forget_orphan(run, pid);
    }
    if (run->awaits_orphans)
        adopt_orphans(run);
    if (run->running == 0 && orphan_count(run) == 0)
        host_interrupt(&run->host);
}

/* Reaps children for SIGCHLD. It passes any other signal on to those that have not got it too. The
 * aggregator goes on for as long as they do. */
static void on_signal(struct host *host, int number)
{
    struct run *run = CONTAINER_OF(host, struct run, host);
    if (number == SIGCHLD)
        reap_children(run);
    else
        signal_children(run, number, group_signals_include(&run->group_signals, number));
}

/* Executes the command in a forked child, which gets SIGTERM if `parent` dies. It never returns: if
 * the command cannot be run, it says so and exits. The parent has threads, so nothing here may take
 * a lock. */
static void exec_child(char **command, char **environment, pid_t parent)
{
    host_reset_in_child();
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() != parent)
        _exit(EXIT_FAILURE);
    execvpe(command[0], command, environment);
    bool absent = errno == ENOENT;
    const char *const words[] = {"muster: cannot run ", command[0],
                                 absent ? ": not found\n" : ": not executable\n"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (write(STDERR_FILENO, words[i], strlen(words[i])) < 0)
            break;
    _exit(absent ? EXIT_NOT_FOUND : EXIT_NOT_RUNNABLE);
}

/* Starts each copy of the command, with the aggregator's address and token, and any rank, in its
 * environment. Their orphans will become children of this process. */
static int start_children(struct run *run, char **command, struct muster_error *error)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    pid_t parent = getpid();
    for (size_t rank = 0; rank < run->count; rank++) {
        TRY(run_environment_build(&run->environment, rank, error));
        pid_t child = fork();
        if (child == 0)
            exec_child(command, run->environment.variables, parent);
        if (child < 0)
            return FAIL_ERRNO(error, "cannot start rank %zu", rank);
        run->ranks[rank] = child;
        run->running++;
    }
    return 0;
}

/* Starts the aggregator and the children, and serves until they have all exited. `ranks` is the
 * value of -n, or NULL for one child with no rank. */
static int serve_children(struct run *run, const char *ranks, char **command,
                          struct muster_error *error)
{
    if (!command[0])
        return FAIL(error, MUSTER_E_INVALID, "name a command, as in `muster run -n 4 -- ./eval`");
    int64_t count = 1;
    if (ranks)
        TRY(setting_integer(ranks, "-n", 1, MAX_WORLD_SIZE, &count, error));
    run->count = (size_t)count;
    TRY(host_start(&run->host, true, error));
    TRY(run_environment_init(&run->environment, &run->host, ranks ? run->count : 0, error));
    run->ranks = calloc(run->count, sizeof *run->ranks);
    run->stop_timer = evtimer_new(service_base(run->host.service), on_stop_timer, run);
    if (!run->ranks || !run->stop_timer)
        return FAIL_MEMORY(error);
    TRY(start_children(run, command, error));
    while (command[1])
        command++;
    TRY(group_signals_start(&run->group_signals, command[0], error));
    host_serve(&run->host);
    struct buffer why = {0};
    if (run->exit_status == 0 && service_is_needed(run->host.service, &why))
        log_event(LOG_WARNING, "the command has ended, but %s", buffer_text(&why));
    buffer_free(&why);
    return 0;
}

int command_run(char **argv)
{
    static const struct usage usage = {
        "run [FLAGS] -- COMMAND [ARGUMENT...]",
        "Runs COMMAND with an aggregator of its own, named in MUSTER_ADDRESS and MUSTER_TOKEN, "
        "and\n"
        "exits with its status. Unless flags say otherwise, the aggregator listens on a free\n"
        "loopback port and has a secret made for this run.",
        true,
    };
    struct run run = {.host = {.listen = "127.0.0.1:0", .on_signal = on_signal},
                      .environment.port_holder = -1};
    const char *ranks = NULL;
    const char *verbose = NULL;
    struct flag flags[HOST_FLAGS + 2] = {
        {"-n", "RANKS", "start that many copies, with Muster's and torch's rank variables", &ranks},
        {"--verbose", NULL, "log every event, not only warnings", &verbose},
    };
    host_describe_flags(&run.host, flags + 2);
    struct muster_error error;
    int status = flags_parse(&usage, flags, COUNT_OF(flags), argv, &error);
    /* With --http it has to say where that is. */
    log_set_level(verbose || run.host.http ? LOG_INFO : LOG_WARNING);
    if (status == 0)
        status = serve_children(&run, ranks, argv, &error);
    if (run.stop_timer)
        event_free(run.stop_timer);
    group_signals_stop(&run.group_signals);
    host_stop(&run.host);
    run_environment_free(&run.environment);
    buffer_free(&run.orphans);
    free(run.ranks);
    return status == 0 ? run.exit_status : host_report_error(&error);
}
