#include "common/metrics/engine/batch_values.h"

#include "common/columns/cells.h"
#include "common/table/repeated_values.h"

#define CURE_FOR_MEANS                                                                             \
    "push a value for each row, as a loss with reduction=\"none\" has; if every row does have "    \
    "that "                                                                                        \
    "value, repeat it for each"
#define CURE_FOR_TOTALS                                                                            \
    "push each row's own part of it; if every row does have that value, repeat it for each"

/* Fails with a message that the column was pushed as one value for a whole batch of rows, followed
 * by the `problem` that this causes and its `cure`. */
static int fail_one_value_for_batch(const struct scoring *scoring, enum argument column,
                                    const char *problem, const char *cure,
                                    struct muster_error *error)
{
    return FAIL(error, MUSTER_E_INVALID,
                "column \"%s\" was pushed as one value for a batch of rows, so %s; %s",
                scoring_field(scoring, column)->name, problem, cure);
}

/* Describes how the column given as the metric's argument `column` was pushed: which stored field
 * holds it, and whether it had one value for a whole batch. */
static const struct source *source_of(const struct scoring *scoring, enum argument column)
{
    return &scoring->dataset->sources[scoring->fields[column]];
}

/* Whether the rows that the table kept from one pushed batch, number `chunk`, have more than one
 * value in the stored column `field`. */
static bool varies_within_chunk(const struct table *table, uint32_t chunk, size_t field)
{
    struct cell first = {0};
    struct cell cell;
    for (struct row_ref ref = {chunk}; ref.row < table->chunks[chunk]->rows; ref.row++) {
        if (!tiles_include(&table->tiles, ref) || !table_cell(table, ref, field, &cell))
            continue;
        if (first.column && !cells_same_bits(&first, &cell))
            return true;
        first = cell;
    }
    return false;
}

/* Whether some batch that was pushed with one value of the metric's column for all its rows has
 * several values of the `by=` column, and so is split among slices. */
static bool slices_divide_a_batch(const struct scoring *scoring)
{
    const struct table *table = scoring->dataset;
    for (uint32_t at = 0; scoring_has(scoring, ARG_BY) && at < table->chunk_count; at++)
        if (table_has_repeated_value(table, at, source_of(scoring, ARG_PREDICTION)->field) &&
            varies_within_chunk(table, at, source_of(scoring, ARG_BY)->field))
            return true;
    return false;
}

/* For a metric such as a sum or mean of a column: fails if that column was pushed as one number for
 * each batch of rows, and the result would be wrong if the number is the batch's total or mean, and
 * not each row's own value. */
static int check_summarised_column(const struct scoring *scoring, struct muster_error *error)
{
    uint64_t flags = scoring_field(scoring, ARG_PREDICTION)->flags;
    if (flags & MUSTER_FIELD_REPEATED && scoring->call->kind->is_total)
        return fail_one_value_for_batch(
            scoring, ARG_PREDICTION, "a batch's total would be counted once for each of its rows",
            CURE_FOR_TOTALS, error);
    /* Later pushes may show it to be a constant. */
    if (!source_of(scoring, ARG_PREDICTION)->may_describe_pushes || scoring->preview)
        return 0;
    const char *problem = NULL;
    if (flags & MUSTER_FIELD_INCLUDES_DROPPED)
        problem = "a batch's mean would include rows that were dropped as padding, as duplicates "
                  "or by the mask";
    else if (slices_divide_a_batch(scoring))
        problem = "a batch's mean would include the rows of other slices";
    else if (scoring_has(scoring, ARG_CI))
        problem = "a batch's mean would hide how its rows vary, and make the interval too narrow";
    return problem
               ? fail_one_value_for_batch(scoring, ARG_PREDICTION, problem, CURE_FOR_MEANS, error)
               : 0;
}

/* Whether every pushed batch is either wholly in the dataset or wholly dropped, and those in it
 * have equally many rows and samples. Then weights per batch and per row differ by a constant
 * factor. */
static bool are_batches_alike(const struct scoring *scoring)
{
    const struct table *table = scoring->dataset;
    size_t size = 0;
    for (size_t at = 0; at < table->chunk_count; at++) {
        size_t rows = table_rows_from_chunk(table, at);
        if (rows && (rows < table->chunks[at]->rows || (size && rows != size)))
            return false;
        size = MAX(size, rows);
    }
    const struct muster_field *truth = scoring_field(scoring, ARG_TRUTH);
    return shape_elements(truth->shape, truth->ndim) >= 0 && !scoring_has(scoring, ARG_IGNORE);
}

/* Whether weights that were pushed once for a batch are safe to use: they are clearly each row's
 * own, or the metric is the same whether they are the row's or the whole batch's. */
static bool is_weight_clear(const struct scoring *scoring)
{
    const struct metric_kind *kind = scoring->call->kind;
    if (scoring_has(scoring, ARG_GROUP)) /* a weight is then the query's, and counts once */
        return true;
    if (kind->is_total && !kind->summarises_values) /* it is the sum of the weights */
        return false;
    if (scoring->preview) /* the rest depends on how the pushes compare */
        return true;
    bool weighs_batch_means =
        kind->summarises_values && source_of(scoring, ARG_PREDICTION)->may_describe_pushes;
    if (source_of(scoring, ARG_WEIGHT)->is_same_in_all_rows && !weighs_batch_means)
        return true;
    return !kind->is_total && are_batches_alike(scoring);
}

int batch_values_check(const struct scoring *scoring, struct muster_error *error)
{
    if (scoring->call->kind->summarises_values)
        TRY(check_summarised_column(scoring, error));
    if (scoring_has(scoring, ARG_WEIGHT) &&
        scoring_field(scoring, ARG_WEIGHT)->flags & MUSTER_FIELD_REPEATED &&
        !is_weight_clear(scoring))
        return fail_one_value_for_batch(
            scoring, ARG_WEIGHT, "a batch's weight would be counted once for each of its rows",
            CURE_FOR_TOTALS ". A batch's mean needs no weight for its rows", error);
    return 0;
}
