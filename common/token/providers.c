#include "common/token/providers.h"

#include <openssl/crypto.h>
#include <pthread.h>

static OSSL_LIB_CTX *providers;

static void make_providers(void)
{
    providers = OSSL_LIB_CTX_new();
}

OSSL_LIB_CTX *own_providers(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_providers);
    return providers;
}
