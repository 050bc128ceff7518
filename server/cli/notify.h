/* Tells a service manager how the aggregator is doing, by the protocol of sd_notify(3). Without
 * NOTIFY_SOCKET there is no manager, and nothing is sent. */
#ifndef SERVER_CLI_NOTIFY_H
#define SERVER_CLI_NOTIFY_H

#include <sys/socket.h>
#include <sys/un.h>

#include "common/base/error.h"

struct notifier {
    struct sockaddr_un address;
    socklen_t address_size; /* 0 if there is no manager */
    int64_t watchdog_ms;    /* how often to send WATCHDOG=1, or 0 for never */
};

/* Finds the service manager's socket and watchdog period, from NOTIFY_SOCKET, WATCHDOG_USEC and
 * WATCHDOG_PID. */
int notifier_init(struct notifier *notifier, struct muster_error *error);

/* Sends the service manager `assignment`, such as "READY=1", and a status line for people. Either
 * may be NULL. A failure is only logged: workers need the aggregator whether or not its manager
 * listens. */
void notify(const struct notifier *notifier, const char *assignment, const char *status);

#endif
