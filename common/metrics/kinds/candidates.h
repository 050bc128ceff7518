/* Each query's candidates, best first. A query is a group of rows or, without `group=`, one row. */
#ifndef COMMON_METRICS_KINDS_CANDIDATES_H
#define COMMON_METRICS_KINDS_CANDIDATES_H

#include "common/compute/sort.h"
#include "common/metrics/engine/groups.h"
#include "common/metrics/engine/keys.h"

struct candidates {
    bool grouped;
    bool in_lists; /* a row holds a list, and not one candidate */
    struct groups groups;
    size_t queries;
    size_t *starts;      /* of each query's items, then the total */
    struct keyed *items; /* the complement of the score's key, and the relevance */
};

/* The memo owns the result. Weights play no part in it. */
int candidates_get(struct scoring *scoring, const struct candidates **out,
                   struct muster_error *error);

/* The same run, on the rows in the order of their queries. */
struct scoring candidates_scoring(const struct candidates *candidates,
                                  const struct scoring *scoring);

/* A query's first row in that order. */
static inline size_t candidates_first_row(const struct candidates *candidates, size_t query)
{
    return candidates->grouped ? candidates->groups.starts[query] : query;
}

static inline double relevance_of(struct keyed candidate)
{
    return double_from_bits(candidate.payload);
}

/* Loops on the pool take this many queries at a time. */
enum { QUERIES_PER_TURN = 64 };

static inline size_t candidates_turns(const struct candidates *candidates)
{
    return (candidates->queries + QUERIES_PER_TURN - 1) / QUERIES_PER_TURN;
}

#endif
