/* A host program that had initialised OpenSSL first frees it at exit, while workers' threads run.
 */
#include <openssl/crypto.h>

#include "tests/e2e/cases.h"

#if OPENSSL_VERSION_MAJOR < 4 /* OpenSSL 4 does not free itself at exit */
static bool is_openssl_freed;

/* LeakSanitizer's hook. OpenSSL's objects cannot be freed once it has freed itself. */
// NOLINTNEXTLINE(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the sanitizer's name
__attribute__((visibility("default"))) int __lsan_is_turned_off(void)
{
    return is_openssl_freed;
}

SERVED(openssl_cleanup, a_worker_calls_openssl_no_more, LONG_LEASE)
{
    muster_worker *worker;
    OK(muster_connect(MUSTER_OPTIONS(.address = server.address, .token = server.token,
                                     .world_size = 1, .transport = "tcp"),
                      &worker, &error));
    muster_dataset *dataset = open_on(worker, "val", NULL);
    OPENSSL_cleanup();
    is_openssl_freed = true;
    PUSH(dataset, 1, I64("id", 1));
    AWAIT(muster_flush(dataset, 1, &error) == MUSTER_E_TIMEOUT &&
          strstr(error.message, "the process is exiting"));
    EQUAL(muster_close(worker, 0, &error), MUSTER_E_TIMEOUT);
}
#endif
