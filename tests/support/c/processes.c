#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/c/harness.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

struct server server;

void sleep_before_retry(int64_t give_up_at, const char *condition)
{
    if (clock_ms() > give_up_at)
        fail_test(HERE, "gave up waiting for %s", condition);
    nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
}

pid_t spawn(const char *const *argv, int input, int output)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, BUILD_DIRECTORY "/%s", argv[0]);
    pid_t pid = fork();
    TRUE(pid >= 0);
    if (pid > 0)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (input >= 0)
        dup2(input, STDIN_FILENO);
    if (output >= 0)
        dup2(output, STDOUT_FILENO);
    char log[PATH_MAX];
    snprintf(log, sizeof log, "%s/log", server.directory);
    dup2(open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600), STDERR_FILENO);
    execv(path, (char *const *)argv);
    _exit(127);
}

int exit_status_of(pid_t pid)
{
    int how;
    AWAIT(waitpid(pid, &how, WNOHANG) == pid);
    return WIFEXITED(how) ? WEXITSTATUS(how) : 128 + WTERMSIG(how);
}

/* The path of a file in the aggregator's directory. The last four paths stay valid. */
static const char *server_path(const char *name)
{
    static char paths[4][128];
    static size_t used;
    char *path = paths[used++ % COUNT_OF(paths)];
    snprintf(path, sizeof paths[0], "%s/%s", server.directory, name);
    return path;
}

const char *server_data_dir(void)
{
    static char path[128];
    snprintf(path, sizeof path, "%s/data", server.directory);
    return path;
}

const char *server_log(void)
{
    return server_path("log");
}

bool log_has(const char *text)
{
    FILE *log = fopen(server_log(), "re");
    char line[512];
    bool found = false;
    while (fgets(line, sizeof line, log))
        found |= strstr(line, text) != NULL;
    fclose(log);
    return found;
}

/* Starts `muster` with two NULL-terminated lists of arguments, and discards its output. */
static pid_t spawn_muster(const char *const *first, const char *const *rest)
{
    const char *argv[48] = {"bin/muster"};
    size_t count = 1;
    while (*first)
        argv[count++] = *first++;
    while (*rest)
        argv[count++] = *rest++;
    int silence = open("/dev/null", O_WRONLY | O_CLOEXEC);
    pid_t pid = spawn(argv, -1, silence);
    close(silence);
    return pid;
}

void server_prepare(void)
{
    alarm(5 * DEADLINE_MS / 1000);
    snprintf(server.directory, sizeof server.directory, "/tmp/muster-test-XXXXXX");
    TRUE(mkdtemp(server.directory));
    /* The same secret each time, so that a restarted aggregator accepts the old tokens. */
    int secret = open(server_path("secret"), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    TRUE(dprintf(secret, "a secret for the tests\r\n") > 0 && close(secret) == 0);
}

void server_launch(int port, const char *const *flags)
{
    size_t count = 0;
    const char *no_journal = "--no-journal";
    for (; flags[count]; count++) {
        server.flags[count] = flags[count];
        if (strncmp(flags[count], "--data-dir", strlen("--data-dir")) == 0)
            no_journal = NULL;
    }
    server.flags[count] = NULL;
    const char *host = getenv("MUSTER_TEST_HOST");
    char listen[128];
    snprintf(listen, sizeof listen, "%s:%d", host ? host : "127.0.0.1", port);
    const char *address_file = server_path("address");
    unlink(address_file);
    const char *transport = getenv("MUSTER_TRANSPORT");
    bool names_ucx = transport && strcmp(transport, "ucx") == 0; /* which allows it over TCP */
    server.pid =
        spawn_muster(VALUES(char *const, "serve", "--listen", listen, "--lease", LONG_LEASE,
                            "--drain", "0", "--secret-file", server_path("secret"), "--transports",
                            names_ucx ? EVERY_TRANSPORT : "auto", "--address-file", address_file,
                            no_journal, NULL),
                     flags);
    AWAIT(access(address_file, F_OK) == 0);
    FILE *file = fopen(address_file, "re");
    TRUE(file);
    EQUAL(fscanf(file, "MUSTER_ADDRESS=%127s MUSTER_TOKEN=%127s", server.address, server.token), 2);
    fclose(file);
}

void server_start(const char *lease, int port)
{
    server_prepare();
    server_launch(port, VALUES(char *const, "--lease", lease, NULL));
}

void server_kill(int signal)
{
    kill(server.pid, signal);
    EQUAL(exit_status_of(server.pid), signal == SIGKILL ? 128 + SIGKILL : 0);
}

void pause_process(pid_t child)
{
    EQUAL(kill(child, SIGSTOP), 0);
    EQUAL(waitpid(child, NULL, WUNTRACED), child);
}

void server_restart(void)
{
    server_launch(server_port(), server.flags);
}

int remove_datasets(const char *const *arguments)
{
    return exit_status_of(
        spawn_muster(VALUES(char *const, "rm", "--address", server.address, "--job", "default",
                            "--secret-file", server_path("secret"), NULL),
                     arguments));
}

/* nftw's callback: deletes one file or empty directory. */
static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

int server_port(void)
{
    return (int)strtol(strrchr(server.address, ':') + 1, NULL, 10);
}

void server_stop(void)
{
    kill(server.pid, SIGTERM);
    int status = exit_status_of(server.pid);
    if (status != 0)
        fail_test(HERE, "the aggregator exited with %d; see %s", status, server_path("log"));
    nftw(server_data_dir(), remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    unlink(server_path("secret"));
    unlink(server_path("log"));
    EQUAL(rmdir(server.directory), 0); /* so the address file has gone too */
#ifdef __SANITIZE_ADDRESS__
    EQUAL(__lsan_do_recoverable_leak_check(), 0);
#endif
}

const char *token_for(const char *job)
{
    static char token[256];
    int ends[2];
    EQUAL(pipe2(ends, O_CLOEXEC), 0);
    pid_t pid = spawn(VALUES(char *const, "bin/muster", "token", "--secret-file",
                             server_path("secret"), job, NULL),
                      -1, ends[1]);
    EQUAL(exit_status_of(pid), 0);
    memset(token, 0, sizeof token);
    TRUE(read(ends[0], token, sizeof token - 1) > 0);
    token[strcspn(token, "\n")] = '\0';
    close(ends[0]);
    close(ends[1]);
    return token;
}

struct scripted_rank scripted_rank_start(int rank, int world_size, const char *launch)
{
    char numbers[2][16];
    snprintf(numbers[0], sizeof numbers[0], "%d", rank);
    snprintf(numbers[1], sizeof numbers[1], "%d", world_size);
    int commands[2];
    int answers[2];
    TRUE(pipe2(commands, O_CLOEXEC) == 0 && pipe2(answers, O_CLOEXEC) == 0);
    pid_t pid = spawn(VALUES(char *const, "tests/scripted_rank", server.address, server.token,
                             numbers[0], numbers[1], launch, NULL),
                      commands[0], answers[1]);
    close(commands[0]);
    close(answers[1]);
    return (struct scripted_rank){pid, fdopen(commands[1], "w"), fdopen(answers[0], "r")};
}

int scripted_rank_try(struct scripted_rank *scripted, const char *commands)
{
    char line[sizeof error.message + 16];
    TRUE(fprintf(scripted->commands, "%s\n", commands) > 0 && fflush(scripted->commands) == 0);
    TRUE(fgets(line, sizeof line, scripted->answers));
    char *message;
    int code = (int)strtol(line, &message, 10);
    error_set(&error, code, "%s", message);
    return code;
}

void scripted_rank_kill(struct scripted_rank *scripted)
{
    kill(scripted->pid, SIGKILL);
    EQUAL(exit_status_of(scripted->pid), 128 + SIGKILL);
    fclose(scripted->commands);
    fclose(scripted->answers);
}
