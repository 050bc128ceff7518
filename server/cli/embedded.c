/* The aggregator that `import muster` starts when it is given none. It is not for people.
 *
 *     muster embedded PARENT_PID HOST:PORT [ADDRESS_FILE | @SOCKET]
 *
 * It prints its address and token, or "failed: " and why, and dies with its parent. A "." on
 * standard input tells it to exit as soon as no rank needs it, and a "!" to print a line as soon as
 * no dataset is being scored. A "#" says that the parent's muster.serve block has ended, and that
 * it now only reads.
 *
 * SOCKET names an abstract Unix socket, where this user's processes get the line that it prints. */
#include <event2/listener.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/base/buffer.h"
#include "common/base/setting.h"
#include "common/base/text.h"
#include "server/cli/cli.h"
#include "server/runtime/loop.h"

enum { PARENT_CHECK_MS = 200, WATCH_MS = 500, DRAIN_MS = 10, FIRST_REPORT_MS = 5000 };

struct embedded {
    struct host host;
    int64_t parent;
    struct event *timer, *input;
    struct evconnlistener *token_socket;
    int64_t leaving_since; /* 0 until the parent says so */
    bool awaits_ranks;     /* and not only the metrics of closed datasets */
    int64_t report_after_ms;
};

/* Ignores the signal. A scheduler signals all of a job's processes, and the ranks that handle the
 * signal still need the aggregator. If the signal kills the parent, the aggregator exits then. */
static void on_signal(struct host *host, int number)
{
    (void)host, (void)number;
}

/* Removes any address file and exits at once, because the parent process has died. There is no
 * journal to close. */
static void exit_with_parent(const struct embedded *embedded)
{
    if (embedded->host.address_file)
        unlink(embedded->host.address_file);
    _exit(EXIT_SUCCESS);
}

/* Whether the aggregator must keep running though its parent wants to exit: while ranks need it,
 * or, if the parent does not wait for ranks, while a dataset is being scored. If so, prints why on
 * standard error, at longer and longer intervals. */
static bool is_still_needed(struct embedded *embedded)
{
    struct buffer why = {0};
    bool needed = embedded->awaits_ranks ? service_is_needed(embedded->host.service, &why)
                                         : service_is_scoring(embedded->host.service, &why);
    if (needed && clock_ms() - embedded->leaving_since >= embedded->report_after_ms) {
        text_print_line(stderr, "muster: this process hosts the aggregator, so it waits: %s",
                        buffer_text(&why));
        embedded->report_after_ms *= 4;
    }
    buffer_free(&why);
    return needed;
}

/* The body of a thread that exits once the parent has died, whatever the other threads are doing.
 * The pid is polled because a pipe's end can be held open by the parent's forks, and the kernel's
 * signal for a parent's death comes when only the thread that started this process ends. */
static void *watch_parent(void *context)
{
    const struct embedded *embedded = context;
    while (getppid() == embedded->parent)
        poll(NULL, 0, PARENT_CHECK_MS);
    exit_with_parent(embedded);
    return NULL;
}

/* Once the parent is leaving: stops the aggregator if it is no longer needed, or tells a parent
 * that waits only for the scoring. Otherwise sets the timer to check again. */
static void stop_if_unneeded(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct embedded *embedded = context;
    bool is_needed = is_still_needed(embedded);
    if (!is_needed && !embedded->awaits_ranks) {
        puts("scored");
        fflush(stdout);
        return;
    }
    if (!is_needed)
        host_interrupt(&embedded->host);
    bool just_left = clock_ms() - embedded->leaving_since < FIRST_REPORT_MS;
    timer_start(embedded->timer, just_left ? DRAIN_MS : WATCH_MS);
}

/* Reads a byte that the parent process sends on standard input when it is leaving, and acts on it.
 * At the end of input the parent has died or run another program, and this exits at once. */
static void on_parent_leaving(evutil_socket_t input, short what, void *context)
{
    (void)what;
    struct embedded *embedded = context;
    char byte;
    if (read(input, &byte, 1) != 1)
        exit_with_parent(embedded);
    if (byte == '#') {
        event_del(embedded->timer);
        service_end_block(embedded->host.service, (uint32_t)embedded->parent);
        return;
    }
    embedded->awaits_ranks = byte == '.';
    if (embedded->awaits_ranks) /* the parent may now close its end, and wait */
        event_del(embedded->input);
    embedded->leaving_since = clock_ms();
    timer_start(embedded->timer, 0);
}

/* Sends the aggregator's address and token to a process that has connected to the Unix socket, if
 * it is of the same user, and closes the connection. */
static void on_token_request(struct evconnlistener *listener, evutil_socket_t socket,
                             struct sockaddr *address, int address_size, void *context)
{
    (void)listener, (void)address, (void)address_size;
    const struct host *host = context;
    struct ucred peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
        peer.uid == geteuid())
        dprintf(socket, "%s %s\n", service_address(host->service), host->token);
    close(socket);
}

/* Listens for requests for the token on the abstract Unix socket of that name. */
static int open_token_socket(struct embedded *embedded, const char *name,
                             struct muster_error *error)
{
    struct sockaddr_un address = {AF_UNIX};
    size_t length = strnlen(name, sizeof address.sun_path - 1);
    memcpy(address.sun_path + 1, name, length);
    embedded->token_socket = evconnlistener_new_bind(
        service_base(embedded->host.service), on_token_request, &embedded->host,
        LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, SOMAXCONN, (struct sockaddr *)&address,
        (int)(offsetof(struct sockaddr_un, sun_path) + 1 + length));
    return embedded->token_socket ? 0 : FAIL_ERRNO(error, "cannot listen on @%s", name);
}

/* Starts the aggregator, prints its address and token for the parent process, and serves until
 * stopped. */
static int serve_for_parent(struct embedded *embedded, char **argv, struct muster_error *error)
{
    if (!argv[1] || !argv[2])
        return FAIL(error, MUSTER_E_INVALID, "`embedded` is for the Python package; use `serve`");
    TRY(setting_integer(argv[1], "the parent's pid", 1, INT32_MAX, &embedded->parent, error));
    embedded->host.listen = argv[2];
    bool has_socket = argv[3] && argv[3][0] == '@';
    embedded->host.address_file = has_socket ? NULL : argv[3];
    embedded->host.lease = getenv("MUSTER_LEASE");
    embedded->host.storage.keep = getenv("MUSTER_KEEP");
    embedded->host.storage.memory = getenv("MUSTER_MEMORY");
    embedded->host.transports = setting_variable("MUSTER_TRANSPORT");
    embedded->host.embedded = true;
    TRY(host_start(&embedded->host, true, error));
    struct event_base *base = service_base(embedded->host.service);
    embedded->timer = evtimer_new(base, stop_if_unneeded, embedded);
    embedded->input =
        event_new(base, STDIN_FILENO, EV_READ | EV_PERSIST, on_parent_leaving, embedded);
    if (!embedded->timer || !embedded->input || event_add(embedded->input, NULL))
        return FAIL_MEMORY(error);
    if (has_socket)
        TRY(open_token_socket(embedded, argv[3] + 1, error));
    pthread_t watcher;
    if (pthread_create(&watcher, NULL, watch_parent, embedded) != 0)
        return FAIL_START(error, "cannot start a thread");
    pthread_detach(watcher);
    printf("%s %s\n", service_address(embedded->host.service), embedded->host.token);
    fflush(stdout);
    host_serve(&embedded->host);
    return 0;
}

/* Tells the parent why the aggregator did not start, or the user if there is no parent. Returns the
 * exit status. */
static int report_error(const struct embedded *embedded, const struct muster_error *error)
{
    if (!embedded->parent)
        return host_report_error(error);
    printf("failed: %s\n", error->message);
    fflush(stdout);
    return EXIT_FAILURE;
}

int command_embedded(char **argv)
{
    /* Static, because watch_parent uses it for as long as the process lives. */
    static struct embedded embedded = {.host.on_signal = on_signal,
                                       .report_after_ms = FIRST_REPORT_MS};
    struct muster_error error;
    int status = serve_for_parent(&embedded, argv, &error);
    if (embedded.timer)
        event_free(embedded.timer);
    if (embedded.input)
        event_free(embedded.input);
    if (embedded.token_socket)
        evconnlistener_free(embedded.token_socket);
    return host_stop(&embedded.host, status == 0 ? EXIT_SUCCESS : report_error(&embedded, &error));
}
