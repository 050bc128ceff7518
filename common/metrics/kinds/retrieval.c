/* Measures of one query's ranked candidates. None depends on the order within a tie: each gives
 * the mean over all such orders, except average precision, which takes a tie as one step. */
#include <math.h>

#include "common/metrics/kinds/queries.h"

/* NDCG's gain for a relevance: itself, or with gain=exponential 2^relevance - 1. */
static double gain_of(const struct query *query, double relevance)
{
    return scoring_flag(query->scoring, ARG_GAIN) ? exp2(relevance) - 1 : relevance;
}

/* The sum of NDCG's discounts for the positions from `start` up to `end` that are among the first
 * k. */
static double discount_sum(const struct query *query, size_t start, size_t end)
{
    return query->discounts[MIN(end, query->k)] - query->discounts[MIN(start, query->k)];
}

/* A query's discounted cumulative gain at k if its items were in the best possible order. Relevant
 * items whose grades are not known have a grade of 1. */
static double ideal_dcg(const struct query *query)
{
    size_t unlisted = query->relevant - query->grade_count;
    size_t above_one = 0;
    double dcg = 0;
    for (size_t i = 0; i < MIN(query->grade_count, query->k); i++) {
        double relevance = double_from_bits(query->grades[query->grade_count - 1 - i]);
        size_t position = relevance > 1 ? above_one++ : i + unlisted;
        dcg += gain_of(query, relevance) * discount_sum(query, position, position + 1);
    }
    return dcg + discount_sum(query, above_one, above_one + unlisted);
}

/* One query's normalised discounted cumulative gain. Tied candidates share their mean gain. */
static double ndcg_of(const struct query *query)
{
    double dcg = 0;
    for (struct tie tie = {0}; query_next_tie(query, &tie);) {
        double gain = 0;
        for (size_t i = tie.start; i < tie.start + tie.size; i++)
            gain += gain_of(query, relevance_of(query->candidates[i]));
        dcg += gain / (double)tie.size * discount_sum(query, tie.start, tie.start + tie.size);
    }
    return dcg / ideal_dcg(query);
}

/* For a run of items with equal scores: how many of its relevant items fall within the query's top
 * k, on average over all orders of the run. */
static double expected_hits_in_top_k(struct tie tie)
{
    return (double)tie.hits * (double)tie.in_top_k / (double)tie.size;
}

/* The mean number of relevant candidates among a query's first k, over all orders of its ties. */
static double expected_hits(const struct query *query)
{
    double hits = 0;
    for (struct tie tie = {0}; query_next_tie(query, &tie);)
        hits += expected_hits_in_top_k(tie);
    return hits;
}

/* The fraction of one query's relevant items that are among its first k. */
static double recall_at_of(const struct query *query)
{
    return expected_hits(query) / (double)query->relevant;
}

/* The fraction of one query's first k positions that hold a relevant item. */
static double precision_at_of(const struct query *query)
{
    return expected_hits(query) / (double)query->k;
}

/* One query's average precision, with each tie taken as a single step. */
static double map_of(const struct query *query)
{
    double area = 0;
    for (struct tie tie = {0}; query_next_tie(query, &tie);) {
        double hits = expected_hits_in_top_k(tie);
        area += hits * ((double)tie.hits_before + hits) / (double)(tie.start + tie.in_top_k);
    }
    return area / (double)query->relevant;
}

/* The first run of equal scores in a query's top k that has a relevant item, or an empty run if
 * there is none. */
static struct tie first_tie_with_hit(const struct query *query)
{
    for (struct tie tie = {0}; query_next_tie(query, &tie);)
        if (tie.hits)
            return tie;
    return (struct tie){0};
}

/* One query's reciprocal rank of its first relevant candidate, as a mean over all orders of its
 * ties. */
static double mrr_of(const struct query *query)
{
    struct tie tie = first_tie_with_hit(query);
    double mean = 0;
    double all_missed = 1;
    for (size_t i = 0; i < tie.in_top_k && i + tie.hits <= tie.size; i++) {
        double chance = (double)tie.hits / (double)(tie.size - i);
        mean += all_missed * chance / (double)(tie.start + i + 1);
        all_missed *= 1 - chance;
    }
    return mean;
}

/* The probability that `draws` items, drawn without replacement from `size` of which `hits` are
 * relevant, include a relevant one: 1 - C(size - hits, draws) / C(size, draws). */
static double chance_of_hit(size_t size, size_t hits, size_t draws)
{
    double all_missed = 1;
    for (size_t i = 0; i < draws && all_missed > 0; i++)
        all_missed *= (double)(size - hits - i) / (double)(size - i);
    return 1 - all_missed;
}

/* The probability that a query's first k hold a relevant candidate, over all orders of its ties. */
static double hit_rate_of(const struct query *query)
{
    struct tie tie = first_tie_with_hit(query);
    return chance_of_hit(tie.size, tie.hits, tie.in_top_k);
}

/* The unbiased estimate of pass@k: the probability that k of a problem's attempts, drawn at random,
 * include a correct one. */
static double pass_at_of(const struct query *query)
{
    return chance_of_hit(query->count, query->found, query->k);
}

/* The AUROC of one group's items, such as one user's, which GAUC averages over the groups. */
static double gauc_of(const struct query *query)
{
    double wins = 0;
    for (struct tie tie = {0}; query_next_tie(query, &tie);)
        wins += (double)(tie.size - tie.hits) * ((double)tie.hits_before + (double)tie.hits / 2);
    return wins / ((double)query->found * (double)(query->count - query->found));
}

#define MEAN_OVER_QUERIES(name, ...)                                                               \
    static int name(struct scoring *scoring, struct muster_error *error)                           \
    {                                                                                              \
        return queries_report(scoring, &(struct query_measure){name##_of, __VA_ARGS__}, error);    \
    }

MEAN_OVER_QUERIES(ndcg, .doubts = DOUBTS_LISTS_OF_K, .wants_discounts = true)
MEAN_OVER_QUERIES(mrr, )
MEAN_OVER_QUERIES(map, .doubts = DOUBTS_LISTS_OF_K)
MEAN_OVER_QUERIES(recall_at, .doubts = DOUBTS_LISTS_UP_TO_K)
MEAN_OVER_QUERIES(precision_at, )
MEAN_OVER_QUERIES(hit_rate, )
MEAN_OVER_QUERIES(gauc, .needs_both_classes = true)
MEAN_OVER_QUERIES(pass_at, .needs_k_candidates = true)

#define LIST_ARGS (QUERY_ARGS | ARG(K) | ARG(RELEVANT))

const struct metric_kind ndcg_metric = {
    "ndcg", {"score", "relevance"}, ndcg, LIST_ARGS | ARG(IDEAL) | ARG(GAIN)};
const struct metric_kind mrr_metric = {"mrr", {"score", "relevance"}, mrr, LIST_ARGS};
const struct metric_kind map_metric = {"map", {"score", "relevance"}, map, LIST_ARGS};
const struct metric_kind recall_at_metric = {
    "recall_at", {"score", "relevance"}, recall_at, LIST_ARGS, .required_options = ARG(K)};
const struct metric_kind precision_at_metric = {
    "precision_at", {"score", "relevance"}, precision_at, LIST_ARGS, .required_options = ARG(K)};
const struct metric_kind hit_rate_metric = {
    "hit_rate", {"score", "relevance"}, hit_rate, LIST_ARGS};
const struct metric_kind gauc_metric = {"gauc", {"score", "label"}, gauc, QUERY_ARGS};
const struct metric_kind pass_at_metric = {
    "pass_at", {"correct"}, pass_at, QUERY_ARGS, .required_options = ARG(K)};
