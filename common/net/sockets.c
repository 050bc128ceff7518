#include "common/net/sockets.h"

#include <errno.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/setting.h"
#include "common/wire/protocol.h"

enum {
    KEEPALIVE_IDLE_SECONDS = 60,
    SYN_RETRIES_WITH_OTHER_ADDRESSES = 1 /* 3 seconds in all */
};

/* Reports errno as MUSTER_E_DISCONNECTED. */
static int fail_disconnected(struct muster_error *error)
{
    char text[128];
    return FAIL(error, MUSTER_E_DISCONNECTED, "%s", strerror_r(errno, text, sizeof text));
}

int sockets_connect(const struct sockets *sockets, uint32_t route, const struct token *token,
                    struct stream **out, struct muster_error *error)
{
    const struct address *address = &sockets->addresses[route % sockets->address_count];
    int fd = socket(address->storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 && errno == EAFNOSUPPORT) /* another of the addresses may do */
        return fail_disconnected(error);
    if (fd < 0)
        return FAIL_ERRNO(error, "cannot make a socket");
    socket_tune(fd);
    if (sockets->address_count > 1)
        setsockopt(fd, IPPROTO_TCP, TCP_SYNCNT, &(int){SYN_RETRIES_WITH_OTHER_ADDRESSES},
                   sizeof(int));
    if (connect(fd, (const struct sockaddr *)&address->storage, address->size) != 0 &&
        errno != EINPROGRESS) {
        int status = fail_disconnected(error);
        close(fd);
        return status;
    }
    return tls_connect(fd, token, out, error);
}

/* Splits "HOST:PORT" in place, with defaults for a missing part, and returns whether it is well
 * formed. An IPv6 address needs its brackets only when a port follows. */
static bool split_address(char *text, const char **host, const char **port)
{
    char *colon = strrchr(text, ':');
    *host = text;
    if (text[0] == '[') {
        char *bracket = strchr(text, ']');
        if (!bracket || (bracket[1] && bracket + 1 != colon))
            return false;
        colon = bracket[1] ? colon : NULL;
        *bracket = '\0';
        *host = text + 1;
    } else if (colon != strchr(text, ':')) {
        colon = NULL;
    }
    *port = colon ? colon + 1 : DEFAULT_PORT;
    if (colon)
        *colon = '\0';
    if (!**host)
        *host = "127.0.0.1";
    int64_t number;
    return !strchr(*host, '/') && setting_integer(*port, "", 0, UINT16_MAX, &number, NULL) == 0;
}

char *address_list_next(char **list)
{
    char *entry = strsep(list, ",");
    entry += strspn(entry, " ");
    for (size_t size = strlen(entry); size && entry[size - 1] == ' ';)
        entry[--size] = '\0';
    bool last_is_empty = *list && !**list;
    return (*list && !*entry) || last_is_empty ? NULL : entry;
}

/* Resolves one host with getaddrinfo and those `flags`, and appends its addresses to `sockets`, up
 * to MAX_ADDRESSES in all. Returns getaddrinfo's status. */
static int add_addresses(struct sockets *sockets, const char *host, const char *port, int flags)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV | flags};
    struct addrinfo *found;
    TRY(getaddrinfo(host, port, &hints, &found));
    for (struct addrinfo *at = found; at && sockets->address_count < MAX_ADDRESSES;
         at = at->ai_next)
        sockets->address_count +=
            address_from(at->ai_addr, &sockets->addresses[sockets->address_count]);
    freeaddrinfo(found);
    return 0;
}

/* Initialises `sockets` with the addresses of a comma-separated list of HOST:PORT, which
 * getaddrinfo resolves with `flags`. Fails only for a malformed list; a host that does not resolve
 * is described in `unresolved` instead. `source` names the setting, for messages. */
static int resolve_address_list(struct sockets *sockets, const char *address, const char *source,
                                int flags, struct muster_error *unresolved,
                                struct muster_error *error)
{
    char text[ADDRESS_TEXT_BYTES];
    TRY(setting_trim(address, source, text, sizeof text, error));
    *sockets = (struct sockets){0};
    for (char *rest = text; rest;) {
        char *entry = address_list_next(&rest);
        const char *host;
        const char *port;
        if (!entry || !split_address(entry, &host, &port))
            return FAIL(error, MUSTER_E_INVALID,
                        "%s must be HOST:PORT, such as node1:" DEFAULT_PORT
                        " or [::1]:" DEFAULT_PORT ", or a list of those, not \"%s\"",
                        source, address);
        int status = add_addresses(sockets, host, port, flags);
        if (status != 0)
            error_set(unresolved, MUSTER_E_DISCONNECTED,
                      "cannot resolve \"%s\", the host in %s: %s", host, source,
                      gai_strerror(status));
    }
    return 0;
}

int sockets_init(struct sockets *sockets, const char *address, const char *source,
                 struct muster_error *error)
{
    struct muster_error unresolved = {0};
    TRY(resolve_address_list(sockets, address, source, 0, &unresolved, error));
    return sockets->address_count ? 0 : error_copy(error, &unresolved);
}

int sockets_init_numeric(struct sockets *sockets, const char *address, const char *source,
                         struct muster_error *error)
{
    struct muster_error unresolved = {0};
    TRY(resolve_address_list(sockets, address, source, AI_NUMERICHOST, &unresolved, error));
    if (unresolved.code)
        sockets->address_count = 0;
    return 0;
}

void socket_tune(int socket)
{
    const int on = 1;
    const int idle = KEEPALIVE_IDLE_SECONDS;
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    setsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &idle, sizeof idle);
}

int socket_address(int socket, bool peer, struct address *out, struct muster_error *error)
{
    *out = (struct address){.size = sizeof out->storage};
    struct sockaddr *name = (struct sockaddr *)&out->storage;
    if ((peer ? getpeername(socket, name, &out->size) : getsockname(socket, name, &out->size)) != 0)
        return FAIL_ERRNO(error, "cannot get a socket's address");

    struct sockaddr_in6 six;
    memcpy(&six, &out->storage, sizeof six);
    if (six.sin6_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&six.sin6_addr)) {
        struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = six.sin6_port};
        memcpy(&four.sin_addr, &six.sin6_addr.s6_addr[12], sizeof four.sin_addr);
        *out = (struct address){.size = sizeof four};
        memcpy(&out->storage, &four, sizeof four);
    }
    return 0;
}

int socket_interface(int socket, char out[static IF_NAMESIZE], struct muster_error *error)
{
    struct address own;
    TRY(socket_address(socket, false, &own, error));
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return FAIL_ERRNO(error, "cannot list the network interfaces");
    /* Loopback answers to more addresses than it lists. An alias, "eth0:1", is on "eth0". */
    const char *name = "lo";
    for (const struct ifaddrs *at = all; at; at = at->ifa_next) {
        struct address address;
        if (address_from(at->ifa_addr, &address) && address_same_host(&address, &own))
            name = at->ifa_name;
    }
    snprintf(out, IF_NAMESIZE, "%.*s", (int)strcspn(name, ":"), name);
    freeifaddrs(all);
    return 0;
}

bool address_from(const struct sockaddr *name, struct address *out)
{
    if (!name || (name->sa_family != AF_INET && name->sa_family != AF_INET6))
        return false;
    bool six = name->sa_family == AF_INET6;
    *out = (struct address){.size = six ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in)};
    memcpy(&out->storage, name, out->size);
    return true;
}

_Static_assert(offsetof(struct sockaddr_in, sin_port) == offsetof(struct sockaddr_in6, sin6_port),
               "both families keep the port in one place");

uint16_t address_port(const struct address *address)
{
    return ntohs(((const struct sockaddr_in *)&address->storage)->sin_port);
}

void address_set_port(struct address *address, uint16_t port)
{
    ((struct sockaddr_in *)&address->storage)->sin_port = htons(port);
}

bool address_is_wildcard(const struct address *address)
{
    if (address->storage.ss_family == AF_INET)
        return ((const struct sockaddr_in *)&address->storage)->sin_addr.s_addr == INADDR_ANY;
    return IN6_IS_ADDR_UNSPECIFIED(&((const struct sockaddr_in6 *)&address->storage)->sin6_addr);
}

bool address_is_link_local(const struct address *address)
{
    const struct sockaddr_in6 *six = (const struct sockaddr_in6 *)&address->storage;
    return six->sin6_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&six->sin6_addr);
}

bool address_same_host(const struct address *a, const struct address *b)
{
    if (a->storage.ss_family != b->storage.ss_family)
        return false;
    if (a->storage.ss_family == AF_INET)
        return ((const struct sockaddr_in *)&a->storage)->sin_addr.s_addr ==
               ((const struct sockaddr_in *)&b->storage)->sin_addr.s_addr;
    return IN6_ARE_ADDR_EQUAL(&((const struct sockaddr_in6 *)&a->storage)->sin6_addr,
                              &((const struct sockaddr_in6 *)&b->storage)->sin6_addr);
}

void address_format(const struct address *address, char out[static ADDRESS_TEXT_BYTES])
{
    char host[128] = "?";
    getnameinfo((const struct sockaddr *)&address->storage, address->size, host, sizeof host, NULL,
                0, NI_NUMERICHOST);
    bool six = address->storage.ss_family == AF_INET6;
    snprintf(out, ADDRESS_TEXT_BYTES, "%s%s%s:%u", six ? "[" : "", host, six ? "]" : "",
             address_port(address));
}
