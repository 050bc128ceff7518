/* A dataset as it stood at one moment, assembled and scored. It is immutable once built, and every
 * reader is sent the same bytes. */
#ifndef SERVER_DATASET_RESULT_H
#define SERVER_DATASET_RESULT_H

#include "common/table/table.h"
#include "server/dataset/dataset.h"

/* What a result says, apart from its rows. */
struct result_summary {
    _Atomic size_t references;
    struct buffer encoded; /* the summary, and then its metrics */
    size_t summary_size;
    double assembly_seconds, metric_seconds; /* for the stats alone */
    int code;                                /* why it is not complete, or 0 */
    char problem[];                          /* the same, for a person */
};

struct result {
    _Atomic size_t references;

    /* Taken from the dataset, under the lock. */
    struct dataset *dataset; /* outside the lock, only for the members that never change */
    struct store *store;
    uint64_t rows_digest;
    struct buffer metrics;
    size_t metric_count;
    int64_t expected_rows;
    struct unfinished_ranks unfinished;

    struct table table;
    struct result_summary *outcome;
};

/* Call with the aggregator's lock held, and the rows in the store. A result of only the kept rows
 * has no metrics, and lacks nothing. Returns NULL if there is no memory. */
struct result *result_snapshot(struct dataset *dataset, bool only_resumed);

/* The slow part, for the pool. It takes no lock. */
int result_build(struct result *result, struct pool *pool, struct muster_error *error);

/* Appends the encoded outcomes of any metrics, given as a dataset holds them, on a result that is
 * built. It takes no lock. */
int result_score(const struct result *result, const uint8_t *metrics, size_t count,
                 struct pool *pool, struct buffer *out, struct muster_error *error);

/* With nothing encoded yet. Returns NULL if there is no memory. */
struct result_summary *result_summary_new(int code, const char *problem);

/* All four accept NULL, and take no lock. */
struct result *result_reference(struct result *result);
void result_unreference(struct result *result);
struct result_summary *result_summary_reference(struct result_summary *outcome);
void result_summary_unreference(struct result_summary *outcome);

#endif
