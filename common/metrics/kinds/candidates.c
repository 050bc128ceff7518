#include "common/metrics/kinds/candidates.h"

#include <stdlib.h>

#include "common/compute/budget.h"
#include "common/metrics/engine/scan.h"

struct candidates_builder {
    struct candidates *candidates;
    struct pool *pool;
    size_t offsets[MAX_PARTS];
};

struct scoring candidates_scoring(const struct candidates *candidates,
                                  const struct scoring *scoring)
{
    struct scoring ordered = *scoring;
    if (candidates->grouped)
        ordered.table = &candidates->groups.table;
    return ordered;
}

/* For each query whose first row is in this block of rows, records the index of its first item in
 * the array of all queries' items. The block's own items begin at index `position`. */
static void set_query_starts(const struct block *block, struct candidates *candidates,
                             size_t position)
{
    size_t first_row = (size_t)block->first_row;
    size_t query = candidates->grouped ? groups_find(&candidates->groups, first_row) : first_row;
    query += candidates_first_row(candidates, query) < first_row;
    for (size_t sample = 0; candidates_first_row(candidates, query) < first_row + block->rows;
         query++) {
        size_t element =
            block_row_start(block, candidates_first_row(candidates, query) - first_row);
        while (sample < block->count && block_source_index(block, sample) < element)
            sample++;
        candidates->starts[query] = position + sample;
    }
}

/* Copies the score and relevance of each sample in a block of rows into the array of retrieved
 * items of the candidates_builder `context`, and records where the block's queries start in it.
 * Fails if a relevance is infinite, or is torch's padding label. */
static int copy_candidates(struct block *block, void *context, struct muster_error *error)
{
    struct candidates_builder *builder = context;
    size_t position = builder->offsets[block->part];
    struct keyed *items = builder->candidates->items + position;
    if (!scoring_has(block->scoring, ARG_TRUTH))
        TRY(block_check_labels(block, 2, error));
    TRY(block_refuse_padding(block, PADDING_LABEL, PADDING_LABEL, error));
    for (size_t i = 0; i < block->count; i++) {
        if (isinf(block->truth[i]))
            return FAIL_IN_SAMPLE(error, block, ARG_TRUTH, i,
                                  "is %g, but relevance must be finite; ignore= skips padding",
                                  block->truth[i]);
        items[i] = (struct keyed){~block->keys[i], double_to_bits(block->truth[i])};
    }
    set_query_starts(block, builder->candidates, position);
    builder->offsets[block->part] += block->count;
    return 0;
}

/* Sorts each query's retrieved items by score, best first, for batch number `task` of
 * QUERIES_PER_TASK queries. `context` is the candidates_builder. */
static int sort_queries(void *context, size_t task, struct muster_error *error)
{
    const struct candidates_builder *builder = context;
    const size_t *starts = builder->candidates->starts;
    size_t first = task * QUERIES_PER_TASK;
    size_t end = MIN(first + QUERIES_PER_TASK, builder->candidates->queries);
    size_t longest = 0;
    for (size_t query = first; query < end; query++)
        longest = MAX(longest, starts[query + 1] - starts[query]);
    struct keyed *scratch = budget_alloc_for(longest * sizeof *scratch, "sorting a query", error);
    if (!scratch)
        return MUSTER_E_NO_MEMORY;
    for (size_t query = first; query < end; query++)
        sort_keyed(builder->pool, builder->candidates->items + starts[query], scratch,
                   starts[query + 1] - starts[query]);
    budget_free(scratch);
    return 0;
}

/* Divides the rows into the queries of a retrieval metric, by the `group=` column or else one for
 * each row, and records that in `candidates`. Fails if there is no `group=` and each row has a
 * single value. */
static int find_queries(struct scoring *scoring, struct candidates *candidates,
                        struct muster_error *error)
{
    const struct muster_field *field = scoring_field(scoring, ARG_TRUTH);
    candidates->grouped = scoring_has(scoring, ARG_GROUP);
    candidates->in_lists = !candidates->grouped || shape_elements(field->shape, field->ndim) != 1;
    if (candidates->grouped)
        TRY(groups_build(scoring, ARG_GROUP, &candidates->groups, error));
    else if (field->ndim == 0)
        return FAIL(error, MUSTER_E_INVALID,
                    "column \"%s\" has one value a row, so group= must name the column that says "
                    "which query a row is for",
                    field->name);
    candidates->queries =
        candidates->grouped ? candidates->groups.count : (size_t)scoring->table->row_count;
    return 0;
}

/* Fills in `candidates` for a retrieval metric: divides the rows into queries, copies the score and
 * relevance of each query's items, and sorts those by score, best first. */
static int build_candidates(struct scoring *scoring, struct candidates *candidates,
                            struct muster_error *error)
{
    TRY(find_queries(scoring, candidates, error));
    struct scoring ordered = candidates_scoring(candidates, scoring);
    ordered.fields[ARG_WEIGHT] = NO_FIELD;
    struct candidates_builder builder = {candidates, scoring->pool};
    size_t total;
    TRY(scan_part_offsets(&ordered, builder.offsets, &total, error));
    candidates->items = budget_alloc_for(total * sizeof(struct keyed), "candidates", error);
    candidates->starts =
        budget_alloc_for((candidates->queries + 1) * sizeof(size_t), "queries", error);
    if (!candidates->items || !candidates->starts)
        return MUSTER_E_NO_MEMORY;
    candidates->starts[candidates->queries] = total;
    TRY(scan(&ordered, READ_KEYS, copy_candidates, &builder, error));
    scoring->coverage = ordered.coverage;
    /* A list that is all padding is an empty list, and so a query that found nothing. */
    if (candidates->in_lists)
        scoring->coverage.rows_ignored = 0;
    return pool_for(scoring->pool, candidates_task_count(candidates), sort_queries, &builder,
                    error);
}

static void candidates_free(void *data)
{
    struct candidates *candidates = data;
    groups_free(&candidates->groups);
    budget_free(candidates->starts);
    budget_free(candidates->items);
    free(candidates);
}

int candidates_get(struct scoring *scoring, const struct candidates **out,
                   struct muster_error *error)
{
    *out = sort_cache_get(scoring, candidates_free);
    if (*out)
        return 0;
    sort_cache_clear(scoring->cache);
    struct candidates *candidates = calloc(1, sizeof *candidates);
    if (!candidates)
        return FAIL_MEMORY(error);
    int status = build_candidates(scoring, candidates, error);
    if (status != 0) {
        candidates_free(candidates);
        return status;
    }
    sort_cache_put(scoring, candidates, candidates_free);
    *out = candidates;
    return 0;
}
