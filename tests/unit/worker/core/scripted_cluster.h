/* A real client on a scripted clock, with a scripted aggregator and fabric. Both hosts have the
 * ports rail0:1, rail1:1 and so on. The transports are "local", "verbs" and "tcp", and carry only
 * counts. */
#ifndef TESTS_UNIT_WORKER_CORE_SCRIPTED_CLUSTER_H
#define TESTS_UNIT_WORKER_CORE_SCRIPTED_CLUSTER_H

#include "worker/core/client.h"

enum { CLUSTER_LEASE_MS = 30000, CLUSTER_MAX_RAILS = 8 };

enum rail_health {
    RAIL_WORKS,
    RAIL_SILENT,     /* it loses every packet, as when a switch has failed */
    RAIL_DOWN,       /* its links fail, and its ports are not listed */
    RAIL_LOSES_ROWS, /* small packets pass, and large ones do not */
};

extern struct cluster {
    /* The script, which may change at any time. */
    int rail_count;
    int crossing; /* the worker's port n reaches only the aggregator's n + crossing */
    enum rail_health rails[CLUSTER_MAX_RAILS];
    bool uses_rdma_cm;
    int refusals;         /* of the next requests for a verbs link */
    uint32_t withheld;    /* the set of transports that are not on offer */
    int64_t proof_ms;     /* how long a pair that works takes to show it */
    int64_t turn_ms;      /* the aggregator has a turn this often, or at any time if it is 0 */
    uint64_t turn_bytes;  /* and takes at most this much from the link, if it is not 0 */
    uint32_t dead_routes; /* the set of its two addresses that lose every packet */
    int retries;          /* logins that it will answer with RETRY */

    /* What has happened. */
    int64_t now;
    struct client client;
    struct ring ring;
    int link_requests;
    int reported_errors;
    struct buffer failovers; /* as reported to the aggregator, a line each */
} cluster;

/* Readies a client that allows those transports, on a fabric of that many rails. Its GPU, once it
 * has one, is "N" for the one that is nearest railN. */
void cluster_make(const char *const *names, int rail_count);

/* Lets that much time pass, or less if the client ends. */
void cluster_run(int64_t duration_ms);

/* Runs until a link is up and all is stored, or the client has ended. Returns how long that took,
 * and fails the test after three leases. */
int64_t cluster_settle(void);

void cluster_push(uint64_t bytes);

/* Opens a dataset, and settles. Returns how long that took. */
int64_t cluster_open(void);

/* The last link that came up, as "rail0>rail1" or "tcp". */
const char *cluster_link(void);

#endif
