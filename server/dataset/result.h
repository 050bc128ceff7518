/* A dataset as it stood at one moment, assembled and scored. It is immutable once built, and every
 * reader is sent the same bytes. */
#ifndef SERVER_DATASET_RESULT_H
#define SERVER_DATASET_RESULT_H

#include "common/table/table.h"
#include "server/dataset/unfinished_ranks.h"

struct result {
    _Atomic size_t references;

    /* The snapshot. */
    struct dataset_spec *spec;
    struct store *store;
    uint64_t rows_digest;
    uint64_t dropped_from; /* see struct dataset_rows */
    bool only_resumed;
    struct metric_list metrics;
    int64_t expected_rows;
    struct unfinished_ranks unfinished;

    /* Made by result_build. */
    struct table table;
    struct result_summary *summary;
};

/* Makes an unbuilt result, with one reference, of the dataset's rows, metrics and ranks as they are
 * now, for result_build. It needs the job's lock and rows that are in memory, and takes the rows
 * lock. With `only_resumed` the result has only the resumed rows and no metrics, and counts as
 * complete. Returns NULL if there is no memory. */
struct result *result_snapshot(struct dataset *dataset, bool only_resumed);

/* Completes a result that result_snapshot made: syncs any rows that lie in files, orders them and
 * removes duplicates, checks that they are complete, and computes their metrics. Fails if the disk
 * has lost a write that the snapshot did not know of. Hold no lock. */
int result_build(struct result *result, struct pool *pool, struct muster_error *error);

/* Computes metrics on a result that is built, and appends them to `out`, encoded for a reply. */
int result_score(const struct result *result, const struct metric_list *metrics, struct pool *pool,
                 struct buffer *out, struct muster_error *error);

/* Takes a reference to the result, and returns the result. Accepts NULL, and takes no lock. */
struct result *result_reference(struct result *result);
/* Drops a reference. The last one frees the result, after any unlock. Accepts NULL, and takes no
 * lock. */
void result_unreference(struct result *result);

#endif
