/* The real network: TCP sockets, and the HOST:PORT addresses that people type. */
#ifndef COMMON_NET_SOCKETS_H
#define COMMON_NET_SOCKETS_H

#include <net/if.h>
#include <stdbool.h>
#include <sys/socket.h>

#include "common/wire/network.h"

enum { MAX_ADDRESSES = 8, ADDRESS_TEXT_BYTES = 280 };

struct address {
    struct sockaddr_storage storage;
    socklen_t size;
};

struct sockets {
    struct network network;
    struct address addresses[MAX_ADDRESSES];
    size_t address_count;
};

/* With no address, it serves only sockets that were accepted. */
void sockets_init_empty(struct sockets *sockets);

/* Resolves "host", "host:port", "[::1]:port" or ":port" (loopback), or several of those with commas
 * between. One host that resolves is enough. `source` names the setting. This may block. */
int sockets_init(struct sockets *sockets, const char *address, const char *source,
                 struct muster_error *error);

/* The same without blocking. If any host is a name, it only checks the form, and finds none. */
int sockets_init_numeric(struct sockets *sockets, const char *address, const char *source,
                         struct muster_error *error);

/* Cuts the first entry off a list, leaving NULL after the last. Returns NULL for an empty entry of
 * a list that has several. */
char *address_list_next(char **list);

/* Turns off Nagle's delay, and keeps an idle connection known to firewalls. */
void socket_tune(int socket);

/* This end of a socket, or the other. An IPv4 address never comes back in IPv6 form. */
int socket_address(int socket, bool peer, struct address *out, struct muster_error *error);

/* The interface that has the address of this end of a socket. */
int socket_interface(int socket, char out[static IF_NAMESIZE], struct muster_error *error);

/* False unless `name`, which may be NULL, is an IPv4 or IPv6 address. */
bool address_from(const struct sockaddr *name, struct address *out);

uint16_t address_port(const struct address *address);
void address_set_port(struct address *address, uint16_t port);
bool address_is_wildcard(const struct address *address);
bool address_is_link_local(const struct address *address);
bool address_same_host(const struct address *a, const struct address *b);
void address_format(const struct address *address, char out[static ADDRESS_TEXT_BYTES]);

#endif
