/* A dataset as it stood at one moment, assembled and scored. It is immutable once built, and every
 * reader is sent the same bytes. */
#ifndef SERVER_CORE_RESULT_H
#define SERVER_CORE_RESULT_H

#include "server/assembly/table.h"
#include "server/core/dataset.h"

struct result {
    _Atomic size_t references;

    /* Taken from the dataset, under the lock. */
    const struct dataset *dataset; /* for the members that never change */
    struct shard **shards;
    size_t shard_count;
    struct metric_call *metrics[MAX_METRICS];
    size_t metric_count;
    int64_t expected_rows;
    struct roster roster;

    struct table table;
    struct muster_error verdict; /* why it is not complete */
    struct buffer summary;       /* encoded */
};

/* Call with the aggregator's lock held. Returns NULL if there is no memory. */
struct result *result_snapshot(const struct dataset *dataset);

/* The slow part, for the pool. It takes no lock. */
int result_build(struct result *result, struct pool *pool, struct muster_error *error);

struct result *result_reference(struct result *result);
void result_unreference(struct result *result);

#endif
