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

/* Gives each query's candidates, sorted by score. The sort cache owns them: unless it has them
 * already, they are built and replace what it held. Weights play no part. */
int candidates_get(struct scoring *scoring, const struct candidates **out,
                   struct muster_error *error);

/* A copy of the run whose table has the rows in the order of their queries. */
struct scoring candidates_scoring(const struct candidates *candidates,
                                  const struct scoring *scoring);

/* The index of a query's first row, among the rows in the order of their queries. */
static inline size_t candidates_first_row(const struct candidates *candidates, size_t query)
{
    return candidates->grouped ? candidates->groups.starts[query] : query;
}

/* A candidate's relevance, which its payload holds. */
static inline double relevance_of(struct keyed candidate)
{
    return double_from_bits(candidate.payload);
}

/* Each iteration of a loop on the pool handles this many queries. */
enum { QUERIES_PER_TASK = 64 };

/* How many iterations of QUERIES_PER_TASK queries it takes to cover all of them. */
static inline size_t candidates_task_count(const struct candidates *candidates)
{
    return (candidates->queries + QUERIES_PER_TASK - 1) / QUERIES_PER_TASK;
}

#endif
