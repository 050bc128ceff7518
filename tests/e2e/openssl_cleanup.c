/* A host program that had initialised OpenSSL first frees it at exit, while workers' threads run.
 */
#include <openssl/crypto.h>

#include "tests/e2e/cases.h"

SERVED(openssl_cleanup, a_worker_calls_openssl_no_more, LONG_LEASE)
{
    muster_worker *worker;
    OK(muster_connect(MUSTER_OPTIONS(.address = server.address, .token = server.token,
                                     .world_size = 1, .transport = "tcp"),
                      &worker, &error));
    muster_dataset *dataset = open_on(worker, "val", NULL);
    OPENSSL_cleanup();
    PUSH(dataset, 1, I64("id", 1));
    AWAIT(muster_flush(dataset, 1, &error) == MUSTER_E_TIMEOUT &&
          strstr(error.message, "the process is exiting"));
    EQUAL(muster_close(worker, 0, &error), MUSTER_E_TIMEOUT);
}
