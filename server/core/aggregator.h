/* What all connections share: jobs, with their launches, sessions and datasets.
 *
 * One lock guards it, and is held only for bookkeeping: rows are copied, checked, assembled and
 * scored outside it. Like the rest of server/core, this does no I/O and is told the time. */
#ifndef SERVER_CORE_AGGREGATOR_H
#define SERVER_CORE_AGGREGATOR_H

#include <pthread.h>

#include "common/transport/transport.h"
#include "server/base/pool.h"
#include "server/core/token.h"

/* Asks for a step function to be called soon, on the thread that owns it. Any thread may wake. */
struct waker {
    void (*wake)(struct waker *waker);
};

struct job {
    struct job *next;
    char name[MAX_JOB_NAME_BYTES + 1];
    struct launch *launches; /* the current one first */
    struct session *sessions;
    struct dataset *datasets; /* the newest first */
};

struct aggregator {
    /* Set before aggregator_init. */
    struct secret secret;
    int64_t lease_ms;
    size_t pinned_budget; /* for all windows together */
    struct pool *pool;
    struct network *network;
    transport_finder *find_transport;
    int (*random_bytes)(void *out, size_t size, struct muster_error *error);
    struct waker *ticker; /* for aggregator_tick */

    struct nonce identity; /* tells a restarted aggregator from this one */
    pthread_mutex_t lock;
    struct job *jobs;
    size_t pinned_size;
    struct connection *awaiting_join; /* those whose link will come as a second socket */
};

int aggregator_init(struct aggregator *aggregator, struct muster_error *error);

/* Call once every connection is freed and the pool is idle. */
void aggregator_free(struct aggregator *aggregator);

/* Ends the leases and join timeouts that are due. Returns when to call again, unless woken. */
int64_t aggregator_tick(struct aggregator *aggregator, int64_t now);

/* Whether any worker is connected, or any dataset still expects one. If so, says which. */
bool aggregator_is_needed(struct aggregator *aggregator, struct buffer *why);

/* With the lock held: finds a job, or adds it. Returns NULL if there is no memory. */
struct job *aggregator_job(struct aggregator *aggregator, const char *name);

#endif
