/* Summaries of one column's elements. */
#include "common/metrics/engine/bootstrap.h"
#include "common/metrics/engine/scan.h"
#include "common/metrics/kinds/ranking.h"

enum total { OF_VALUES, OF_WEIGHTS, TOTAL_COUNT };

/* Adds the value of each sample in a block to the running weighted sum, and its weight to the sum
 * of weights. The value is the prediction if those were loaded, and else the label. Returns 0. */
static int add_values(struct block *block, void *context, struct muster_error *error)
{
    (void)context;
    (void)error;
    const double *values = block->predictions ? block->predictions : block->truth;
    for (size_t i = 0; i < block->count; i++)
        block_add(block, i, values[i]);
    return 0;
}

/* Reports the weighted sum of a column's elements if `total` is OF_VALUES, or the sum of their
 * weights if it is OF_WEIGHTS. */
static int report_total(struct scoring *scoring, enum total total, struct muster_error *error)
{
    double totals[TOTAL_COUNT] = {0};
    TRY(scan_sums(scoring, READ_TRUTH, add_values, NULL, TOTAL_COUNT, totals, error));
    return report_value(scoring, totals[total], error);
}

/* Reports the number of samples, or their total weight. */
static int count(struct scoring *scoring, struct muster_error *error)
{
    return report_total(scoring, OF_WEIGHTS, error);
}

/* Reports the weighted sum of a column's elements. */
static int sum(struct scoring *scoring, struct muster_error *error)
{
    return report_total(scoring, OF_VALUES, error);
}

/* Reports the weighted mean of a column's elements. */
static int mean(struct scoring *scoring, struct muster_error *error)
{
    double value;
    TRY(scan_mean(scoring, READ_TRUTH, add_values, NULL, &value, error));
    return report_value(scoring, value, error);
}

/* Adds a block's losses to the running weighted mean. Fails on a loss that is negative by more than
 * rounding, and on a negative label, which marks padding, unless the expression counts those. */
static int add_losses(struct block *block, void *context, struct muster_error *error)
{
    if (scoring_has(block->scoring, ARG_TRUTH))
        TRY(block_refuse_padding(block, -INFINITY, -1, error));
    for (size_t i = 0; !block->scoring->call->from_format_1 && i < block->count; i++)
        if (block->predictions[i] < -0.1)
            return FAIL_IN_SAMPLE(error, block, ARG_PREDICTION, i,
                                  "is %.10g, but a loss is not negative; for log-probabilities, "
                                  "push their negatives",
                                  block->predictions[i]);
    return add_values(block, context, error);
}

/* Reports the exponential of the mean loss. The labels, if there are any, only say which losses
 * to ignore. */
static int perplexity(struct scoring *scoring, struct muster_error *error)
{
    double loss;
    TRY(scan_mean(scoring, READ_PREDICTIONS, add_losses, NULL, &loss, error));
    return report_value(scoring, exp(loss), error);
}

/* Reports a column's maximum if `highest`, and else its minimum. It is NaN if there are no
 * samples. */
static int report_extreme(struct scoring *scoring, bool highest, struct muster_error *error)
{
    struct extremes ranges[POSITIONAL_COUNT];
    TRY(scan_extremes(scoring, 1, &ranges, error));
    double extreme = highest ? ranges->highest : ranges->lowest;
    return report_value(scoring, scoring->coverage.samples ? extreme : NAN, error);
}

/* Reports a column's lowest element. */
static int min(struct scoring *scoring, struct muster_error *error)
{
    return report_extreme(scoring, false, error);
}

/* Reports a column's highest element. */
static int max(struct scoring *scoring, struct muster_error *error)
{
    return report_extreme(scoring, true, error);
}

/* The value at that position in sorted order, as a double. */
static double sorted_value_at(const struct ranking *sorted, size_t position)
{
    return key_to_double(sorted->type, ranking_key(sorted, position));
}

/* The quantile `q` of unweighted values, interpolated between the two nearest, as NumPy's default
 * is. */
static double linear_quantile(const struct ranking *sorted, size_t size, double q)
{
    double position = q * (double)(size - 1);
    size_t below = (size_t)position;
    return interpolate(sorted_value_at(sorted, below),
                       sorted_value_at(sorted, MIN(below + 1, size - 1)), position - (double)below);
}

/* The lowest value that, with those below it, has at least a fraction `q` of the weight. */
static double weighted_quantile(const struct ranking *sorted, size_t size, double q)
{
    double total = sweep_start(sorted, 0).total[NEGATIVE];
    struct sum cumulative = {0};
    size_t position = 0;
    for (; position < size - 1; position++) {
        sum_add(&cumulative, ranking_weight(sorted, position));
        if (sum_value(cumulative) / total >= q)
            break;
    }
    return sorted_value_at(sorted, position);
}

/* Reports the quantile `q=` of a column's elements. */
static int quantile(struct scoring *scoring, struct muster_error *error)
{
    const struct ranking *sorted;
    TRY(ranking_get(scoring, 1, &sorted, error));
    size_t size = scoring->coverage.samples;
    double q = scoring_option(scoring, ARG_Q);
    double value = size == 0                     ? NAN
                   : ranking_is_weighted(sorted) ? weighted_quantile(sorted, size, q)
                                                 : linear_quantile(sorted, size, q);
    return report_value(scoring, value, error);
}

#define EXACT_ARGS (USUAL_ARGS & ~INTERVAL_ARGS)

const struct metric_kind count_metric = {"count",    {"value"},          count,
                                         EXACT_ARGS, .reads_text = true, .is_total = true};
const struct metric_kind sum_metric = {"sum",      {"value"},        sum,
                                       USUAL_ARGS, .is_total = true, .summarises_values = true};
const struct metric_kind mean_metric = {
    "mean", {"value"}, mean, USUAL_ARGS, .summarises_values = true};
const struct metric_kind min_metric = {
    "min", {"value"}, min, EXACT_ARGS, .summarises_values = true};
const struct metric_kind max_metric = {
    "max", {"value"}, max, EXACT_ARGS, .summarises_values = true};
const struct metric_kind quantile_metric = {"quantile",
                                            {"value"},
                                            quantile,
                                            USUAL_ARGS,
                                            .required_options = ARG(Q),
                                            .summarises_values = true};
const struct metric_kind perplexity_metric = {"perplexity",
                                              {"loss", "label"},
                                              perplexity,
                                              USUAL_ARGS | ARG(TRUTH),
                                              .summarises_values = true};
