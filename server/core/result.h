/* A dataset as it stood at one moment, assembled and scored. It is immutable once built, and every
 * reader is sent the same bytes. */
#ifndef SERVER_CORE_RESULT_H
#define SERVER_CORE_RESULT_H

#include "server/assembly/table.h"
#include "server/core/dataset.h"

struct result {
    _Atomic size_t references;

    /* Taken from the dataset, under the lock. */
    struct dataset *dataset; /* outside the lock, only for the members that never change */
    struct shard **shards;
    size_t shard_count;
    struct metric_call *metrics[MAX_METRICS];
    size_t metric_count;
    int64_t expected_rows;
    struct roster roster;

    struct table table;
    struct muster_error verdict; /* why it is not complete */
    struct buffer summary;       /* encoded, without its metrics */
    struct buffer scores;        /* the encoded metrics */
};

/* Call with the aggregator's lock held. Returns NULL if there is no memory. */
struct result *result_snapshot(struct dataset *dataset);

/* The slow part, for the pool. It takes no lock. */
int result_build(struct result *result, struct pool *pool, struct muster_error *error);

/* Appends the encoded outcomes of any metrics, on a result that is built. It takes no lock. */
int result_score(const struct result *result, struct metric_call *const *calls, size_t count,
                 struct pool *pool, struct buffer *out, struct muster_error *error);

struct result *result_reference(struct result *result);
void result_unreference(struct result *result);

#endif
