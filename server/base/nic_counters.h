/* What the aggregator counts for each of its own RDMA ports. */
#ifndef SERVER_BASE_NIC_COUNTERS_H
#define SERVER_BASE_NIC_COUNTERS_H

#include <pthread.h>

#include "common/base/base.h"

enum { NIC_TEXT_BYTES = 64, MAX_COUNTED_PORTS = 64 };

/* Any thread may add to these, with no lock. */
struct port_counters {
    char nic[NIC_TEXT_BYTES];
    int number;
    _Atomic uint64_t received_bytes;
    _Atomic uint64_t errors; /* links that failed after they had come up */
    _Atomic uint64_t links;  /* that are up */
};

/* A port's counters stay at their place once they are added, and the first `count` may be read with
 * no lock. */
struct nic_counters {
    pthread_mutex_t adding;
    _Atomic size_t count;
    struct port_counters ports[MAX_COUNTED_PORTS];
};

/* Readies a table that is all zeros. */
void nic_counters_init(struct nic_counters *table);
void nic_counters_destroy(struct nic_counters *table);

/* Returns a port's counters, which begin at zero, or NULL if the table has no room for them. The
 * name must not be one that a peer has sent. */
struct port_counters *nic_counters_of(struct nic_counters *table, const char *nic, int number);

#endif
