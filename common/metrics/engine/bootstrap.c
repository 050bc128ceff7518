#include "common/metrics/engine/bootstrap.h"

#include <stdlib.h>
#include <string.h>

#include "common/compute/budget.h"
#include "common/metrics/engine/sum.h"

enum {
    /* Larger resamples run one at a time, each on the whole pool, so that only one is in memory. */
    MAX_PARALLEL_NUMBERS = 1 << 20
};

struct bootstrap {
    const struct scoring *scoring;
    size_t resamples;
    size_t count;                 /* of the rows or terms that are resampled */
    const struct weighted *terms; /* for a mean */
    size_t size;                  /* numbers in the main value */
    double *estimates;            /* [number][resample] */
};

/* Which item a bootstrap picks in draw number `index` of a resample: a pseudo-random index below
 * the number of items. It is SplitMix64's output at that draw's position, and so is repeatable. */
static size_t draw_index(const struct bootstrap *bootstrap, size_t resample, size_t index)
{
    uint64_t bits = (uint64_t)scoring_option(bootstrap->scoring, ARG_SEED) +
                    (resample * bootstrap->count + index + 1) * 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    return (size_t)((__uint128_t)(bits ^ bits >> 31) * bootstrap->count >> 64);
}

/* Fills `rows` with one resample, in the table's order, which is the quickest to read. `rows` must
 * be followed by scratch space of a uint32_t for each row. */
static void draw_rows(const struct bootstrap *bootstrap, size_t resample, struct row_ref *rows)
{
    uint32_t *times = memset(rows + bootstrap->count, 0, bootstrap->count * sizeof *times);
    for (size_t i = 0; i < bootstrap->count; i++)
        times[draw_index(bootstrap, resample, i)]++;
    for (size_t row = 0; row < bootstrap->count; row++)
        for (uint32_t i = 0; i < times[row]; i++)
            *rows++ = bootstrap->scoring->table->rows[row];
}

/* Computes the metric on bootstrap resample number `resample` of the rows, and stores its value
 * among the estimates of the struct bootstrap in `context`. */
static int estimate_from_rows(void *context, size_t resample, struct muster_error *error)
{
    const struct bootstrap *bootstrap = context;
    struct table table = *bootstrap->scoring->table;
    size_t size = bootstrap->count * (sizeof(struct row_ref) + sizeof(uint32_t));
    table.rows = budget_alloc_for(size, "a resample", error);
    if (!table.rows)
        return MUSTER_E_NO_MEMORY;
    draw_rows(bootstrap, resample, table.rows);

    struct sort_cache cache = {0};
    struct report report = {0};
    struct scoring run = scoring_for_rows(bootstrap->scoring, &table, &cache, &report);
    int status = run.call->kind->compute(&run, error);
    for (size_t i = 0; i < bootstrap->size && status == 0; i++)
        bootstrap->estimates[i * bootstrap->resamples + resample] =
            report_find(&run, MAIN_VALUE)->data[i];
    report_free(&report);
    sort_cache_clear(&cache);
    budget_free(table.rows);
    return status;
}

/* Computes the weighted mean of bootstrap resample number `resample` of the values in the struct
 * bootstrap `context`, and stores it among that struct's estimates. Returns 0. */
static int estimate_from_terms(void *context, size_t resample, struct muster_error *error)
{
    (void)error;
    const struct bootstrap *bootstrap = context;
    struct mean mean = {0};
    for (size_t i = 0; i < bootstrap->count; i++) {
        struct weighted term = bootstrap->terms[draw_index(bootstrap, resample, i)];
        mean_add(&mean, term.value, term.weight);
    }
    bootstrap->estimates[resample] = mean_value(mean);
    return 0;
}

double interpolate(double from, double to, double fraction)
{
    if (fraction == 0 || from == to)
        return from;
    return isfinite(to - from) ? from + (to - from) * fraction
                               : from * (1 - fraction) + to * fraction;
}

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Removes the NaNs and sorts the rest. Returns how many remain. */
static size_t sort_without_nans(double *values, size_t count)
{
    size_t defined = 0;
    for (size_t i = 0; i < count; i++)
        if (!isnan(values[i]))
            values[defined++] = values[i];
    qsort(values, defined, sizeof *values, compare_doubles);
    return defined;
}

/* The quantile `q` of sorted values, by linear interpolation; NaN if there are none. */
static double percentile(const double *sorted, size_t count, double q)
{
    if (count == 0)
        return NAN;
    double position = q * (double)(count - 1);
    size_t below = (size_t)position;
    return interpolate(sorted[below], sorted[MIN(below + 1, count - 1)], position - (double)below);
}

/* Adds the percentile confidence interval of the bootstrap's estimates to the metric's results, as
 * "low" and "high". Resamples whose estimate is NaN are left out, with a note. */
static int report_interval(struct scoring *scoring, const struct bootstrap *bootstrap,
                           struct muster_error *error)
{
    struct muster_value shape = *report_find(scoring, MAIN_VALUE);
    double *low;
    double *high;
    shape.part = "low";
    TRY(report_shaped(scoring, shape, &low, error));
    shape.part = "high";
    TRY(report_shaped(scoring, shape, &high, error));
    double tail = (1 - scoring_option(scoring, ARG_CI)) / 2;
    size_t undefined = 0;
    for (size_t i = 0; i < bootstrap->size; i++) {
        double *estimates = bootstrap->estimates + i * bootstrap->resamples;
        size_t defined = sort_without_nans(estimates, bootstrap->resamples);
        low[i] = percentile(estimates, defined, tail);
        high[i] = percentile(estimates, defined, 1 - tail);
        if (!isnan(shape.data[i]))
            undefined = MAX(undefined, bootstrap->resamples - defined);
    }
    if (undefined)
        report_note(scoring, "the interval leaves out %zu of %zu resamples, which had no value",
                    undefined, bootstrap->resamples);
    return 0;
}

/* Calls `estimate` for each bootstrap resample, on the thread pool if `in_parallel`, and adds the
 * confidence interval to the metric's results as "low" and "high". Fails if the estimates of all
 * resamples would exceed MAX_RESULT_NUMBERS. */
static int run_resamples(struct scoring *scoring, struct bootstrap *bootstrap, loop_body *estimate,
                         bool in_parallel, struct muster_error *error)
{
    bootstrap->resamples = (size_t)scoring_option(scoring, ARG_RESAMPLES);
    bootstrap->size = value_element_count(report_find(scoring, MAIN_VALUE));
    size_t numbers = bootstrap->resamples * bootstrap->size;
    if (numbers > MAX_RESULT_NUMBERS)
        return FAIL(error, MUSTER_E_LIMIT,
                    "%zu resamples of %zu numbers come to more than %d; lower resamples=",
                    bootstrap->resamples, bootstrap->size, MAX_RESULT_NUMBERS);
    bootstrap->estimates = budget_alloc_for(numbers * sizeof(double), "a bootstrap", error);
    if (!bootstrap->estimates)
        return MUSTER_E_NO_MEMORY;
    int status = 0;
    if (in_parallel)
        status = pool_for(scoring->pool, bootstrap->resamples, estimate, bootstrap, error);
    for (size_t i = 0; !in_parallel && i < bootstrap->resamples && status == 0; i++)
        status = estimate(bootstrap, i, error);
    if (status == 0)
        status = report_interval(scoring, bootstrap, error);
    budget_free(bootstrap->estimates);
    return status;
}

int bootstrap_rows(struct scoring *scoring, struct muster_error *error)
{
    struct bootstrap bootstrap = {scoring, .count = (size_t)scoring->table->row_count};
    size_t numbers = MAX(scoring->coverage.samples * scoring->width, bootstrap.count);
    return run_resamples(scoring, &bootstrap, estimate_from_rows, numbers <= MAX_PARALLEL_NUMBERS,
                         error);
}

int bootstrap_mean(struct scoring *scoring, const struct weighted *terms, size_t count,
                   struct muster_error *error)
{
    scoring->report->draws += (double)count * scoring_option(scoring, ARG_RESAMPLES);
    TRY(scoring_check_work_limit(scoring->report->draws, error));
    struct bootstrap bootstrap = {scoring, .count = count, .terms = terms};
    return run_resamples(scoring, &bootstrap, estimate_from_terms, true, error);
}
