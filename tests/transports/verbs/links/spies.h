/* Functions of libibverbs and librdmacm that the verbs module finds in the test program. Each notes
 * what it is asked, and passes the call on. */
#ifndef TESTS_TRANSPORTS_VERBS_LINKS_SPIES_H
#define TESTS_TRANSPORTS_VERBS_LINKS_SPIES_H

#include <infiniband/verbs.h>
#include <stdbool.h>

extern struct spies {
    /* Set by the test, for what Soft-RoCE on a new kernel does not do. */
    bool is_old_kernel; /* it does not copy pinned pages at a fork */
    int route_timeouts; /* how many times the subnet manager does not answer */

    struct ibv_qp *newest_queue_pair;
    size_t relaxed_bytes; /* registered with relaxed ordering */
    int cm_connects;
    int fork_inits; /* before the first queue pair */
} spies;

#endif
