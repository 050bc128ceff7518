/* Retrieval metrics: the mean, over all queries, of a measure of one query's ranked candidates. */
#ifndef COMMON_METRICS_KINDS_QUERIES_H
#define COMMON_METRICS_KINDS_QUERIES_H

#include "common/metrics/kinds/candidates.h"

#define QUERY_ARGS (USUAL_ARGS | ARG(GROUP))

struct query {
    const struct scoring *scoring;
    const struct keyed *candidates; /* best first */
    size_t count;
    size_t found;    /* the candidates whose relevance is above 0 */
    size_t relevant; /* `found`, and any relevant items that the list lacks; never 0 */
    size_t k;        /* SIZE_MAX without `k=` */
    /* With wants_discounts: at i, the sum of 1 / log2(1 + rank) to rank i. */
    const double *discounts;
    /* With wants_discounts: the bits of the relevant items' grades, ascending. They are all of the
     * query's with `ideal=`, and else those of the list. */
    const uint64_t *grades;
    size_t grade_count;
};

/* A run of candidates with one score. Start from all zeros. */
struct tie {
    size_t start;
    size_t size;
    size_t hits; /* how many of them are relevant */
    size_t hits_before;
    size_t in_top_k; /* how many of its positions are among the first k */
};

/* Advances `tie`, which starts zeroed, to the next run of equal scores in a query's ranked items.
 * Returns false once past the last item, or past the top k. */
bool query_next_tie(const struct query *query, struct tie *tie);

/* When a measure that depends on all of a query's relevant items refuses to assume that the lists
 * hold them all. */
enum doubted_lists {
    DOUBTS_NO_LISTS,
    DOUBTS_LISTS_OF_K,   /* the longest has exactly k items, as a system's top k has */
    DOUBTS_LISTS_UP_TO_K /* none is longer than k, which leaves the measure nothing to tell */
};

struct query_measure {
    double (*of)(const struct query *query);
    enum doubted_lists doubts;
    bool wants_discounts; /* and grades */
    bool needs_k_candidates;
    bool needs_both_classes; /* skips a query with only one class, and weights the rest by size */
};

/* Computes a retrieval metric: applies `measure`, such as NDCG, to each query's ranked items, and
 * reports the weighted mean, the number of queries, and a confidence interval if `ci=` asks for
 * one. */
int queries_report(struct scoring *scoring, const struct query_measure *measure,
                   struct muster_error *error);

#endif
