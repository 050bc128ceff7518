#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/setting.h"
#include "common/wire/protocol.h"
#include "server/base/log.h"
#include "server/cli/cli.h"
#include "server/cli/notify.h"
#include "server/runtime/loop.h"

enum { DRAIN_CHECK_MS = 10 };

struct server {
    struct host host;
    const char *drain, *no_journal; /* from flags */
    int64_t drain_ms;
    int64_t stop_at; /* 0 until it is told to stop */
    struct event *timer;
    struct notifier notifier;
    struct event *watchdog;
};

/* Pings the service manager's watchdog, and sets the timer for the next ping. It first takes and
 * releases each job's lock, so that the pings stop if this thread is stuck, or any thread that
 * holds a job's lock. */
static void on_watchdog(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct server *server = context;
    struct buffer why = {0};
    service_is_needed(server->host.service, &why);
    buffer_free(&why);
    notify(&server->notifier, "WATCHDOG=1", NULL);
    timer_start(server->watchdog, server->notifier.watchdog_ms);
}

/* Tells the log and the service manager that the aggregator is serving, and starts any watchdog
 * pings. */
static void announce_ready(struct server *server)
{
    const char *address = service_address(server->host.service);
    log_event(LOG_INFO, "version " MUSTER_VERSION " is serving at %s", address);
    if (!server->no_journal)
        log_event(LOG_INFO, "its journal is in %s", server->host.storage.data_dir);
    host_log_transports(&server->host);
    char status[ADDRESS_TEXT_BYTES + 16];
    snprintf(status, sizeof status, "Serving at %s", address);
    notify(&server->notifier, "READY=1", status);
    if (server->notifier.watchdog_ms)
        timer_start(server->watchdog, 0);
}

/* Stops the aggregator once no worker needs it or --drain has run out. Until then it sets its timer
 * again. */
static void stop_if_drained(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct server *server = context;
    bool busy = service_drain(server->host.service);
    if (busy && clock_ms() < server->stop_at) {
        timer_start(server->timer, DRAIN_CHECK_MS);
        return;
    }
    if (busy && (server->no_journal || server->drain_ms))
        log_event(LOG_WARNING, "workers are still connected, and --drain allows them no longer");
    host_interrupt(&server->host);
}

/* On the first SIGTERM, begins to drain: the aggregator stops once its workers are done or --drain
 * runs out. A second SIGTERM, a SIGINT or a SIGHUP stops it at once. Other signals, such as a
 * scheduler's warning to a job, are ignored. */
static void on_signal(struct host *host, int number)
{
    struct server *server = CONTAINER_OF(host, struct server, host);
    if (number != SIGTERM && number != SIGINT && number != SIGHUP)
        return;
    if (number != SIGTERM || server->stop_at) {
        host_interrupt(host);
        return;
    }
    service_drain(host->service);
    log_event(LOG_INFO, "draining");
    notify(&server->notifier, "STOPPING=1", "Draining");
    server->stop_at = clock_ms() + server->drain_ms;
    timer_start(server->timer, 0);
}

/* Decides whether the journal is the default one, and fails if flags contradict each other. */
static int choose_journal(struct server *server, struct muster_error *error)
{
    struct storage_flags *storage = &server->host.storage;
    if (server->no_journal && (storage->data_dir || storage->fsync))
        return FAIL(error, MUSTER_E_INVALID, "%s is for a journal, so leave out it or --no-journal",
                    storage->data_dir ? "--data-dir" : "--fsync");
    storage->has_default_journal = !server->no_journal && !storage->data_dir;
    return 0;
}

/* Starts the aggregator, and serves until a signal stops it. */
static int serve_until_stopped(struct server *server, struct muster_error *error)
{
    TRY(choose_journal(server, error));
    if (server->drain)
        TRY(setting_duration(server->drain, "--drain", 0, &server->drain_ms, error));
    if (server->host.storage.data_dir) /* each worker can go on with the next aggregator */
        server->drain_ms = 0;
    notify(&server->notifier, NULL, server->no_journal ? "Starting" : "Recovering");
    TRY(host_start(&server->host, false, error));
    server->timer = evtimer_new(service_base(server->host.service), stop_if_drained, server);
    server->watchdog = evtimer_new(service_base(server->host.service), on_watchdog, server);
    if (!server->timer || !server->watchdog)
        return FAIL_MEMORY(error);
    announce_ready(server);
    host_serve(&server->host);
    log_event(LOG_INFO, "stopping");
    notify(&server->notifier, "STOPPING=1", "Stopping");
    return 0;
}

int command_serve(char **argv)
{
    static const struct usage usage = {
        "serve [FLAGS]",
        "Runs an aggregator until it is told to stop. Unless flags say otherwise, it listens on\n"
        "127.0.0.1:" DEFAULT_PORT ", keeps its secret in ~/.config/muster/secret, and\n"
        "journals everything under ~/.local/state/muster, where a restart finds it.",
        false,
    };
    struct server server = {{.listen = "127.0.0.1", .on_signal = on_signal}};
    struct flag flags[HOST_FLAGS + 2] = {
        [HOST_FLAGS] = {"--drain", "TIME", "without --data-dir, SIGTERM's wait for workers (0)",
                        &server.drain},
        {"--no-journal", NULL, "keep nothing across a restart", &server.no_journal},
    };
    host_describe_flags(&server.host, flags);
    struct muster_error error;
    int status = notifier_init(&server.notifier, &error);
    if (status == 0)
        status = flags_parse(&usage, flags, COUNT_OF(flags), argv, &error);
    if (status == 0 && argv[0])
        status = FAIL(&error, MUSTER_E_INVALID, "serve takes only flags, not \"%s\"; see --help",
                      argv[0]);
    log_set_level(LOG_INFO);
    if (status == 0)
        status = serve_until_stopped(&server, &error);
    if (status != 0)
        notify(&server.notifier, NULL, error.message);
    if (server.timer)
        event_free(server.timer);
    if (server.watchdog)
        event_free(server.watchdog);
    return host_stop(&server.host, status == 0 ? EXIT_SUCCESS : host_report_error(&error));
}
