#include "server/cli/notify.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/setting.h"
#include "server/base/log.h"

enum { MAX_STATUS_BYTES = 1024, SEND_TIMEOUT_SECONDS = 1, PINGS_A_PERIOD = 4 };

/* Sets the service manager's address from NOTIFY_SOCKET's value: a path, or @ and an abstract
 * name. */
static int parse_notify_socket(struct notifier *notifier, const char *name,
                               struct muster_error *error)
{
    size_t size = strlen(name);
    if ((name[0] != '/' && name[0] != '@') || size >= sizeof notifier->address.sun_path)
        return FAIL(error, MUSTER_E_INVALID,
                    "NOTIFY_SOCKET must begin with / or @ and be under %zu bytes; unset it to run "
                    "with no service manager",
                    sizeof notifier->address.sun_path);
    notifier->address.sun_family = AF_UNIX;
    memcpy(notifier->address.sun_path, name, size);
    if (name[0] == '@')
        notifier->address.sun_path[0] = '\0';
    notifier->address_size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size);
    return 0;
}

/* Sets how often to ping systemd's watchdog, from WATCHDOG_USEC, unless that is for another
 * process. */
static int read_watchdog_period(struct notifier *notifier, struct muster_error *error)
{
    const char *period = getenv("WATCHDOG_USEC");
    const char *process = getenv("WATCHDOG_PID");
    int64_t watched = getpid();
    if (period && process)
        TRY(setting_integer(process, "WATCHDOG_PID", 1, INT32_MAX, &watched, error));
    if (!period || watched != getpid())
        return 0;
    int64_t period_us;
    TRY(setting_integer(period, "WATCHDOG_USEC", 1, INT64_MAX, &period_us, error));
    notifier->watchdog_ms = MAX(period_us / 1000 / PINGS_A_PERIOD, 1);
    return 0;
}

int notifier_init(struct notifier *notifier, struct muster_error *error)
{
    *notifier = (struct notifier){0};
    const char *name = getenv("NOTIFY_SOCKET");
    if (!name || !*name)
        return 0;
    TRY(parse_notify_socket(notifier, name, error));
    return read_watchdog_period(notifier, error);
}

void notify(const struct notifier *notifier, const char *assignment, const char *status)
{
    if (!notifier->address_size)
        return;
    char message[MAX_STATUS_BYTES + 64];
    int size = snprintf(message, sizeof message, "%s\n", assignment ? assignment : "");
    if (status) /* a second line of it would be taken for an assignment */
        size += snprintf(message + size, sizeof message - (size_t)size, "STATUS=%.*s\n",
                         (int)MIN(strcspn(status, "\r\n"), MAX_STATUS_BYTES), status);

    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct timeval timeout = {SEND_TIMEOUT_SECONDS};
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) != 0 ||
        sendto(fd, message, (size_t)size, MSG_NOSIGNAL, (const struct sockaddr *)&notifier->address,
               notifier->address_size) < 0)
        log_event(LOG_WARNING, "cannot reach the service manager at NOTIFY_SOCKET: %m");
    if (fd >= 0)
        close(fd);
}
