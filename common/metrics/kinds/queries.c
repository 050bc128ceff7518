#include "common/metrics/kinds/queries.h"

#include <float.h>
#include <stdatomic.h>

#include "common/compute/budget.h"
#include "common/metrics/engine/bootstrap.h"
#include "common/metrics/engine/scan.h"
#include "common/metrics/kinds/unlisted.h"

/* The state of one call of queries_report. */
struct query_mean {
    struct scoring ordered;
    const struct query_measure *measure;
    const struct candidates *candidates;
    size_t k;
    double *weights;  /* for each row, or NULL */
    double *relevant; /* for each row, or NULL */
    double *discounts;
    bool has_unknown_grades; /* the items that `relevant` adds to a list may be other than 1 */
    struct weighted *terms;  /* for each query; a weight of 0 leaves it out */
    _Atomic size_t without_relevant;
    _Atomic size_t skipped;
    _Atomic size_t rows_left_out;
};

bool query_next_tie(const struct query *query, struct tie *tie)
{
    size_t start = tie->start + tie->size;
    if (start >= MIN(query->count, query->k))
        return false;
    *tie = (struct tie){.start = start, .hits_before = tie->hits_before + tie->hits};
    const struct keyed *candidates = query->candidates + start;
    for (; start + tie->size < query->count && candidates[tie->size].key == candidates->key;
         tie->size++)
        tie->hits += relevance_of(candidates[tie->size]) > 0;
    tie->in_top_k = MIN(tie->size, query->k - start);
    return true;
}

struct row_numbers {
    enum argument column;
    double *values;
};

/* Copies a block of rows of the `weight=` or `relevant=` column, as doubles, into the array of the
 * row_numbers `context`. Fails unless each is a valid weight, or count of relevant items. */
static int copy_row_numbers(struct block *block, void *context, struct muster_error *error)
{
    const struct row_numbers *numbers = context;
    const struct column *column;
    TRY(block_column(block, numbers->column, &column, error));
    double *values = numbers->values + block->first_row;
    numbers_to_doubles(column->type, column->data, block->rows, values);
    for (size_t i = 0; i < block->rows; i++) {
        int64_t row = block->first_row + (int64_t)i;
        if (numbers->column == ARG_WEIGHT && !(values[i] >= 0 && values[i] < INFINITY))
            return FAIL_IN_ROW(error, block->scoring, ARG_WEIGHT, row,
                               "is %g, but a weight must be finite and not negative", values[i]);
        if (numbers->column == ARG_RELEVANT && !is_class(values[i], MAX_RELEVANT + 1))
            return FAIL_IN_ROW(error, block->scoring, ARG_RELEVANT, row,
                               "is %.10g, which is not a count from 0 to %d", values[i],
                               MAX_RELEVANT);
    }
    return 0;
}

/* Allocates `*out`, which the caller frees even after a failure, and fills it with each row's value
 * of `weight=` or `relevant=`. Does nothing if that argument was not given. Fails unless all rows
 * of a query have the same value. */
static int read_query_column(struct query_mean *state, enum argument column, double **out,
                             struct muster_error *error)
{
    struct scoring *scoring = &state->ordered;
    if (!scoring_has(scoring, column))
        return 0;
    const struct muster_field *field = scoring_field(scoring, column);
    if (shape_elements(field->shape, field->ndim) != 1)
        return FAIL(error, MUSTER_E_INVALID,
                    "column \"%s\" holds a tensor in each row, but a query has one weight",
                    field->name);
    double *values = *out =
        budget_alloc_for((size_t)scoring->table->row_count * sizeof *values, "queries", error);
    if (!values)
        return MUSTER_E_NO_MEMORY;
    TRY(scan(scoring, READ_NOTHING, copy_row_numbers, &(struct row_numbers){column, values},
             error));
    for (size_t query = 0; query < state->candidates->queries; query++) {
        size_t first = candidates_first_row(state->candidates, query);
        for (size_t row = first; row < candidates_first_row(state->candidates, query + 1); row++)
            if (values[row] != values[first])
                return FAIL_IN_ROW(error, scoring, column, (int64_t)row,
                                   "is %.10g, but %.10g in another row of the same query",
                                   values[row], values[first]);
    }
    return 0;
}

/* Allocates and fills in the table of NDCG's cumulative discounts, whose entry i is the sum of 1 /
 * log2(1 + rank) up to rank i. It goes as far as the longest query or k needs. */
static int sum_discounts(struct query_mean *state, struct muster_error *error)
{
    const struct candidates *candidates = state->candidates;
    size_t depth = 0;
    for (size_t query = 0; query < candidates->queries; query++) {
        depth = MAX(depth, candidates->starts[query + 1] - candidates->starts[query]);
        if (state->relevant)
            depth = MAX(depth, (size_t)state->relevant[candidates_first_row(candidates, query)]);
        depth = MAX(depth, unlisted_count_grades(&state->ordered, candidates, query));
    }
    depth = MIN(depth, state->k);
    state->discounts = budget_alloc_for((depth + 1) * sizeof(double), "discounts", error);
    if (!state->discounts)
        return MUSTER_E_NO_MEMORY;
    struct sum total = {0};
    for (size_t rank = 0; rank <= depth; rank++) {
        state->discounts[rank] = sum_value(total);
        sum_add(&total, 1 / log2((double)rank + 2));
    }
    return 0;
}

/* Fills in `query` with the ranked items of query number `index`, and how many are relevant, among
 * those and in all. Fails if the `relevant=` column gives a lower total than the items hold. */
static int load_query(const struct query_mean *state, size_t index, struct query *query,
                      struct muster_error *error)
{
    const size_t *starts = state->candidates->starts + index;
    size_t row = candidates_first_row(state->candidates, index);
    *query = (struct query){&state->ordered, state->candidates->items + starts[0],
                            starts[1] - starts[0], .k = state->k, .discounts = state->discounts};
    for (size_t i = 0; i < query->count; i++)
        query->found += relevance_of(query->candidates[i]) > 0;
    query->relevant = state->relevant ? (size_t)state->relevant[row] : query->found;
    if (query->relevant < query->found)
        return FAIL_IN_ROW(error, &state->ordered, ARG_RELEVANT, (int64_t)row,
                           "is %zu, but the query's list has %zu relevant items", query->relevant,
                           query->found);
    return 0;
}

/* Computes and stores a retrieval metric's value and weight for query number `index`. A query that
 * is skipped gets a weight of 0. It counts in `state` the queries that are skipped or have nothing
 * relevant. Fails if the metric, such as pass@k, needs k items and the query has fewer. */
static int measure_query(struct query_mean *state, size_t index, struct buffer *scratch,
                         struct muster_error *error)
{
    const struct query_measure *measure = state->measure;
    struct query query;
    TRY(load_query(state, index, &query, error));
    size_t row = candidates_first_row(state->candidates, index);
    double weight = state->weights ? state->weights[row] : 1;
    state->terms[index] = (struct weighted){0};
    if (query.count == 0 && !state->candidates->in_lists)
        return 0; /* all of its rows are ignored */
    bool skipped = measure->needs_both_classes && (query.found == 0 || query.found == query.count);
    if (skipped || weight == 0) {
        state->skipped += skipped;
        size_t rows = candidates_first_row(state->candidates, index + 1) - row;
        state->rows_left_out += state->candidates->in_lists ? rows : query.count;
        return 0;
    }
    if (measure->needs_k_candidates && query.count < query.k && state->ordered.preview)
        return 0;
    if (measure->needs_k_candidates && query.count < query.k)
        return FAIL_IN_ROW(error, &state->ordered,
                           state->candidates->grouped ? ARG_GROUP : ARG_TRUTH, (int64_t)row,
                           "has a group of %zu, but k=%zu needs at least that many", query.count,
                           query.k);
    if (measure->wants_discounts)
        TRY(unlisted_load_grades(state->candidates, index, &query, scratch, error));
    if (state->has_unknown_grades && query.found && query.relevant > query.found)
        return FAIL_IN_ROW(error, &state->ordered, ARG_RELEVANT, (int64_t)row,
                           "is %zu, but the list has only %zu of those items, and ndcg needs the "
                           "others' grades; in place of relevant=, give ideal= a column that "
                           "lists all of a query's grades, retrieved or not",
                           query.relevant, query.found);
    if (query.relevant == 0)
        state->without_relevant++;
    state->terms[index].value = query.relevant ? measure->of(&query) : 0;
    state->terms[index].weight =
        measure->needs_both_classes ? weight * (double)query.count : weight;
    return 0;
}

/* Computes and stores a retrieval metric's value and weight for each query in batch number `task`
 * of QUERIES_PER_TASK queries. `context` is the struct query_mean. */
static int measure_queries(void *context, size_t task, struct muster_error *error)
{
    struct query_mean *state = context;
    size_t end = MIN((task + 1) * QUERIES_PER_TASK, state->candidates->queries);
    struct buffer scratch = {0};
    int status = 0;
    for (size_t query = task * QUERIES_PER_TASK; query < end && status == 0; query++)
        status = measure_query(state, query, &scratch, error);
    buffer_free(&scratch);
    return status;
}

/* Reports the weighted mean of the queries' values, how many queries were counted, how many were
 * skipped or had nothing relevant, and a confidence interval if `ci=` asks for one. */
static int report_query_mean(struct scoring *scoring, struct query_mean *state,
                             struct muster_error *error)
{
    struct mean mean = {0};
    size_t counted = 0;
    for (size_t query = 0; query < state->candidates->queries; query++) {
        struct weighted term = state->terms[query];
        mean_add(&mean, term.value, term.weight);
        if (term.weight > 0)
            state->terms[counted++] = term;
    }
    scoring->coverage.rows_ignored += (int64_t)state->rows_left_out;
    size_t skipped = state->skipped;
    if (skipped)
        report_note(scoring, "it skips %zu of %zu groups, which have one class", skipped,
                    skipped + counted);
    else if (!counted)
        report_note(scoring, "every query has a weight of 0");
    TRY(report_value(scoring, mean_value(mean), error));
    TRY(report_number(scoring, "queries", (double)counted, error));
    if (state->measure->needs_both_classes)
        TRY(report_number(scoring, "skipped", (double)skipped, error));
    else
        TRY(report_number(scoring, "without_relevant", (double)state->without_relevant, error));
    return scoring_has(scoring, ARG_CI) ? bootstrap_mean(scoring, state->terms, counted, error) : 0;
}

/* Fails if a label in a block of rows is negative, which may be padding as well as a class. */
static int refuse_negative_labels(struct block *block, void *context, struct muster_error *error)
{
    (void)context;
    return block_refuse_padding(block, -INFINITY, -DBL_TRUE_MIN, error);
}

/* Computes a retrieval metric: reads each query's weight and count of relevant items, scores the
 * queries in parallel, and reports their weighted mean. The caller frees the arrays that this
 * allocates in `state`. */
static int measure_and_report(struct scoring *scoring, struct query_mean *state,
                              struct muster_error *error)
{
    TRY(read_query_column(state, ARG_WEIGHT, &state->weights, error));
    TRY(read_query_column(state, ARG_RELEVANT, &state->relevant, error));
    TRY(unlisted_check_lists(scoring, state->candidates, state->measure->doubts, error));
    if (state->measure->needs_both_classes)
        TRY(scan(&state->ordered, READ_TRUTH, refuse_negative_labels, NULL, error));
    if (state->measure->wants_discounts) {
        TRY(sum_discounts(state, error));
        state->has_unknown_grades = unlisted_grades_are_unknown(scoring, state->candidates);
    }
    state->terms =
        budget_alloc_for(state->candidates->queries * sizeof *state->terms, "queries", error);
    if (!state->terms)
        return MUSTER_E_NO_MEMORY;
    TRY(pool_for(scoring->pool, candidates_task_count(state->candidates), measure_queries, state,
                 error));
    return report_query_mean(scoring, state, error);
}

int queries_report(struct scoring *scoring, const struct query_measure *measure,
                   struct muster_error *error)
{
    const struct candidates *candidates;
    TRY(candidates_get(scoring, &candidates, error));
    size_t k = scoring_has(scoring, ARG_K) ? (size_t)scoring_option(scoring, ARG_K) : SIZE_MAX;
    struct query_mean state = {candidates_scoring(candidates, scoring), measure, candidates, k};
    int status = measure_and_report(scoring, &state, error);
    budget_free(state.weights);
    budget_free(state.relevant);
    budget_free(state.discounts);
    budget_free(state.terms);
    return status;
}
