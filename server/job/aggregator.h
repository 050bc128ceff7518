/* What all connections share: the settings, the injected services, and the registry of jobs.
 *
 * Like all of the layers below server/runtime, this reaches the world only through those services,
 * and is told the time. */
#ifndef SERVER_JOB_AGGREGATOR_H
#define SERVER_JOB_AGGREGATOR_H

#include "common/compute/pool.h"
#include "common/token/token.h"
#include "common/wire/protocol.h"
#include "server/base/hash_table.h"
#include "server/base/lock.h"
#include "server/base/nic_counters.h"
#include "server/base/stats.h"
#include "server/base/traffic.h"
#include "server/journal/journal.h"
#include "server/store/spill_file.h"

struct stream;
struct transport;

/* Takes over a stream on which an admin's query has come, to answer it and close it. */
struct query_handler {
    void (*adopt)(struct query_handler *handler, struct stream *stream,
                  const struct admin_query *query);
};

/* How long things are kept, and how much one job may have. Zero sets no bound. */
struct policy {
    uint64_t max_in_memory; /* the closed datasets of each name whose rows stay in memory */
    bool drops_rows;        /* with no journal, the others go for good once no client holds them */
    uint64_t max_unheld;    /* of all names: the datasets that keep rows which no client holds */
    int64_t retain_ms;      /* a dataset is removed this long after it closes */
    int64_t expire_ms;      /* a job is, this long after its last worker, if it is empty */
    bool expiry_removes_datasets; /* so that it is empty then */
    uint64_t job_bytes;
    uint64_t job_datasets;
    uint64_t job_connections;
};

struct port_cache;
struct rdma_settings;

/* Which transports workers may use. */
struct transport_policy {
    uint32_t withheld; /* the set of those that are not on offer */
    bool ucx_over_tcp; /* ucx runs over TCP, and not over RDMA */
};

struct registry {
    struct lock lock;
    struct job *jobs; /* a list, the newest first */
    struct hash_table jobs_by_name;
    struct hash_table link_tickets; /* by nonce */
};

struct aggregator {
    /* Set before aggregator_init. */
    struct keyring keyring; /* whose secrets may be replaced at any time */
    int64_t lease_ms;
    size_t pinned_budget; /* for all links' windows together */
    struct policy policy;
    struct transport_policy transports;
    const struct rdma_settings *rdma;
    struct port_cache *port_cache; /* or NULL */
    bool embedded;                 /* it ends with the job */
    const char *run_id;      /* if it serves one run, a launch's identity for that; else NULL */
    struct disk *disk;       /* for rows that are not in memory */
    struct journal *journal; /* on that disk, or NULL */
    int64_t epoch_ms;        /* added to a time, this makes it one since 1970 */
    struct pool *pool;
    int (*find_transport)(const char *name, const struct transport **out,
                          struct muster_error *error);
    int (*random_bytes)(void *out, size_t size, struct muster_error *error);
    struct waker *ticker;                /* for aggregator_tick */
    struct query_handler *query_handler; /* or NULL */

    struct nonce identity; /* tells a restarted aggregator from this one */
    struct registry registry;
    struct spill_file spill_file;
    struct counters counters; /* of all jobs together */
    struct traffic_meter traffic;
    struct nic_counters nics;
    _Atomic size_t pinned_size;
    _Atomic size_t connected_workers;
    _Atomic size_t extra_descriptors; /* of all links together */
    size_t descriptor_budget; /* for workers and their links, or 0 for any; set before a login */
    _Atomic bool draining;
    _Atomic int64_t clock_change_ms; /* how far the host's date has moved from `epoch_ms` */
    _Atomic int64_t tick_due_at;
    _Atomic int64_t resumed_at; /* after this process was last found to have been suspended */
};

/* Readies an aggregator whose settings are filled in, and gives it a random identity. */
int aggregator_init(struct aggregator *aggregator, struct muster_error *error);

/* Frees all of the aggregator's jobs. Call once every connection is closed, and `pool` and the
 * disk's cleanup pool are idle. This gives the cleanup pool more to do, so free that afterwards. */
void aggregator_free(struct aggregator *aggregator);

/* Returns the date at `now`, in milliseconds since 1970, by which tokens expire. */
static inline int64_t aggregator_date_ms(const struct aggregator *aggregator, int64_t now)
{
    return now + aggregator->epoch_ms + aggregator->clock_change_ms;
}

/* Starts the time that each worker recovered from the journal has to reconnect (its lease) at
 * `now`, since none could be heard during the recovery. */
void aggregator_begin_leases(struct aggregator *aggregator, int64_t now);

/* Whether any worker is connected, or any dataset still expects one. If so, writes which to `why`,
 * which must be empty. */
bool aggregator_is_needed(struct aggregator *aggregator, struct buffer *why);

/* Whether any dataset that ranks are done with is still waiting for its metrics to be computed, or
 * for its output file to be written. If so, writes which to `why`, which must be empty. */
bool aggregator_is_scoring(struct aggregator *aggregator, struct buffer *why);

/* For the end of the muster.serve block of the process `pid`, which stays connected only to read:
 * stops waiting for ranks to open datasets, and fails the metrics that the process still owes. */
void aggregator_end_block(struct aggregator *aggregator, uint32_t pid);

/* Begins a shutdown: from now on only jobs that have a worker may log in. Returns whether any
 * worker is still connected. */
bool aggregator_drain(struct aggregator *aggregator);

#endif
