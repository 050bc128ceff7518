#include <signal.h>
#include <stdlib.h>

#include "common/protocol.h"
#include "common/setting.h"
#include "server/base/log.h"
#include "server/cli/cli.h"
#include "server/loop.h"

/* The default is well within what service managers wait before they kill. */
enum { DEFAULT_DRAIN_MS = 5000, DRAIN_CHECK_MS = 10 };

struct server {
    struct host host;
    int64_t drain_ms;
    int64_t stop_at; /* 0 until it is told to stop */
    struct event *timer;
};

static void on_timer(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct server *server = context;
    bool busy = service_drain(server->host.service);
    if (busy && clock_ms() < server->stop_at) {
        timer_start(server->timer, DRAIN_CHECK_MS);
        return;
    }
    if (busy)
        log_event(LOG_WARNING, "workers are still connected, and --drain allows them no longer");
    host_interrupt(&server->host);
}

/* Only the first SIGTERM drains. A person who presses Ctrl-C wants it gone. */
static void on_signal(struct host *host, int number, bool from_terminal)
{
    (void)from_terminal;
    struct server *server = CONTAINER_OF(host, struct server, host);
    if (number == SIGCHLD)
        return;
    if (number != SIGTERM || server->stop_at) {
        host_interrupt(host);
        return;
    }
    service_drain(host->service);
    log_event(LOG_INFO, "draining");
    server->stop_at = clock_ms() + server->drain_ms;
    timer_start(server->timer, 0);
}

static int serve(struct server *server, const char *drain, struct muster_error *error)
{
    if (drain)
        TRY(setting_duration(drain, "--drain", 0, &server->drain_ms, error));
    TRY(host_start(&server->host, true, error));
    server->timer = evtimer_new(service_base(server->host.service), on_timer, server);
    if (!server->timer)
        return FAIL_MEMORY(error);
    log_event(LOG_INFO, "version " MUSTER_VERSION " is serving at %s",
              service_address(server->host.service));
    host_serve(&server->host);
    log_event(LOG_INFO, "stopping");
    event_free(server->timer);
    return 0;
}

int command_serve(char **argv)
{
    static const struct usage usage = {
        "serve [FLAGS]",
        "Runs an aggregator until it is told to stop. Unless flags say otherwise, it listens on\n"
        "127.0.0.1:" DEFAULT_PORT " and keeps its secret in ~/.config/muster/secret.",
        false,
    };
    struct server server = {{.listen = "127.0.0.1", .on_signal = on_signal}, DEFAULT_DRAIN_MS};
    const char *drain = NULL;
    struct flag flags[HOST_FLAGS + 1] = {
        [HOST_FLAGS] = {"--drain", "TIME", "how long SIGTERM waits for workers to end (5s)",
                        &drain},
    };
    host_describe_flags(&server.host, flags);
    struct muster_error error;
    int status = flags_parse(&usage, flags, COUNT_OF(flags), argv, &error);
    if (status == 0 && argv[0])
        status = FAIL(&error, MUSTER_E_INVALID, "serve takes only flags, not \"%s\"; see --help",
                      argv[0]);
    log_set_level(LOG_INFO);
    if (status == 0)
        status = serve(&server, drain, &error);
    host_stop(&server.host);
    return status == 0 ? EXIT_SUCCESS : cli_report(&error);
}
