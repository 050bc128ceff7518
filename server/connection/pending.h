/* A request that is answered later. Shared by pending_requests.c and waits.c. */
#ifndef SERVER_CONNECTION_PENDING_H
#define SERVER_CONNECTION_PENDING_H

#include "server/connection/connection.h"
#include "server/dataset/result.h"

enum pending_kind { PENDING_WAIT, PENDING_EVAL, PENDING_READ, PENDING_POSTPONED };

enum pending_state { PENDING_WAITING, PENDING_RUNNING, PENDING_DONE };

struct pending_request {
    struct pending_request *next;
    struct task task;
    struct aggregator *aggregator;
    struct connection *connection; /* NULL once cancelled, when the pool frees it instead */
    enum pending_kind kind;
    enum pending_state state;
    uint32_t request;
    struct handle handle;           /* what it works on, with the number that it is to make, or 0 */
    struct result_summary *outcome; /* if the rows, and so the handle's result, are not to hand */
    struct muster_error error;
    struct buffer input;  /* metrics, the indices of fields, or a postponed request's body */
    struct buffer output; /* the end of the reply: promised metrics, further ones, or rows */

    union {
        struct {
            struct wait_request wait;
            int64_t deadline;
        };
        size_t metric_count;
        int64_t first_row;
        uint32_t postponed_type;
    };
};

/* Hands it to the pool. */
void pending_start(struct pending_request *pending);

/* waits.c: moves a wait on, if it can. Returns when to look again. */
int64_t wait_review(struct pending_request *pending, int64_t now);

#endif
