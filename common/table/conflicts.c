/* Of the rows with one key, the first stored is the winner, and the others are its copies. A
 * generation is the rows of one run of a dataset that may have been resumed. Rows marked as padding
 * conflict with none, and by default neither do rows of different generations. The winner may be
 * such a row, and would hide a conflict between two of its copies. So a table with either is
 * indexed again, a generation at a time and without the padding, if any copy differs from its
 * winner at all. */
#include "common/table/conflicts.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/columns/cells.h"
#include "common/compute/budget.h"
#include "common/table/indexer.h"
#include "common/table/rounding.h"
#include "common/table/sampler_repeats.h"

enum { NAMED_CONFLICTS = 3, NAMED_COLUMNS = 5 };

struct conflict {
    struct row_ref winner;
    struct row_ref copy;
};

/* What is known of one field of the schema. */
struct field_findings {
    _Atomic bool is_sampled; /* set once `sample` is, under the comparison's lock */
    struct float_sample sample;
    _Atomic bool differs; /* in the generation that is being compared */
    bool conflicts;       /* in any generation so far */
};

/* Compares the duplicates of one generation's table with their winners. */
struct comparison {
    struct duplicate_visitor visitor;
    const struct table *table;
    struct field_findings *fields;
    pthread_mutex_t lock; /* guards the rest */
    int64_t count;
    struct conflict first[NAMED_CONFLICTS]; /* the copies that come first in precedence */
};

/* Returns the statistics of a field's floats, which the first call computes. It is thread-safe. */
static const struct float_sample *sample_of_field(struct comparison *comparison, size_t field)
{
    struct field_findings *findings = &comparison->fields[field];
    if (!findings->is_sampled) {
        pthread_mutex_lock(&comparison->lock);
        if (!findings->is_sampled)
            findings->sample = rounding_sample_field(comparison->table, field);
        findings->is_sampled = true;
        pthread_mutex_unlock(&comparison->lock);
    }
    return &findings->sample;
}

/* Whether the origin column, which is the schema's field at that index, shows that two rows of one
 * generation are samples of different datasets. */
static bool origins_differ(const struct table *table, struct conflict rows, size_t field)
{
    struct cell a;
    struct cell b;
    if (table->chunks[rows.winner.chunk]->resumed_from !=
            table->chunks[rows.copy.chunk]->resumed_from ||
        !table_cell(table, rows.winner, field, &a) || !table_cell(table, rows.copy, field, &b))
        return false;
    uint64_t differing_bits = (uint64_t)table_cell_integer(&a) ^ (uint64_t)table_cell_integer(&b);
    return differing_bits != 0 && differing_bits <= UINT32_MAX;
}

/* Whether the two `rows` differ in the schema's field at that index. The mask and padding columns
 * never do. If `allow_rounding` is NULL, every bit counts. Otherwise floats may differ by rounding,
 * and it caches the statistics by which that is judged. */
static bool rows_differ_in(const struct table *table, struct conflict rows, size_t field,
                           struct comparison *allow_rounding)
{
    if (field_is_hidden(&table->schema[field]))
        return table->schema[field].is_origin && origins_differ(table, rows, field);
    struct cell a;
    struct cell b;
    bool has_a = table_cell(table, rows.winner, field, &a);
    bool has_b = table_cell(table, rows.copy, field, &b);
    if (!has_a || !has_b)
        return has_a != has_b;
    if (cells_same_bits(&a, &b))
        return false;
    uint32_t type = field_type_element(&table->schema[field].committed);
    return !allow_rounding || !type_is_float(type) ||
           !rounding_explains(sample_of_field(allow_rounding, field), type, &a, &b);
}

/* Whether row `a` is stored before row `b`, and so takes precedence. */
static bool precedes(struct row_ref a, struct row_ref b)
{
    return a.chunk != b.chunk ? a.chunk < b.chunk : a.row < b.row;
}

/* Counts a pair of rows that have one key but different values, and keeps the pair as an example if
 * its duplicate is among the first few in stored order. It is thread-safe. */
static void add_conflict(struct comparison *comparison, struct conflict conflict)
{
    struct conflict *first = comparison->first;
    pthread_mutex_lock(&comparison->lock);
    int64_t at = MIN(comparison->count, NAMED_CONFLICTS);
    comparison->count++;
    for (; at > 0 && precedes(conflict.copy, first[at - 1].copy); at--)
        if (at < NAMED_CONFLICTS)
            first[at] = first[at - 1];
    if (at < NAMED_CONFLICTS)
        first[at] = conflict;
    pthread_mutex_unlock(&comparison->lock);
}

/* Called for each duplicate row `copy`, with the row of the same key that is kept, `winner`. If
 * they differ, by more than rounding where that is allowed, counts a conflict and notes the columns
 * that differ. */
static void compare_duplicate(struct duplicate_visitor *visitor, struct row_ref winner,
                              struct row_ref copy)
{
    struct comparison *comparison = CONTAINER_OF(visitor, struct comparison, visitor);
    const struct table *table = comparison->table;
    struct conflict rows = {winner, copy};
    bool differs = false;
    for (size_t field = 0; field < table->schema_count; field++) {
        if (!table->schema[field].is_key &&
            rows_differ_in(table, rows, field, table->compares_bits ? NULL : comparison)) {
            comparison->fields[field].differs = true;
            differs = true;
        }
    }
    if (differs)
        add_conflict(comparison, rows);
}

/* Appends "id=3 on ranks 0 and 1" to a comma-separated list. */
static void describe_conflict(const struct table *table, struct conflict conflict,
                              struct buffer *out)
{
    uint32_t winner_rank = table->chunks[conflict.winner.chunk]->rank;
    uint32_t copy_rank = table->chunks[conflict.copy.chunk]->rank;
    buffer_separate(out, ", ");
    table_describe_key(table, conflict.winner, out);
    if (winner_rank == copy_rank)
        buffer_printf(out, " twice on rank %u", winner_rank);
    else
        buffer_printf(out, " on ranks %u and %u", winner_rank, copy_rank);
    if (!table->compares_bits && table->chunks[conflict.copy.chunk]->resumed_from)
        buffer_printf(out, " of a run that was resumed");
}

/* Whether chunk `copy` has only duplicates, which agree row by row with those of chunk `model`. */
static bool chunk_replicates(struct comparison *comparison, uint32_t model, uint32_t copy)
{
    const struct table *table = comparison->table;
    uint32_t rows = table->chunks[copy]->rows;
    if (rows != table->chunks[model]->rows || tiles_count_in_chunk(&table->tiles, copy, rows) > 0)
        return false;
    for (uint32_t row = 0; row < rows; row++)
        for (size_t field = 0; field < table->schema_count; field++)
            if (rows_differ_in(table, (struct conflict){{model, row}, {copy, row}}, field,
                               comparison))
                return false;
    return true;
}

/* The index after the last chunk of the rank whose first chunk is `first`. */
static uint32_t end_of_rank(const struct table *table, uint32_t first)
{
    uint32_t end = first;
    while (end < table->chunk_count && table->chunks[end]->rank == table->chunks[first]->rank)
        end++;
    return end;
}

/* Whether the rank that has the chunks from `first` up to `end` made the same pushes as a lower
 * rank. */
static bool rank_replicates(struct comparison *comparison, uint32_t first, uint32_t end)
{
    for (uint32_t model = 0, after; model < first; model = after) {
        after = end_of_rank(comparison->table, model);
        bool same = after - model == end - first;
        for (uint32_t i = 0; same && i < end - first; i++)
            same = chunk_replicates(comparison, model + i, first + i);
        if (same)
            return true;
    }
    return false;
}

/* Sets `is_replica` for the chunks of each rank that made the same pushes as a lower one, as under
 * tensor parallelism. Returns whether at least half of the chunks are such; fewer may be chance. */
static bool find_replicas(struct comparison *comparison, bool *is_replica)
{
    const struct table *table = comparison->table;
    size_t count = 0;
    for (uint32_t first = 0, end; first < table->chunk_count; first = end) {
        end = end_of_rank(table, first);
        if (rank_replicates(comparison, first, end)) {
            memset(is_replica + first, true, end - first);
            count += end - first;
        }
    }
    return 2 * count >= table->chunk_count;
}

/* Sets `*out` to whether each duplicate in the comparison's table, which holds one run's rows of
 * the table `whole`, is a row that a sampler repeated as padding, or comes from a rank that made
 * the same pushes as a lower one. */
static int recognise_repeats(const struct table *whole, struct comparison *comparison, bool *out,
                             struct muster_error *error)
{
    const struct table *generation = comparison->table;
    bool *is_replica = calloc(generation->chunk_count, sizeof *is_replica);
    if (!is_replica)
        return FAIL_MEMORY(error);
    int status = sampler_repeats_recognise(whole, generation, is_replica, out, error);
    if (status == 0 && !*out && find_replicas(comparison, is_replica))
        status = sampler_repeats_recognise(whole, generation, is_replica, out, error);
    free(is_replica);
    return status;
}

/* Orders by key the table `generation`, which holds one run's rows of the table `whole` and may be
 * `whole` itself. Adds its conflicts (rows with one key but different values) to the count and
 * examples in `whole`, and marks their columns in `fields`. Adds none if a sampler's padding
 * explains all the duplicates, unless the table demands bit-for-bit equality. */
static int order_and_compare(struct table *whole, struct table *generation,
                             struct field_findings *fields, struct pool *pool,
                             struct muster_error *error)
{
    for (size_t i = 0; i < whole->schema_count; i++)
        fields[i] = (struct field_findings){.conflicts = fields[i].conflicts};
    struct comparison comparison = {
        {compare_duplicate}, generation, fields, PTHREAD_MUTEX_INITIALIZER};
    TRY(order_by_key(generation, &comparison.visitor, pool, error));
    bool are_repeats = false;
    if (comparison.count && !whole->compares_bits)
        TRY(recognise_repeats(whole, &comparison, &are_repeats, error));
    if (are_repeats)
        return 0;
    for (int64_t i = 0; i < MIN(comparison.count, NAMED_CONFLICTS - whole->conflicts); i++)
        describe_conflict(generation, comparison.first[i], &whole->conflict_samples);
    whole->conflicts += comparison.count;
    for (size_t i = 0; i < whole->schema_count; i++)
        fields[i].conflicts |= fields[i].differs;
    return 0;
}

/* Returns the index after the last chunk that came from the same run as chunk `first`; a resumed
 * dataset has chunks of several runs. If the table demands bit-for-bit equality, all chunks count
 * as one run. */
static size_t end_of_generation(const struct table *table, size_t first)
{
    size_t end = first;
    while (end < table->chunk_count &&
           (table->compares_bits ||
            table->chunks[end]->resumed_from == table->chunks[first]->resumed_from))
        end++;
    return end;
}

/* Looks for conflicts (rows with one key but different values) among only the table's chunks from
 * `first` up to `end`, leaving out rows marked as padding. Adds them to the count and examples in
 * `whole`, and marks their columns in `fields`. */
static int compare_generation(struct table *whole, size_t first, size_t end,
                              struct field_findings *fields, struct pool *pool,
                              struct muster_error *error)
{
    struct table generation = *whole;
    generation.chunks += first;
    generation.chunk_count = end - first;
    generation.rows = NULL;
    generation.row_count = 0;
    struct tiles *tiles = &generation.tiles;
    TRY(tiles_build(generation.chunks, generation.chunk_count, tiles, error));
    tiles_exclude_where(tiles, generation.chunks, generation.mask, false);
    tiles_exclude_where(tiles, generation.chunks, generation.padding, true);
    int status = tiles->rows ? order_and_compare(whole, &generation, fields, pool, error) : 0;
    budget_free(generation.rows);
    tiles_free(tiles);
    return status;
}

/* Looks for any duplicate that is not marked as padding, and differs from its winner in any bit. */
struct search {
    struct duplicate_visitor visitor;
    const struct table *table;
    _Atomic bool found;
};

/* Called for each duplicate row `copy`, with the row of the same key that is kept, `winner`. Sets
 * the enclosing search's `found` if they differ in any bit, unless the copy is marked as
 * padding. */
static void note_if_copy_differs(struct duplicate_visitor *visitor, struct row_ref winner,
                                 struct row_ref copy)
{
    struct search *search = CONTAINER_OF(visitor, struct search, visitor);
    if (table_is_padding(search->table, copy))
        return;
    for (size_t field = 0; !search->found && field < search->table->schema_count; field++)
        if (rows_differ_in(search->table, (struct conflict){winner, copy}, field, NULL))
            search->found = true;
}

/* Orders the table by key, counts its conflicts (rows with one key but different values), and marks
 * their columns in `fields`. Rows marked as padding are not compared, nor by default are rows from
 * before and after a resume. */
static int order_and_compare_all(struct table *table, struct field_findings *fields,
                                 struct pool *pool, struct muster_error *error)
{
    if (table->padding == SIZE_MAX && end_of_generation(table, 0) == table->chunk_count)
        return order_and_compare(table, table, fields, pool, error);
    struct search search = {{note_if_copy_differs}, table};
    TRY(order_by_key(table, &search.visitor, pool, error));
    for (size_t first = 0, end; search.found && first < table->chunk_count; first = end) {
        end = end_of_generation(table, first);
        TRY(compare_generation(table, first, end, fields, pool, error));
    }
    return 0;
}

/* Lists the first few columns that have conflicts, in the table's `conflict_columns`. */
static void name_conflicting_columns(struct table *table, const struct field_findings *fields)
{
    size_t named = 0;
    for (size_t i = 0; i < table->field_count; i++) {
        if (fields[table->sources[i].field].conflicts && named++ < NAMED_COLUMNS) {
            buffer_separate(&table->conflict_columns, ", ");
            buffer_printf(&table->conflict_columns, "\"%s\"", table->fields[i].name);
        }
    }
    if (named > NAMED_COLUMNS)
        buffer_printf(&table->conflict_columns, " and %zu more", named - NAMED_COLUMNS);
    if (table->conflicts && !named) /* only the origin column has any */
        buffer_printf(&table->conflict_columns, "the dataset that they came from");
}

int order_and_find_conflicts(struct table *table, struct pool *pool, struct muster_error *error)
{
    struct field_findings *fields = calloc(table->schema_count, sizeof *fields);
    if (!fields)
        return FAIL_MEMORY(error);
    int status = order_and_compare_all(table, fields, pool, error);
    name_conflicting_columns(table, fields);
    free(fields);
    return status;
}
