/* What a job's launches and datasets need of the job and the aggregator, which they do not
 * otherwise know. It needs no lock: only the counts change, and those are atomic. */
#ifndef SERVER_BASE_JOB_CONTEXT_H
#define SERVER_BASE_JOB_CONTEXT_H

#include "common/base/limits.h"
#include "server/base/disk.h"
#include "server/base/stats.h"

struct journal;

struct job_context {
    char name[MAX_JOB_NAME_BYTES + 1];
    int64_t lease_ms;
    int64_t epoch_ms; /* added to a time, this makes it one since 1970 */
    struct disk *disk;
    struct journal *journal;  /* or NULL */
    struct counters counters; /* the job's own */
    struct counters *totals;  /* the aggregator's, which outlast the job */
    uint64_t max_bytes;       /* the job's quota of rows, or 0 for none */
    _Atomic uint64_t bytes;   /* of its rows, and of the pushes that are arriving */
    bool awaits_no_ranks;     /* its muster.serve block has ended; this needs the job's lock */
};

/* Adds `amount` to the counter `name` of a job's `context`, and to the aggregator's total. */
#define JOB_COUNTER_ADD(context, name, amount)                                                     \
    (counter_add(&(context)->counters.name, amount), counter_add(&(context)->totals->name, amount))

#endif
