#include <signal.h>
#include <stdlib.h>

#include "common/protocol.h"
#include "server/base/log.h"
#include "server/cli/cli.h"

static void on_signal(struct host *host, int number, bool from_terminal)
{
    (void)from_terminal;
    if (number != SIGCHLD)
        host_interrupt(host);
}

int command_serve(char **argv)
{
    static const struct usage usage = {
        "serve [FLAGS]",
        "Runs an aggregator until it is told to stop. Unless flags say otherwise, it listens on\n"
        "127.0.0.1:" DEFAULT_PORT " and keeps its secret in ~/.config/muster/secret.",
        false,
    };
    struct host host = {.listen = "127.0.0.1", .on_signal = on_signal};
    struct flag flags[HOST_FLAGS];
    host_describe_flags(&host, flags);
    struct muster_error error;
    int status = flags_parse(&usage, flags, COUNT_OF(flags), argv, &error);
    if (status == 0 && argv[0])
        status = FAIL(&error, MUSTER_E_INVALID, "serve takes only flags, not \"%s\"; see --help",
                      argv[0]);
    log_set_level(LOG_INFO);
    if (status == 0)
        status = host_start(&host, true, &error);
    if (status == 0) {
        log_event(LOG_INFO, "version " MUSTER_VERSION " is serving at %s",
                  service_address(host.service));
        host_serve(&host);
        log_event(LOG_INFO, "stopping");
    }
    host_stop(&host);
    return status == 0 ? EXIT_SUCCESS : cli_report(&error);
}
