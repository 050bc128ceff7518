/* The mean over queries of a measure of one query. */
#ifndef COMMON_METRICS_KINDS_QUERIES_H
#define COMMON_METRICS_KINDS_QUERIES_H

#include "common/metrics/kinds/candidates.h"

#define QUERY_ARGS (USUAL_ARGS | ARG(GROUP))

struct query {
    const struct scoring *scoring;
    const struct keyed *candidates; /* best first */
    size_t count;
    size_t found;            /* the candidates whose relevance is above 0 */
    size_t relevant;         /* those, and any that the list lacks; never 0 */
    size_t k;                /* SIZE_MAX without `k=` */
    const double *discounts; /* if wanted: at i, the sum of 1 / log2(1 + rank) over ranks 1 to i */
    uint64_t *scratch;       /* if wanted: twice `found` */
};

/* A run of candidates with one score. Start from all zeros. */
struct tie {
    size_t start;
    size_t size;
    size_t hits; /* the relevant ones */
    size_t hits_before;
    size_t shown; /* how many of its places are among the first k */
};

/* Returns false past the end of the list, or of its first k. */
bool query_next_tie(const struct query *query, struct tie *tie);

struct query_measure {
    double (*of)(const struct query *query);
    bool wants_discounts; /* and scratch */
    bool needs_k_candidates;
    bool compares_classes; /* so it skips a query that has one, and weighs the rest by size */
};

/* Reports the mean, the count of queries, and an interval if one is asked for. */
int queries_report(struct scoring *scoring, const struct query_measure *measure,
                   struct muster_error *error);

#endif
