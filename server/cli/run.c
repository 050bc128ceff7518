/* `muster run`: an aggregator in this process, and a command, or its ranks, as children. */
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/setting.h"
#include "common/base/text.h"
#include "server/base/log.h"
#include "server/cli/children.h"
#include "server/cli/forwarding.h"
#include "server/cli/other_hosts.h"
#include "server/cli/run_environment.h"

enum { EXIT_NOT_RUNNABLE = 126, EXIT_NOT_FOUND = 127 };

struct run {
    struct host host;
    struct run_environment environment;
    struct children children;
    struct buffer export_flag; /* replaces an argument of srun */
};

static void on_signal(struct host *host, int number)
{
    children_on_signal(&CONTAINER_OF(host, struct run, host)->children, number);
}

/* Executes the command in a forked child, which gets SIGTERM if its parent dies. It never returns:
 * if the command cannot be run, it says so and exits. The parent has threads, so nothing here may
 * take a lock. */
static void exec_child(char **command, char **environment, const struct descendants *descendants)
{
    host_reset_in_child();
    descendants_mark_self(descendants);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() != descendants->adopter)
        _exit(EXIT_FAILURE);
    execvpe(command[0], command, environment);
    bool absent = errno == ENOENT;
    char shown[PATH_MAX];
    text_escape_to_fit(shown, sizeof shown, command[0]);
    const char *const words[] = {"muster: cannot run ", shown,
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
    struct children *children = &run->children;
    for (size_t rank = 0; rank < children->count; rank++) {
        TRY(run_environment_build(&run->environment, rank, error));
        pid_t child = fork();
        if (child == 0)
            exec_child(command, run->environment.variables, &children->descendants);
        if (child < 0)
            return FAIL_START(error, "cannot start rank %zu", rank);
        children->ranks[rank] = child;
        children->running++;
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
    bool uses_other_hosts = !ranks && command_may_use_other_hosts(command);
    if (!run->host.listen)
        run->host.listen = uses_other_hosts ? "0.0.0.0:0" : "127.0.0.1:0";
    forwarding_arrange(command, uses_other_hosts, &run->export_flag);
    TRY(host_start(&run->host, true, error));
    host_log_transports(&run->host);
    TRY(run_environment_init(&run->environment, &run->host, ranks ? (size_t)count : 0, error));
    struct children *children = &run->children;
    children->are_numbered = ranks != NULL;
    TRY(children_init(children, &run->host, (size_t)count, error));
    char **last = command;
    while (last[1])
        last++;
    int status = start_children(run, command, error);
    if (status == 0)
        status =
            group_signals_start(&children->group_signals, *last, &children->descendants, error);
    if (status != 0) {
        descendants_signal(&children->descendants, SIGKILL);
        /* A container's first process may reap no orphans, which then count towards its limit. */
        for (size_t rank = 0; rank < children->running; rank++)
            if (kill(children->ranks[rank], SIGKILL) == 0)
                waitpid(children->ranks[rank], NULL, 0);
        return status;
    }
    children->descendants.excepted = children->group_signals.child;
    host_serve(&run->host);
    struct buffer why = {0};
    if (children->exit_status == 0 && service_is_needed(run->host.service, &why))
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
        "exits with its status. Unless flags say otherwise, the aggregator has a secret made for\n"
        "this run, and listens on a free port: of loopback, or of every address if this job's\n"
        "allocation has other hosts, or COMMAND is an srun or mpirun that reaches them.",
        true,
    };
    struct run run = {.host = {.on_signal = on_signal}, .environment.port_holder = -1};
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
    int exit_status = status == 0 ? run.children.exit_status : host_report_error(&error);
    group_signals_stop(&run.children.group_signals);
    children_free(&run.children);
    run_environment_free(&run.environment);
    buffer_free(&run.export_flag);
    return host_stop(&run.host, exit_status);
}
