#include "common/sockets.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/protocol.h"
#include "common/setting.h"

enum {
    KEEPALIVE_IDLE_SECONDS = 60
};

static int failed_connection(struct muster_error *error)
{
    char room[128];
    return FAIL(error, MUSTER_E_DISCONNECTED, "%s", strerror_r(errno, room, sizeof room));
}

static int count_moved(ssize_t moved, size_t *count, struct muster_error *error)
{
    if (moved < 0 && errno != EAGAIN && errno != EINTR)
        return failed_connection(error);
    *count = (size_t)MAX(moved, 0);
    return 0;
}

static int sockets_connect(struct network *network, uint32_t route, int *out,
                           struct muster_error *error)
{
    struct sockets *sockets = CONTAINER_OF(network, struct sockets, network);
    const struct address *address = &sockets->addresses[route % sockets->address_count];
    int fd = socket(address->storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return FAIL_ERRNO(error, "cannot make a socket");
    socket_tune(fd);
    if (connect(fd, (const struct sockaddr *)&address->storage, address->size) != 0 &&
        errno != EINPROGRESS) {
        int status = failed_connection(error);
        close(fd);
        return status;
    }
    *out = fd;
    return 0;
}

static int sockets_read(struct network *network, int socket, void *bytes, size_t size,
                        size_t *count, struct muster_error *error)
{
    (void)network;
    ssize_t moved = recv(socket, bytes, size, 0);
    if (moved == 0)
        return FAIL(error, MUSTER_E_DISCONNECTED, "the connection was closed");
    return count_moved(moved, count, error);
}

static int sockets_write(struct network *network, int socket, const void *bytes, size_t size,
                         size_t *count, struct muster_error *error)
{
    (void)network;
    return count_moved(send(socket, bytes, size, MSG_NOSIGNAL), count, error);
}

static void sockets_close(struct network *network, int socket)
{
    (void)network;
    close(socket);
}

/* Splits `text` in place. An IPv6 address needs its brackets only when a port follows. */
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

int sockets_init(struct sockets *sockets, const char *address, const char *source,
                 struct muster_error *error)
{
    char text[ADDRESS_TEXT_BYTES];
    TRY(setting_trim(address, source, text, sizeof text, error));
    const char *host;
    const char *port;
    if (!split_address(text, &host, &port))
        return FAIL(error, MUSTER_E_INVALID,
                    "%s must be HOST:PORT, such as node1:" DEFAULT_PORT " or [::1]:" DEFAULT_PORT
                    ", not \"%s\"",
                    source, address);

    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    int status = getaddrinfo(host, port, &hints, &found);
    if (status != 0)
        return FAIL(error, MUSTER_E_DISCONNECTED, "cannot resolve \"%s\", the host in %s: %s", host,
                    source, gai_strerror(status));
    *sockets =
        (struct sockets){.network = {sockets_connect, sockets_read, sockets_write, sockets_close}};
    for (struct addrinfo *at = found; at && sockets->address_count < MAX_ADDRESSES;
         at = at->ai_next) {
        struct address *next = &sockets->addresses[sockets->address_count++];
        memcpy(&next->storage, at->ai_addr, at->ai_addrlen);
        next->size = at->ai_addrlen;
    }
    freeaddrinfo(found);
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

void address_format(const struct address *address, char out[static ADDRESS_TEXT_BYTES])
{
    char host[128] = "?";
    getnameinfo((const struct sockaddr *)&address->storage, address->size, host, sizeof host, NULL,
                0, NI_NUMERICHOST);
    bool six = address->storage.ss_family == AF_INET6;
    snprintf(out, ADDRESS_TEXT_BYTES, "%s%s%s:%u", six ? "[" : "", host, six ? "]" : "",
             address_port(address));
}
