/* A stream of TLS 1.3 on a non-blocking socket. The token's claims are the pre-shared identity and
 * its MAC is the key, with ephemeral keys on top. Reads drive the handshake, and no byte moves
 * either way until the peer has proved that it has the key. Reads and writes clear the thread's
 * OpenSSL error queue, so call them only on Muster's own threads. */
#ifndef COMMON_NET_TLS_H
#define COMMON_NET_TLS_H

#include "common/token/token.h"
#include "common/wire/network.h"

/* Makes the client's end of a stream, with a copy of the token. Takes over the socket, which may
 * still be connecting, and closes it after a failure. */
int tls_connect(int socket, const struct token *token, struct stream **out,
                struct muster_error *error);

/* Makes the aggregator's end of a stream, which accepts any token that the keyring's secrets made,
 * expired or not. Takes over the socket, and closes it after a failure. */
int tls_accept(int socket, struct keyring *keyring, struct stream **out,
               struct muster_error *error);

#endif
