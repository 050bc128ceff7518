/* The real network: TCP sockets, and the HOST:PORT addresses that people type. */
#ifndef COMMON_SOCKETS_H
#define COMMON_SOCKETS_H

#include <sys/socket.h>

#include "common/network.h"

enum {
    MAX_ADDRESSES = 8,
    ADDRESS_TEXT_BYTES = 280
};

struct address {
    struct sockaddr_storage storage;
    socklen_t size;
};

struct sockets {
    struct network network;
    struct address addresses[MAX_ADDRESSES];
    size_t address_count;
};

/* Resolves "host", "host:port", "[::1]:port" or ":port" (loopback). `source` names the setting. */
int sockets_init(struct sockets *sockets, const char *address, const char *source,
                 struct muster_error *error);

/* Turns off Nagle's delay, and keeps an idle connection known to firewalls. */
void socket_tune(int socket);

/* This end of a socket, or the other. An IPv4 address never comes back in IPv6 form. */
int socket_address(int socket, bool peer, struct address *out, struct muster_error *error);

uint16_t address_port(const struct address *address);
void address_set_port(struct address *address, uint16_t port);
bool address_is_wildcard(const struct address *address);
void address_format(const struct address *address, char out[static ADDRESS_TEXT_BYTES]);

#endif
