#include "common/metrics/engine/scan.h"

#include <string.h>

#include "common/compute/budget.h"

enum {
    BLOCK_ELEMENTS = 8192,
    MIN_PART_BLOCKS = 4,
    SAMPLED_ROWS = 64,
    MAX_PARALLEL_SUMS = 1 << 22,
    CACHE_LINE_SUMS = 4
};

/* One scan: what it runs, and how it cuts the rows. */
struct scan_plan {
    const struct scoring *scoring;
    unsigned reads;
    block_body *body;
    void *context;
    size_t block_rows;
    size_t blocks;
    size_t parts;
    struct sum *sums;
    size_t sum_stride;
    struct coverage coverage[MAX_PARTS];
};

/* How many predictions a row holds, estimated from a sample of the rows if that varies. */
static size_t typical_row_elements(const struct scoring *scoring)
{
    const struct muster_field *field = scoring_field(scoring, ARG_PREDICTION);
    int64_t fixed = shape_elements(field->shape, field->ndim);
    if (fixed >= 0)
        return (size_t)fixed;
    const struct table *table = scoring->table;
    size_t source = table->sources[scoring->fields[ARG_PREDICTION]].field;
    int64_t elements = 0;
    for (int64_t i = 0; i < SAMPLED_ROWS; i++) {
        struct cell cell;
        if (table_cell(table, table->rows[i * table->row_count / SAMPLED_ROWS], source, &cell))
            elements += cell.count;
    }
    return (size_t)elements / SAMPLED_ROWS;
}

/* Decides how to cut the rows into cache-sized blocks, and the blocks into parts that run in
 * parallel, and stores that in `plan`. It ignores the number of threads, so that results cannot
 * depend on it. */
static void plan_blocks_and_parts(struct scan_plan *plan)
{
    size_t elements = typical_row_elements(plan->scoring);
    plan->block_rows = elements < BLOCK_ELEMENTS ? BLOCK_ELEMENTS / MAX(elements, 1) : 1;
    plan->blocks = ((size_t)plan->scoring->table->row_count - 1) / plan->block_rows + 1;
    plan->parts = MIN((plan->blocks - 1) / MIN_PART_BLOCKS + 1, MAX_PARTS);
}

/* The index of the first block of rows in one of the parts that run in parallel. For one past the
 * last part, it is the number of blocks. */
static size_t first_block_of_part(const struct scan_plan *plan, size_t part)
{
    return part * plan->blocks / plan->parts;
}

/* Does one thread's share of a pass over the rows: loads each block of rows in part number `part`,
 * in order, and calls the callback of the scan_plan `context` on it. It counts the samples used. */
static int scan_part(void *context, size_t part, struct muster_error *error)
{
    struct scan_plan *plan = context;
    struct block block = {.scoring = plan->scoring, .part = part};
    if (plan->sums)
        block.sums =
            memset(plan->sums + part * plan->sum_stride, 0, plan->sum_stride * sizeof(struct sum));
    size_t end = first_block_of_part(plan, part + 1);
    int status = 0;
    for (size_t index = first_block_of_part(plan, part); index < end && status == 0; index++) {
        block.first_row = (int64_t)(index * plan->block_rows);
        block.rows =
            MIN(plan->block_rows, (size_t)(plan->scoring->table->row_count - block.first_row));
        if (plan->reads != READ_NOTHING)
            status = block_read(&block, plan->reads, error);
        if (status == 0)
            status = plan->body(&block, plan->context, error);
        plan->coverage[part].samples += block.count;
        plan->coverage[part].rows_ignored += block.rows_ignored;
    }
    block_free(&block);
    return status;
}

/* Runs the plan's callback on every block of rows, on the thread pool. If the blocks' samples were
 * loaded, it records in `scoring` how many were used, and how many rows were ignored. */
static int scan_all_parts(struct scoring *scoring, struct scan_plan *plan,
                          struct muster_error *error)
{
    TRY(pool_for(scoring->pool, plan->parts, scan_part, plan, error));
    if (plan->reads == READ_NOTHING)
        return 0;
    scoring->coverage = (struct coverage){0};
    for (size_t part = 0; part < plan->parts; part++) {
        scoring->coverage.samples += plan->coverage[part].samples;
        scoring->coverage.rows_ignored += plan->coverage[part].rows_ignored;
    }
    return 0;
}

int scan(struct scoring *scoring, unsigned reads, block_body *body, void *context,
         struct muster_error *error)
{
    struct scan_plan plan = {scoring, reads, body, context};
    plan_blocks_and_parts(&plan);
    return scan_all_parts(scoring, &plan, error);
}

int scan_in_any_order(struct scoring *scoring, scanner *work, void *context,
                      struct muster_error *error)
{
    if (scoring->table == scoring->dataset) {
        struct table stored = *scoring->dataset;
        stored.reads_as_stored = true;
        scoring->table = &stored;
        struct muster_error failure = {0};
        int status = work(scoring, context, &failure);
        scoring->table = scoring->dataset;
        if (status != MUSTER_E_INVALID)
            return error_copy(error, &failure);
    }
    return work(scoring, context, error);
}

size_t scan_part_count(const struct scoring *scoring)
{
    struct scan_plan plan = {scoring};
    plan_blocks_and_parts(&plan);
    return plan.parts;
}

int scan_sums(struct scoring *scoring, unsigned reads, block_body *body, void *context,
              size_t count, double *totals, struct muster_error *error)
{
    struct scan_plan plan = {scoring, reads, body, context, .sum_stride = count + CACHE_LINE_SUMS};
    plan_blocks_and_parts(&plan);
    plan.parts = MIN(plan.parts, MAX_PARALLEL_SUMS / plan.sum_stride + 1);
    plan.sums =
        budget_alloc_for(plan.parts * plan.sum_stride * sizeof(struct sum), "tallies", error);
    if (!plan.sums)
        return MUSTER_E_NO_MEMORY;
    int status = scan_all_parts(scoring, &plan, error);
    for (size_t i = 0; i < count && status == 0; i++) {
        for (size_t part = 1; part < plan.parts; part++)
            sum_merge(&plan.sums[i], plan.sums[part * plan.sum_stride + i]);
        totals[i] = sum_value(plan.sums[i]);
    }
    budget_free(plan.sums);
    return status;
}

int scan_mean(struct scoring *scoring, unsigned reads, block_body *body, void *context,
              double *mean, struct muster_error *error)
{
    double totals[2] = {0};
    TRY(scan_sums(scoring, reads, body, context, COUNT_OF(totals), totals, error));
    *mean = totals[0] / totals[1];
    return 0;
}

/* Adds a block's number of samples to the entry in `counts`, an array of size_t, for the part of
 * the rows that the block is in. Returns 0. */
static int count_samples(struct block *block, void *counts, struct muster_error *error)
{
    (void)error;
    ((size_t *)counts)[block->part] += block->count;
    return 0;
}

/* Fills `counts` with the number of samples in each parallel part of the rows, from the labels'
 * shape alone, and returns true. Returns false if rows vary in size, or samples may be ignored. */
static bool count_samples_from_shape(const struct scoring *scoring, size_t counts[static MAX_PARTS])
{
    const struct muster_field *truth = scoring_field(scoring, ARG_TRUTH);
    int64_t row_samples = shape_elements(truth->shape, truth->ndim);
    if (row_samples < 0 || scoring_drops_samples(scoring))
        return false;
    struct scan_plan plan = {scoring};
    plan_blocks_and_parts(&plan);
    for (size_t part = 0; part < plan.parts; part++) {
        size_t start = first_block_of_part(&plan, part) * plan.block_rows;
        size_t end = first_block_of_part(&plan, part + 1) * plan.block_rows;
        counts[part] = (MIN(end, (size_t)scoring->table->row_count) - start) * (size_t)row_samples;
    }
    return true;
}

int scan_part_offsets(struct scoring *scoring, size_t offsets[static MAX_PARTS], size_t *total,
                      struct muster_error *error)
{
    size_t counts[MAX_PARTS] = {0};
    if (!count_samples_from_shape(scoring, counts))
        TRY(scan(scoring, READ_TRUTH, count_samples, counts, error));
    *total = 0;
    for (size_t part = 0; part < MAX_PARTS; part++) {
        offsets[part] = *total;
        *total += counts[part];
    }
    return 0;
}

/* Returns `range`, a minimum and maximum, widened to cover the values. */
static struct extremes extend_extremes(struct extremes range, const double *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        range = (struct extremes){MIN(range.lowest, values[i]), MAX(range.highest, values[i])};
    return range;
}

struct extremes_scan {
    size_t columns;
    struct extremes (
        *ranges)[POSITIONAL_COUNT]; /* for each parallel part of the rows, and column */
};

/* Widens the minimum and maximum of the predictions, and those of the targets, in the struct
 * extremes_scan `context` to cover a block of rows. Returns 0. */
static int add_block_extremes(struct block *block, void *context, struct muster_error *error)
{
    (void)error;
    const struct extremes_scan *found = context;
    size_t step = found->columns > 1 ? 1 : block->count;
    for (size_t i = 0; i < block->count; i += step) {
        struct extremes *range =
            found
                ->ranges[block->part * found->columns + block_last_index(block, i, found->columns)];
        range[ARG_PREDICTION] =
            extend_extremes(range[ARG_PREDICTION], block->predictions + i, step);
        range[ARG_TRUTH] = extend_extremes(range[ARG_TRUTH], block->truth + i, step);
    }
    return 0;
}

int scan_extremes(struct scoring *scoring, size_t columns, struct extremes (*out)[POSITIONAL_COUNT],
                  struct muster_error *error)
{
    size_t count = scan_part_count(scoring) * columns;
    struct extremes_scan found = {columns, budget_alloc_for(count * sizeof *out, "tallies", error)};
    if (!found.ranges)
        return MUSTER_E_NO_MEMORY;
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < POSITIONAL_COUNT; j++)
            out[i % columns][j] = found.ranges[i][j] = (struct extremes){INFINITY, -INFINITY};
    int status = scan(scoring, READ_PREDICTIONS, add_block_extremes, &found, error);
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < POSITIONAL_COUNT; j++) {
            struct extremes *all = &out[i % columns][j];
            all->lowest = MIN(all->lowest, found.ranges[i][j].lowest);
            all->highest = MAX(all->highest, found.ranges[i][j].highest);
        }
    }
    budget_free(found.ranges);
    return status;
}
