#include "server/runtime/listening.h"

#include <errno.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/setting.h"
#include "common/transport/ports.h"
#include "server/base/log.h"

#define RDMA_HOST "@rdma"

enum {
    ACCEPT_WARNING_MS = 10000,
    MAX_RDMA_ADDRESSES = MAX_ADDRESSES / 2, /* places are kept for a worker that is on no rail */
};

struct listening {
    const char *flag;
    struct rdma_settings rdma;
    int sockets[MAX_ADDRESSES];
    size_t count;
    struct address offered[MAX_ADDRESSES];
    size_t offered_count;
};

/* Whether that host is already among the addresses that workers will be told. */
static bool is_offered(const struct listening *listening, const struct address *address)
{
    for (size_t i = 0; i < listening->offered_count; i++)
        if (address_same_host(&listening->offered[i], address))
            return true;
    return false;
}

/* Adds an address to those that workers will be told, unless its host is there already. */
static void add_offered_address(struct listening *listening, struct address address, uint16_t port)
{
    address_set_port(&address, port);
    if (listening->offered_count < MAX_ADDRESSES && !is_offered(listening, &address))
        listening->offered[listening->offered_count++] = address;
}

/* Adds to the addresses that workers will be told that of each running network interface, with
 * `port`. Leaves out loopback and link-local ones, and those not of `family` unless that is
 * AF_UNSPEC. */
static void offer_interface_addresses(struct listening *listening, int family, uint16_t port)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return;
    for (const struct ifaddrs *at = all; at; at = at->ifa_next) {
        struct address address;
        if ((at->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING &&
            address_from(at->ifa_addr, &address) && !address_is_link_local(&address) &&
            (family == AF_UNSPEC || family == address.storage.ss_family))
            add_offered_address(listening, address, port);
    }
    freeifaddrs(all);
}

/* For a listener on a wildcard address, adds this host's own addresses to those that workers will
 * be told, the ones with RDMA first. They are numeric, because other hosts often cannot resolve a
 * container's name. */
static void offer_own_addresses(struct listening *listening, const struct address *wildcard)
{
    uint16_t port = address_port(wildcard);
    int family = wildcard->storage.ss_family == AF_INET ? AF_INET : AF_UNSPEC;
    struct address rdma[MAX_RDMA_ADDRESSES];
    size_t count = ports_addresses("/sys", &listening->rdma, family, rdma, COUNT_OF(rdma));
    for (size_t i = 0; i < count; i++)
        add_offered_address(listening, rdma[i], port);
    offer_interface_addresses(listening, family, port);
    struct sockaddr_in loopback = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct address address;
    if (listening->offered_count == 0 && address_from((struct sockaddr *)&loopback, &address))
        add_offered_address(listening, address, port);
}

/* Sets `error` from errno after a failure to listen on the HOST:PORT `entry`, with the cure if
 * there is a usual one, and returns its code. */
static int explain_listen_failure(const struct listening *listening, const char *entry,
                                  struct muster_error *error)
{
    if (errno == EADDRINUSE)
        return FAIL(error, MUSTER_E_SYSTEM,
                    "%s is in use; give %s another port, or 0 for any free one", entry,
                    listening->flag);
    if (errno == EADDRNOTAVAIL)
        return FAIL(
            error, MUSTER_E_SYSTEM,
            "cannot listen on %s, which is no address of this host; give %s HOST:PORT, with "
            "0.0.0.0 as the host for all of them",
            entry, listening->flag);
    return FAIL_ERRNO(error, "cannot listen on %s", entry);
}

/* Opens a listening socket on one address, and notes what workers should be told to reach it.
 * `entry` is the address as the user wrote it, for errors. */
static int listen_on(struct listening *listening, struct address address, const char *entry,
                     struct muster_error *error)
{
    if (listening->count == MAX_ADDRESSES)
        return FAIL(error, MUSTER_E_INVALID, "%s takes at most %d addresses", listening->flag,
                    MAX_ADDRESSES);
    int fd = socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return FAIL_ERRNO(error, "cannot listen on %s", entry);
    listening->sockets[listening->count++] = fd;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (address.storage.ss_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (bind(fd, (struct sockaddr *)&address.storage, address.size) || listen(fd, SOMAXCONN))
        return explain_listen_failure(listening, entry, error);

    TRY(socket_address(fd, false, &address, error));
    if (address_is_wildcard(&address))
        offer_own_addresses(listening, &address);
    else
        add_offered_address(listening, address, address_port(&address));
    return 0;
}

/* Whether the host of `entry`, one HOST:PORT, is "@rdma". */
static bool is_on_rdma(const char *entry)
{
    return strcspn(entry, ":") == strlen(RDMA_HOST) &&
           strncmp(entry, RDMA_HOST, strlen(RDMA_HOST)) == 0;
}

/* Resolves `entry`, one HOST:PORT. For "@rdma", only the port means anything. */
static int parse_entry(const char *entry, const char *flag, struct sockets *out,
                       struct muster_error *error)
{
    return sockets_init(out, is_on_rdma(entry) ? entry + strlen(RDMA_HOST) : entry, flag, error);
}

int listening_first_port(const char *wanted, const char *flag, uint16_t *out,
                         struct muster_error *error)
{
    char text[ADDRESS_TEXT_BYTES];
    TRY(setting_trim(wanted, flag, text, sizeof text, error));
    char *rest = text;
    const char *entry = address_list_next(&rest);
    struct sockets parsed;
    TRY(parse_entry(entry ? entry : "", flag, &parsed, error));
    *out = address_port(&parsed.addresses[0]);
    return 0;
}

/* Listens on `entry`, one HOST:PORT. The host "@rdma" stands for the addresses of this machine's
 * active RDMA ports. */
static int listen_on_entry(struct listening *listening, const char *entry,
                           struct muster_error *error)
{
    struct sockets parsed;
    TRY(parse_entry(entry, listening->flag, &parsed, error));
    if (!is_on_rdma(entry))
        return listen_on(listening, parsed.addresses[0], entry, error);

    struct address rdma[MAX_RDMA_ADDRESSES];
    size_t count = ports_addresses("/sys", &listening->rdma, AF_UNSPEC, rdma, COUNT_OF(rdma));
    for (size_t i = 0; i < count; i++) {
        address_set_port(&rdma[i], address_port(&parsed.addresses[0]));
        if (!is_offered(listening, &rdma[i]))
            TRY(listen_on(listening, rdma[i], entry, error));
    }
    return 0;
}

/* Listens on each HOST:PORT of a list with commas. Fails if that opens no socket. */
static int listen_on_all_entries(struct listening *listening, const char *wanted,
                                 struct muster_error *error)
{
    char text[ADDRESS_TEXT_BYTES];
    TRY(setting_trim(wanted, listening->flag, text, sizeof text, error));
    for (char *rest = text; rest;) {
        const char *entry = address_list_next(&rest);
        if (!entry)
            return FAIL(error, MUSTER_E_INVALID, "%s has an empty entry: \"%s\"", listening->flag,
                        wanted);
        TRY(listen_on_entry(listening, entry, error));
    }
    if (listening->count == 0)
        return FAIL(error, MUSTER_E_SYSTEM, "cannot listen on %s: no RDMA port has an address",
                    wanted);
    return 0;
}

/* Writes the addresses that workers will be told as a list with commas, as many whole ones as
 * fit. */
static void format_offered(const struct listening *listening, char out[static ADDRESS_TEXT_BYTES])
{
    size_t used = 0;
    for (size_t i = 0; i < listening->offered_count; i++) {
        char entry[ADDRESS_TEXT_BYTES];
        address_format(&listening->offered[i], entry);
        if (used + strlen(entry) + 2 <= ADDRESS_TEXT_BYTES)
            used += (size_t)snprintf(out + used, ADDRESS_TEXT_BYTES - used, "%s%s", used ? "," : "",
                                     entry);
    }
}

int listening_open(const char *wanted, const char *flag, int sockets[static MAX_ADDRESSES],
                   size_t *count, char offered[static ADDRESS_TEXT_BYTES],
                   struct muster_error *error)
{
    struct listening listening = {flag};
    TRY(rdma_settings_load(&listening.rdma, error));
    int status = listen_on_all_entries(&listening, wanted, error);
    if (status != 0) {
        while (listening.count)
            close(listening.sockets[--listening.count]);
        return status;
    }
    memcpy(sockets, listening.sockets, sizeof listening.sockets);
    *count = listening.count;
    format_offered(&listening, offered);
    return 0;
}

void log_accept_failure(const char *what)
{
    static _Atomic int64_t quiet_until;
    struct muster_error cause;
    error_set_errno(&cause, "cannot accept %s", what);
    int64_t now = clock_ms();
    if (now < quiet_until)
        return;
    quiet_until = now + ACCEPT_WARNING_MS;
    log_event(LOG_WARNING, "%s", cause.message);
}
