/* Muster's own set of OpenSSL's algorithms. */
#ifndef COMMON_TOKEN_PROVIDERS_H
#define COMMON_TOKEN_PROVIDERS_H

#include <openssl/types.h>

/* Returns a library context with OpenSSL's default provider, whichever providers openssl.cnf or the
 * host program choose. It is never freed. With no memory it is NULL, which means their choice. */
OSSL_LIB_CTX *own_providers(void);

#endif
