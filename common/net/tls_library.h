/* The process's one TLS configuration, and OpenSSL's lifetime. The host program may use the same
 * OpenSSL, with settings of its own. */
#ifndef COMMON_NET_TLS_LIBRARY_H
#define COMMON_NET_TLS_LIBRARY_H

#include <openssl/types.h>
#include <stdbool.h>

#include "common/base/error.h"

/* Begins a run of calls to OpenSSL, which tls_library_leave ends. Returns false, and begins
 * nothing, if the process is exiting and OpenSSL has begun to free itself. */
bool tls_library_enter(void);
void tls_library_leave(void);

/* Gives the context of all connections, which the first call makes. Call it after
 * tls_library_enter. Fails with MUSTER_E_UNSUPPORTED if this host's OpenSSL cannot be set up. */
int tls_library_context(SSL_CTX **out, struct muster_error *error);

/* Sets OpenSSL up now, for a program that should fail at its start if that cannot be done. */
int tls_library_check(struct muster_error *error);

/* Frees what OpenSSL keeps for this thread. The thread's end does that too, but at a moment when
 * the process may be forking or exiting. */
void tls_library_end_thread(void);

#endif
