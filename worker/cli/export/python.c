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

/* Longer than the child's own timeouts, so that the child reports what it was waiting for. */
enum { CHILD_TIMEOUT_S = 3600 };

/* What the child sends. BYTES and FAILURE are followed by `value` bytes. */
struct message {
    int64_t kind;
    int64_t value;
};

enum { READY = 1, TOTAL_ROWS, BYTES, ROWS_WRITTEN, END_OF_FILE, FAILURE };
enum { EXIT_NO_PACKAGE = 3 };

/* The child's program. It does not import from the working directory, since a file there would be
 * run. */
static const char bootstrap[] = "import sys\n"
                                "sys.path[:] = filter(None, sys.path)\n"
                                "try: from muster._cli.export import main\n"
                                "except ImportError: sys.exit(3)\n"
                                "main()";

/* Fails with instructions for installing the Python package. `cause` says what was wrong with the
 * interpreter. */
static int fail_package_missing(const struct python_child *python, const char *cause,
                                struct muster_error *error)
{
    return FAIL(error, MUSTER_E_UNSUPPORTED,
                "writing %s needs Muster's Python package, but %s %s; run `pip install '.[arrow]'` "
                "in a clone of Muster, or set MUSTER_PYTHON to a Python that has it, or choose "
                "jsonl, csv or safetensors",
                python->format, python->program, cause);
}

/* Reaps the Python child, which has closed its socket early, and fails with its exit status. */
static int fail_child_exited(struct python_child *python, struct muster_error *error)
{
    int status = 0;
    waitpid(python->pid, &status, 0);
    python->pid = 0;
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NO_PACKAGE)
        return fail_package_missing(python, "cannot import it", error);
    return FAIL(error, MUSTER_E_SYSTEM, "%s, which was to write the %s, ended with %s %d",
                python->program, python->format, WIFEXITED(status) ? "status" : "signal",
                WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
}

/* Reads exactly `size` bytes from the Python child. Fails if the child is silent for too long, or
 * has exited, in which case it is reaped. */
static int receive_bytes(struct python_child *python, void *bytes, size_t size,
                         struct muster_error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = recv(python->socket, (char *)bytes + done, size - done, 0);
        if (got < 0 && errno == EAGAIN)
            return FAIL(error, MUSTER_E_TIMEOUT, "%s has written nothing for %d s", python->program,
                        CHILD_TIMEOUT_S);
        if (got == 0 || (got < 0 && errno != EINTR))
            return fail_child_exited(python, error);
        done += (size_t)MAX(got, 0);
    }
    return 0;
}

/* Reads the kind and value of the Python child's next message into `out`. If the child reports a
 * failure, this fails with the child's text. */
static int receive_message(struct python_child *python, struct message *out,
                           struct muster_error *error)
{
    TRY(receive_bytes(python, out, sizeof *out, error));
    if (out->kind != FAILURE)
        return 0;
    char text[sizeof error->message] = "";
    TRY(receive_bytes(python, text, MIN((size_t)out->value, sizeof text - 1), error));
    return FAIL(error, MUSTER_E_SYSTEM, "%s", text);
}

static int fail_unexpected_message(const struct python_child *python, struct muster_error *error)
{
    return FAIL(error, MUSTER_E_PROTOCOL, "%s gave an answer that makes no sense", python->program);
}

/* Reads the Python child's next message, which must be of that kind, and gives its value. */
static int expect_message(struct python_child *python, int64_t kind, int64_t *out,
                          struct muster_error *error)
{
    struct message message;
    TRY(receive_message(python, &message, error));
    *out = message.value;
    return message.kind == kind ? 0 : fail_unexpected_message(python, error);
}

/* Starts Python with the socket as its standard input, and sets python->pid. The child has a
 * session of its own, so that Ctrl-C reaches only this process, and what it prints goes to standard
 * error. Returns 0 or an errno. */
static int spawn_child(struct python_child *python, int socket)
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
    int cause = posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
    if (cause == 0)
        cause = posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    if (cause == 0)
        cause = posix_spawnp(&python->pid, argv[0], &actions, &attributes, (char **)argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return cause;
}

int python_start(struct python_child *python, const char *format, struct muster_error *error)
{
    const char *chosen = getenv("MUSTER_PYTHON");
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return FAIL_ERRNO(error, "cannot start Python");
    *python = (struct python_child){chosen && *chosen ? chosen : "python3", format, 0, ends[0]};
    struct timeval timeout = {.tv_sec = CHILD_TIMEOUT_S};
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    int cause = spawn_child(python, ends[1]);
    close(ends[1]);
    if (cause != 0)
        return fail_package_missing(python, cause == ENOENT ? "is not there" : "cannot be run",
                                    error);
    int64_t unused;
    return expect_message(python, READY, &unused, error);
}

/* Makes the JSON object that tells the Python child where to log in and what to export. The caller
 * frees it. Returns NULL if it cannot be made. */
static json_t *request_json(const struct export_request *request,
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

int python_send_request(struct python_child *python, const struct export_request *request,
                        const struct layout *layout, int64_t *out_rows, struct muster_error *error)
{
    struct credentials credentials;
    TRY(login_resolve_job(&request->login, &credentials, error));
    json_t *json = request_json(request, &credentials, layout);
    char *text = json_dumps(json, JSON_COMPACT);
    json_decref(json);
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
    return expect_message(python, TOTAL_ROWS, out_rows, error);
}

/* Copies `size` bytes from the Python child to the output. */
static int copy_to_output(struct python_child *python, size_t size, struct output *output,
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

int python_write_file(struct python_child *python, struct output *output,
                      struct muster_error *error)
{
    for (;;) {
        struct message message;
        TRY(receive_message(python, &message, error));
        if (message.kind == END_OF_FILE)
            return 0;
        if (message.kind == ROWS_WRITTEN)
            output->rows += message.value;
        else if (message.kind == BYTES)
            TRY(copy_to_output(python, (size_t)message.value, output, error));
        else
            return fail_unexpected_message(python, error);
        TRY(output->on_progress(output, error));
    }
}

void python_stop(struct python_child *python)
{
    if (!python->program)
        return;
    /* The child's next read or write then fails, and it logs out. */
    close(python->socket);
    for (int64_t deadline = clock_ms() + 5000; python->pid && clock_ms() < deadline; usleep(2000))
        if (waitpid(python->pid, NULL, WNOHANG) != 0)
            return;
    if (python->pid && kill(python->pid, SIGKILL) == 0)
        waitpid(python->pid, NULL, 0);
}
