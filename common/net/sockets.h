/* The real network: TCP sockets, and the HOST:PORT addresses that people type. */
#ifndef COMMON_NET_SOCKETS_H
#define COMMON_NET_SOCKETS_H

#include <net/if.h>
#include <stdbool.h>
#include <sys/socket.h>

#include "common/net/tls.h"

enum { MAX_ADDRESSES = 8, ADDRESS_TEXT_BYTES = 280 };

/* An IPv4 or IPv6 address, and a port. */
struct address {
    struct sockaddr_storage storage;
    socklen_t size;
};

/* The addresses of a list of HOST:PORT. */
struct sockets {
    struct address addresses[MAX_ADDRESSES];
    size_t address_count;
};

/* Initialises `sockets` to connect to `address`: "host", "host:port",
 * "[::1]:port" or ":port" (loopback), or several of those with commas between. Fails unless at
 * least one host resolves, which may block. `source` names the setting, for messages. */
int sockets_init(struct sockets *sockets, const char *address, const char *source,
                 struct muster_error *error);

/* Initialises `sockets` to connect to `address`, a comma-separated list of HOST:PORT, with no DNS
 * lookup. If any host is a name rather than an IP address, it only checks the list's form, and
 * leaves `sockets` with no addresses. `source` names the setting, for messages. */
int sockets_init_numeric(struct sockets *sockets, const char *address, const char *source,
                         struct muster_error *error);

/* Starts a connection, secured by the token, to address number `route` modulo how many there are.
 * It does not block, so a failure may not show until the first read. */
int sockets_connect(const struct sockets *sockets, uint32_t route, const struct token *token,
                    struct stream **out, struct muster_error *error);

/* Cuts the first entry off a comma-separated list, in place, and returns it without spaces around
 * it. `*list` is NULL after the last. Returns NULL if a list of several has an empty entry. */
char *address_list_next(char **list);

/* Sets a TCP socket's options: no Nagle's delay, and keepalives, so that firewalls do not drop an
 * idle connection. */
void socket_tune(int socket);

/* Gets a socket's own address, or with `peer` that of its other end. An IPv4 address never comes
 * back in IPv6 form. */
int socket_address(int socket, bool peer, struct address *out, struct muster_error *error);

/* Gets the name of the network interface that has a socket's own address. */
int socket_interface(int socket, char out[static IF_NAMESIZE], struct muster_error *error);

/* Copies `name` to `out` if it is an IPv4 or IPv6 address, and returns whether it was. `name` may
 * be NULL. */
bool address_from(const struct sockaddr *name, struct address *out);

/* The address's port, in host byte order. */
uint16_t address_port(const struct address *address);

/* Replaces the address's port, which is given in host byte order. */
void address_set_port(struct address *address, uint16_t port);

/* Whether the address is 0.0.0.0 or [::]. */
bool address_is_wildcard(const struct address *address);

/* Whether the address is an IPv6 link-local one, in fe80::/10. */
bool address_is_link_local(const struct address *address);

/* Whether two addresses are equal but for their ports. */
bool address_same_host(const struct address *a, const struct address *b);

/* Writes the address as "1.2.3.4:PORT" or "[::1]:PORT". */
void address_format(const struct address *address, char out[static ADDRESS_TEXT_BYTES]);

#endif
