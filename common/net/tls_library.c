#include "common/net/tls_library.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "common/token/providers.h"

enum { EXIT_WAIT_MS = 1000 };

static struct {
    atomic_int callers; /* the threads between tls_library_enter and tls_library_leave */
    atomic_bool is_ending;
    SSL_CTX *_Atomic context;
    struct muster_error failure;
} library;

/* Asks OpenSSL not to free itself at exit, since the program's exit handlers may still close
 * workers. Only the first request to initialise OpenSSL decides that, hence a constructor. */
__attribute__((constructor)) static void keep_openssl_at_exit(void)
{
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
}

#if OPENSSL_VERSION_MAJOR < 4
/* Keeps Muster's threads out of OpenSSL, which calls this if it frees itself all the same. */
static void end_calls(void)
{
    library.is_ending = true;
    for (int64_t deadline = clock_ms() + EXIT_WAIT_MS; library.callers && clock_ms() < deadline;)
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
}
#endif

bool tls_library_enter(void)
{
    library.callers++;
    if (!library.is_ending)
        return true;
    library.callers--;
    return false;
}

void tls_library_leave(void)
{
    library.callers--;
}

/* Replaces each setting that openssl.cnf may have given the context, and that matters here. */
static bool configure(SSL_CTX *context)
{
    SSL_CTX_clear_options(context, UINT64_MAX);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_NO_COMPRESSION);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_security_level(context, 2);
    return SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
           SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) &&
           SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") &&
           SSL_CTX_set1_groups_list(context, "X25519") &&
           SSL_CTX_set1_sigalgs_list(context, "ECDSA+SHA256:rsa_pss_rsae_sha256:ed25519") &&
           SSL_CTX_set_num_tickets(context, 0) && SSL_CTX_set_block_padding(context, 0);
}

/* Makes library.context, or sets library.failure. */
static void make_context(void)
{
    SSL_CTX *context = SSL_CTX_new_ex(own_providers(), NULL, TLS_method());
    bool is_ready = context && configure(context);
#if OPENSSL_VERSION_MAJOR < 4 /* OpenSSL 4 does not free itself at exit, and lacks this call */
    is_ready = is_ready && OPENSSL_atexit(end_calls);
#endif
    if (is_ready) {
        library.context = context;
    } else {
        const char *reason = ERR_reason_error_string(ERR_peek_error());
        error_set(&library.failure, MUSTER_E_UNSUPPORTED,
                  "this host's OpenSSL cannot set up TLS 1.3 (%s); mend its openssl.cnf, or set "
                  "OPENSSL_CONF=/dev/null",
                  reason ? reason : "it gives no reason");
        SSL_CTX_free(context);
    }
    ERR_clear_error();
}

int tls_library_context(SSL_CTX **out, struct muster_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_context);
    *out = library.context;
    return error_copy(error, &library.failure);
}

int tls_library_check(struct muster_error *error)
{
    SSL_CTX *context;
    return tls_library_context(&context, error);
}

void tls_library_end_thread(void)
{
    if (library.context && tls_library_enter()) {
        OPENSSL_thread_stop();
        tls_library_leave();
    }
}
