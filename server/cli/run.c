/* `muster run`: an aggregator in this process, and a command, or its ranks, as children. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/setting.h"
#include "server/base/log.h"
#include "server/cli/cli.h"
#include "server/runtime/loop.h"

enum { GRACE_MS = 5000, EXIT_NOT_RUNNABLE = 126, EXIT_NOT_FOUND = 127, EXIT_SIGNALLED = 128 };

enum { MAX_VARIABLES = 5 };

struct run {
    struct host host;
    bool numbers_ranks;
    pid_t *children; /* 0 once reaped */
    size_t count;
    size_t running;
    int exit_status; /* the first that was not 0 */
    struct event *stop_timer;
    int next_signal; /* what the timer sends to the children that remain */
};

/* Sends the signal to each child process that is still running. */
static void signal_children(const struct run *run, int number)
{
    for (size_t rank = 0; rank < run->count; rank++)
        if (run->children[rank])
            kill(run->children[rank], number);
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
    signal_children(run, run->next_signal);
    signal_children_later(run, GRACE_MS, SIGKILL);
}

/* Records a child's exit, where `how` is from waitpid. The first failure becomes the run's exit
 * status, and sets a timer to stop the other children, once they have had time to hear of the loss
 * from the aggregator, and to say so. */
static void on_child_exit(struct run *run, size_t rank, int how)
{
    run->children[rank] = 0;
    run->running--;
    int status = WIFSIGNALED(how) ? EXIT_SIGNALLED + WTERMSIG(how) : WEXITSTATUS(how);
    if (status == 0 || run->exit_status != 0)
        return;
    run->exit_status = status;
    if (run->numbers_ranks)
        log_event(LOG_WARNING, "rank %zu ended with status %d", rank, status);
    if (!run->next_signal)
        signal_children_later(run, run->host.lease_ms + GRACE_MS, SIGTERM);
}

/* Passes a signal on to the children, unless it came from the terminal. For SIGCHLD it reaps them
 * instead, and stops the aggregator after the last. */
static void on_signal(struct host *host, int number, bool from_terminal)
{
    struct run *run = CONTAINER_OF(host, struct run, host);
    if (number != SIGCHLD) {
        if (!from_terminal) /* a terminal signals the children itself */
            signal_children(run, number);
        return;
    }
    int how;
    for (size_t rank = 0; rank < run->count; rank++)
        if (run->children[rank] && waitpid(run->children[rank], &how, WNOHANG) > 0)
            on_child_exit(run, rank, how);
    if (run->running == 0)
        host_interrupt(host);
}

/* This process's environment, with `count` variables in place of those of the same names. The
 * caller frees the array, whose strings are not copies. Returns NULL if there is no memory. */
static char **environment_with(char (*variables)[512], size_t count)
{
    size_t inherited = 0;
    while (environ[inherited])
        inherited++;
    char **all = calloc(inherited + count + 1, sizeof(char *));
    size_t used = 0;
    for (; all && used < count; used++)
        all[used] = variables[used];
    for (size_t i = 0; all && i < inherited; i++) {
        bool replaced = false;
        for (size_t j = 0; j < count; j++)
            replaced |= strncmp(environ[i], variables[j], strcspn(variables[j], "=") + 1) == 0;
        if (!replaced)
            all[used++] = environ[i];
    }
    return all;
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
 * environment. */
static int start_children(struct run *run, char **command, struct muster_error *error)
{
    char variables[MAX_VARIABLES][512];
    size_t count = 0;
    const char *http = service_http_address(run->host.service);
    snprintf(variables[count++], sizeof variables[0], "MUSTER_ADDRESS=%s",
             service_address(run->host.service));
    snprintf(variables[count++], sizeof variables[0], "MUSTER_TOKEN=%s", run->host.token);
    if (http)
        snprintf(variables[count++], sizeof variables[0], "MUSTER_HTTP_ADDRESS=%s", http);
    char *rank_variable = variables[count];
    snprintf(rank_variable, sizeof variables[0], "MUSTER_RANK=");
    snprintf(variables[count + 1], sizeof variables[0], "MUSTER_WORLD_SIZE=%zu", run->count);
    char **environment = environment_with(variables, run->numbers_ranks ? count + 2 : count);
    if (!environment)
        return FAIL_MEMORY(error);

    int status = 0;
    pid_t parent = getpid();
    for (size_t rank = 0; rank < run->count && status == 0; rank++) {
        snprintf(rank_variable, sizeof variables[0], "MUSTER_RANK=%zu", rank);
        pid_t child = fork();
        if (child == 0)
            exec_child(command, environment, parent);
        if (child < 0)
            status = FAIL_ERRNO(error, "cannot start rank %zu", rank);
        run->children[rank] = MAX(child, 0);
        run->running += child > 0;
    }
    free((void *)environment);
    return status;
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
    run->numbers_ranks = ranks != NULL;
    run->count = (size_t)count;
    TRY(host_start(&run->host, false, error));
    run->children = calloc(run->count, sizeof *run->children);
    run->stop_timer = evtimer_new(service_base(run->host.service), on_stop_timer, run);
    if (!run->children || !run->stop_timer)
        return FAIL_MEMORY(error);
    TRY(start_children(run, command, error));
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
    struct run run = {.host = {.listen = "127.0.0.1:0", .on_signal = on_signal}};
    const char *ranks = NULL;
    const char *verbose = NULL;
    struct flag flags[HOST_FLAGS + 2] = {
        {"-n", "RANKS", "start that many copies, with MUSTER_RANK and MUSTER_WORLD_SIZE", &ranks},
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
    host_stop(&run.host);
    free(run.children);
    return status == 0 ? run.exit_status : host_report_error(&error);
}
