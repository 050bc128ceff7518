/* What all connections share: jobs, with their launches, sessions and datasets.
 *
 * One lock guards it, and is held only for bookkeeping: rows are copied, checked, assembled and
 * scored outside it. Like the rest of server/core, this does no I/O and is told the time. */
#ifndef SERVER_JOB_AGGREGATOR_H
#define SERVER_JOB_AGGREGATOR_H

#include <pthread.h>

#include "common/compute/pool.h"
#include "common/token/token.h"
#include "common/transport/transport.h"
#include "server/base/stats.h"
#include "server/journal/journal.h"

/* Asks for a step function to be called soon, on the thread that owns it. Any thread may wake. */
struct waker {
    void (*wake)(struct waker *waker);
};

/* Takes over a socket on which a query has come, to answer it and close. Any thread may call. */
struct query_handler {
    void (*adopt)(struct query_handler *query_handler, int socket, const struct admin_query *query);
};

struct job {
    struct job *next;
    struct aggregator *aggregator;
    char name[MAX_JOB_NAME_BYTES + 1];
    struct launch *launches; /* the current one first */
    struct session *sessions;
    struct dataset *datasets; /* the newest first */
    struct dataset *removed;  /* until nothing refers to them */
    int64_t idle_since;       /* NEVER while it has sessions */
    struct flow flow;

    /* What its quotas count. */
    uint64_t bytes; /* of rows, with the pushes that are arriving */
    uint64_t dataset_count;
    uint64_t session_count;
};

/* How long things are kept, and how much one job may have. Zero sets no bound. */
struct policy {
    uint64_t max_in_memory; /* the closed datasets of each name whose rows stay in memory */
    int64_t retain_ms;      /* a dataset is removed this long after it settles */
    int64_t expire_ms; /* a job is, this long after its last worker; with a journal, if empty */
    uint64_t job_bytes;
    uint64_t job_datasets;
    uint64_t job_connections;
};

struct aggregator {
    /* Set before aggregator_init. */
    struct secret secret;
    int64_t lease_ms;
    size_t pinned_budget; /* for all windows together */
    struct policy policy;
    bool embedded;           /* it ends with the job */
    struct disk *disk;       /* for rows that are not in memory */
    struct journal *journal; /* on that disk, or NULL */
    int64_t epoch_ms;        /* what makes a time one since 1970 */
    struct pool *pool;
    struct network *network;
    transport_finder *find_transport;
    int (*random_bytes)(void *out, size_t size, struct muster_error *error);
    struct waker *ticker;                /* for aggregator_tick */
    struct query_handler *query_handler; /* or NULL */

    struct nonce identity; /* tells a restarted aggregator from this one */
    _Atomic int64_t tick_due_at;
    _Atomic int64_t resumed_at; /* after this process was last found to have been suspended */
    pthread_mutex_t lock;
    struct job *jobs;
    bool draining;
    size_t pinned_size;
    struct stats stats;
    struct flow flow;
    struct connection *awaiting_join; /* those whose link will come as a second socket */
};

int aggregator_init(struct aggregator *aggregator, struct muster_error *error);

/* recovery.c: takes up what the journal holds. Call before any connection is stepped, and then
 * aggregator_begin_leases, since workers cannot be heard meanwhile. */
int aggregator_recover(struct aggregator *aggregator, int64_t now, struct muster_error *error);
void aggregator_begin_leases(struct aggregator *aggregator, int64_t now);

/* Call once every connection is freed and the pool is idle. */
void aggregator_free(struct aggregator *aggregator);

/* Ends the leases and join timeouts that are due, and removes what is no longer to be kept.
 * Returns when to call again, unless woken. */
int64_t aggregator_tick(struct aggregator *aggregator, int64_t now);

/* When to give up a worker that was last heard then. Time that this process spent suspended is not
 * held against it. Needs no lock. */
int64_t aggregator_lease_end(const struct aggregator *aggregator, int64_t heard_at, int64_t now);

/* Whether any worker is connected, or any dataset still expects one. If so, says which. */
bool aggregator_is_needed(struct aggregator *aggregator, struct buffer *why);

/* From now on only jobs that have a worker may log in. Returns whether any is still connected. */
bool aggregator_drain(struct aggregator *aggregator);

static inline void aggregator_wake(struct aggregator *aggregator)
{
    aggregator->ticker->wake(aggregator->ticker);
}

/* With the lock held: finds a job, or adds it. Returns NULL if there is no memory. */
struct job *aggregator_job(struct aggregator *aggregator, const char *name);

/* Frees a job that is no longer in the list. Its files stay. */
void job_free(struct job *job);

#endif
