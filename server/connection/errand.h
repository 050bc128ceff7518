/* A request that is answered later. Shared by errands.c and waits.c. */
#ifndef SERVER_CONNECTION_ERRAND_H
#define SERVER_CONNECTION_ERRAND_H

#include "server/connection/connection.h"
#include "server/dataset/result.h"

enum errand_kind { ERRAND_WAIT, ERRAND_EVAL, ERRAND_READ, ERRAND_POSTPONED };

enum errand_state { ERRAND_WAITING, ERRAND_RUNNING, ERRAND_DONE };

struct errand {
    struct errand *next;
    struct task task;
    struct aggregator *aggregator;
    struct connection *connection; /* NULL once cancelled, when the pool frees it instead */
    enum errand_kind kind;
    enum errand_state state;
    uint32_t request;
    struct handle handle;    /* what it works on, with the number that it is to make, or 0 */
    struct outcome *outcome; /* if the rows, and so the handle's result, are not to hand */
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
void errand_start(struct errand *errand);

/* waits.c: moves a wait on, if it can. Returns when to look again. */
int64_t wait_review(struct errand *errand, int64_t now);

#endif
