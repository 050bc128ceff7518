#include "worker/cli/export/python.h"

#include <errno.h>
#include <jansson.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* Longer than any of the child's own waits, so that it is the one to say what it waited for. */
enum { SILENCE_S = 3600 };

/* What the child sends. BYTES and FAILURE are followed by `value` bytes. */
struct message {
    int64_t kind;
    int64_t value;
};

enum { READY = 1, TOTAL_ROWS, BYTES, ROWS_WRITTEN, END_OF_FILE, FAILURE };
enum { EXIT_NO_PACKAGE = 3 };

/* The working directory is not searched, since a file there would be run. */
static const char bootstrap[] = "import sys\n"
                                "sys.path[:] = filter(None, sys.path)\n"
                                "try: from muster._cli.export import main\n"
                                "except ImportError: sys.exit(3)\n"
                                "main()";

static int refuse_absent(const struct python *python, const char *problem,
                         struct muster_error *error)
{
    return FAIL(error, MUSTER_E_UNSUPPORTED,
                "writing %s needs Muster's Python package, but %s %s; run `pip install '.[arrow]'` "
                "in a clone of Muster, or set MUSTER_PYTHON to a Python that has it, or choose "
                "jsonl, csv or safetensors",
                python->format, python->program, problem);
}

static int explain_exit(struct python *python, struct muster_error *error)
{
    int status = 0;
    waitpid(python->pid, &status, 0);
    python->pid = 0;
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NO_PACKAGE)
        return refuse_absent(python, "cannot import it", error);
    return FAIL(error, MUSTER_E_SYSTEM, "%s, which was to write the %s, ended with %s %d",
                python->program, python->format, WIFEXITED(status) ? "status" : "signal",
                WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
}

static int receive_bytes(struct python *python, void *bytes, size_t size,
                         struct muster_error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = recv(python->socket, (char *)bytes + done, size - done, 0);
        if (got < 0 && errno == EAGAIN)
            return FAIL(error, MUSTER_E_TIMEOUT, "%s has written nothing for %d s", python->program,
                        SILENCE_S);
        if (got == 0 || (got < 0 && errno != EINTR))
            return explain_exit(python, error);
        done += (size_t)MAX(got, 0);
    }
    return 0;
}

static int receive(struct python *python, struct message *out, struct muster_error *error)
{
    TRY(receive_bytes(python, out, sizeof *out, error));
    if (out->kind != FAILURE)
        return 0;
    char text[sizeof error->message] = "";
    TRY(receive_bytes(python, text, MIN((size_t)out->value, sizeof text - 1), error));
    return FAIL(error, MUSTER_E_SYSTEM, "%s", text);
}

static int refuse_message(const struct python *python, struct muster_error *error)
{
    return FAIL(error, MUSTER_E_PROTOCOL, "%s gave an answer that makes no sense", python->program);
}

static int expect(struct python *python, int64_t kind, int64_t *out, struct muster_error *error)
{
    struct message message;
    TRY(receive(python, &message, error));
    *out = message.value;
    return message.kind == kind ? 0 : refuse_message(python, error);
}

/* The socket is its standard input. It has a process group of its own, so that Ctrl-C is ours alone
 * to answer, and whatever it prints stays out of the rows. Returns an errno. */
static int spawn(struct python *python, int socket)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID);
    const char *argv[] = {python->program, "-c", bootstrap, MUSTER_VERSION, NULL};
    int problem = posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
    if (problem == 0)
        problem = posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    if (problem == 0)
        problem =
            posix_spawnp(&python->pid, argv[0], &actions, &attributes, (char **)argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return problem;
}

int python_start(struct python *python, const char *format, struct muster_error *error)
{
    const char *chosen = getenv("MUSTER_PYTHON");
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return FAIL_ERRNO(error, "cannot start Python");
    *python = (struct python){chosen && *chosen ? chosen : "python3", format, 0, ends[0]};
    struct timeval silence = {.tv_sec = SILENCE_S};
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &silence, sizeof silence);
    setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &silence, sizeof silence);
    int problem = spawn(python, ends[1]);
    close(ends[1]);
    if (problem != 0)
        return refuse_absent(python, problem == ENOENT ? "is not there" : "cannot be run", error);
    int64_t unused;
    return expect(python, READY, &unused, error);
}

static json_t *order_json(const struct export_request *request,
                          const struct credentials *credentials, const struct layout *layout)
{
    const struct muster_summary *summary = layout->summary;
    json_t *columns = request->columns ? json_array() : json_null();
    for (size_t i = 0; request->columns && i < layout->count; i++) {
        if (json_array_append_new(columns, json_string(layout->columns[i].field->name)) != 0) {
            json_decref(columns);
            return NULL;
        }
    }
    return json_pack(
        "{s:s, s:s, s:s, s:I, s:I, s:b, s:o, s:s, s:I, s:I}", "address", credentials->address,
        "token", credentials->token, "name", summary->name, "step", (json_int_t)summary->step,
        "generation", (json_int_t)summary->generation, "partial", !summary->complete, "columns",
        columns, "format", request->format->name, "part_rows", (json_int_t)request->limits.rows,
        "part_bytes", (json_int_t)MIN(request->limits.bytes, INT64_MAX));
}

int python_order(struct python *python, const struct export_request *request,
                 const struct layout *layout, int64_t *out_rows, struct muster_error *error)
{
    struct credentials credentials;
    TRY(login_resolve_job(&request->login, &credentials, error));
    json_t *order = order_json(request, &credentials, layout);
    char *text = json_dumps(order, JSON_COMPACT);
    json_decref(order);
    if (!text)
        return FAIL_MEMORY(error);
    /* If the child has gone, waiting for its answer finds out why. */
    for (const char *rest = text; *rest;) {
        ssize_t sent = send(python->socket, rest, strlen(rest), MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            break;
        rest += MAX(sent, 0);
    }
    free(text);
    send(python->socket, "\n", 1, MSG_NOSIGNAL);
    return expect(python, TOTAL_ROWS, out_rows, error);
}

static int pass_on(struct python *python, size_t size, struct output *output,
                   struct muster_error *error)
{
    char bytes[256 * KIB];
    for (size_t step; size > 0; size -= step) {
        step = MIN(size, sizeof bytes);
        TRY(receive_bytes(python, bytes, step, error));
        TRY(output_write(output, bytes, step, error));
    }
    return 0;
}

int python_write_file(struct python *python, struct output *output, struct muster_error *error)
{
    for (;;) {
        struct message message;
        TRY(receive(python, &message, error));
        if (message.kind == END_OF_FILE)
            return 0;
        if (message.kind == ROWS_WRITTEN)
            output->rows += message.value;
        else if (message.kind == BYTES)
            TRY(pass_on(python, (size_t)message.value, output, error));
        else
            return refuse_message(python, error);
        TRY(output->check_in(output, error));
    }
}

void python_stop(struct python *python)
{
    if (!python->program)
        return;
    /* Its next read or write then fails, and it logs out. */
    close(python->socket);
    for (int64_t deadline = clock_ms() + 5000; python->pid && clock_ms() < deadline; usleep(2000))
        if (waitpid(python->pid, NULL, WNOHANG) != 0)
            return;
    if (python->pid && kill(python->pid, SIGKILL) == 0)
        waitpid(python->pid, NULL, 0);
}
