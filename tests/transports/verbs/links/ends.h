/* Both ends of a verbs link in one process, with the test in place of the control connection. */
#ifndef TESTS_TRANSPORTS_VERBS_LINKS_ENDS_H
#define TESTS_TRANSPORTS_VERBS_LINKS_ENDS_H

#include "common/transport/ports.h"
#include "common/transport/transport.h"
#include "tests/support/c/stream.h"

#define RING_BYTES (128 * KIB)
#define WINDOW_BYTES MIB

struct end {
    struct rdma_settings settings; /* set by the test */
    struct link *link;
    struct link_params params;
};

struct ends {
    const char *host; /* the IPv4 address of the port that both use; NULL for MUSTER_TEST_HOST */
    struct end worker, aggregator;
};

/* The steps of connecting, in order. The functions that return a status report to `error`. */
int ends_request(struct ends *ends);
int ends_offer(struct ends *ends, const void *request);
int ends_await_offer(struct ends *ends);
int ends_establish(struct ends *ends);

/* All of them. */
int ends_connect(struct ends *ends);

/* Sends more than the window holds, and checks what arrives. */
void ends_carry_bytes(struct ends *ends);

/* Lets the links make progress, each only when its descriptor is ready, until one fails. Returns
 * its index. Those that are NULL are passed over. */
size_t await_failure(struct link **links, size_t count);

/* Closes those of the two that there are. */
void ends_close(struct ends *ends);

#endif
