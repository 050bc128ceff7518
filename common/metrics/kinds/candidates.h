/* Each query's candidates, best first. A query is a group of rows or, without `group=`, one row. */
#ifndef COMMON_METRICS_KINDS_CANDIDATES_H
#define COMMON_METRICS_KINDS_CANDIDATES_H

#include "common/compute/sort.h"
#include "common/metrics/engine/groups.h"
#include "common/metrics/engine/keys.h"

struct candidates {
    bool grouped;
    bool in_lists; /* each row holds a list of candidates, and not just one */
    struct groups groups;
    size_t queries;
    size_t *starts;      /* of each query's items, then the total */
    struct keyed *items; /* the complement of the score's key, and the relevance */
};

/* Sets `*out` to each query's retrieved items, with their relevances, sorted by score. They belong
 * to the cache that metrics share: unless it has them already, they are built and replace what it
 * held. Weights play no part. */
int candidates_get(struct scoring *scoring, const struct candidates **out,
                   struct muster_error *error);

/* Returns a copy of a metric's state in which the rows are reordered, so that each query's rows are
 * together, in the order of the queries. */
struct scoring candidates_scoring(const struct candidates *candidates,
                                  const struct scoring *scoring);

/* The index of a query's first row, once the rows are sorted by query. */
static inline size_t candidates_first_row(const struct candidates *candidates, size_t query)
{
    return candidates->grouped ? candidates->groups.starts[query] : query;
}

/* The relevance label of a retrieved item, which is stored as a double's bits beside its sort key.
 * A negative one counts as 0, as in trec_eval. */
static inline double relevance_of(struct keyed candidate)
{
    return MAX(double_from_bits(candidate.payload), 0);
}

/* Each iteration of a loop on the pool handles this many queries. */
enum { QUERIES_PER_TASK = 64 };

/* How many parallel tasks, of QUERIES_PER_TASK queries each, it takes to cover all the queries. */
static inline size_t candidates_task_count(const struct candidates *candidates)
{
    return (candidates->queries + QUERIES_PER_TASK - 1) / QUERIES_PER_TASK;
}

#endif
