/* All that one token's workers share: their launches, sessions and datasets, under one lock. */
#ifndef SERVER_JOB_JOB_H
#define SERVER_JOB_JOB_H

#include "server/base/hash_table.h"
#include "server/job/aggregator.h"
#include "server/launch/launch.h"

struct job {
    /* These need the registry's lock. */
    struct job *prev, *next;
    struct hash_link in_table;

    /* These need no lock. */
    struct aggregator *aggregator;
    struct job_context context;
    struct traffic_meter traffic;
    _Atomic size_t
        references; /* from connections, tasks and walks; the job stays while it has any */

    _Atomic uint64_t old_secret_logged; /* the keyring's version when that use was last logged */

    /* The rest need this lock, which job_lock takes. */
    struct lock lock;
    struct launches launches;
    struct hash_table sessions; /* by identity */
    struct session *detached;   /* a list of those that have no connection */
    size_t read_only_sessions;  /* how many of the sessions have a read-only token */
    int64_t idle_since;         /* NEVER while it is in use */

    /* dataset_index.h has these lists. */
    struct dataset_entry *datasets;
    struct dataset_entry *watched;
    struct dataset_entry *closed;
    struct dataset_entry *closed_in_memory;
    struct dataset_entry *unheld;
    struct dataset_entry *with_effects;
    struct hash_table groups; /* of datasets */
    uint64_t dataset_count;
};

/* Takes another reference to the job, for a caller that has one already. Needs no lock. */
static inline struct job *job_reference(struct job *job)
{
    job->references++;
    return job;
}

/* Drops a reference to the job. Needs no lock. It never frees the job: the aggregator's periodic
 * cleanup does that. */
static inline void job_unreference(struct job *job)
{
    job->references--;
}

#endif
