/* Errors and linear fit of numeric predictions. */
#include <stdlib.h>

#include "common/metrics/engine/scan.h"
#include "common/metrics/kinds/averages.h"

/* Adds each sample's absolute error to the running weighted mean, or its squared error if the bool
 * at `squared` is true. Returns 0. */
static int add_errors(struct block *block, void *squared, struct muster_error *error)
{
    (void)error;
    for (size_t i = 0; i < block->count; i++) {
        double residual = block->predictions[i] - block->truth[i];
        block_add(block, i, *(bool *)squared ? residual * residual : fabs(residual));
    }
    return 0;
}

/* Reports the mean error: of squares if `squared`, and else of magnitudes. If `rooted`, it reports
 * that mean's square root. */
static int report_mean_error(struct scoring *scoring, bool squared, bool rooted,
                             struct muster_error *error)
{
    double mean;
    TRY(scan_mean(scoring, READ_PREDICTIONS, add_errors, &squared, &mean, error));
    return report_value(scoring, rooted ? sqrt(mean) : mean, error);
}

/* Reports the mean absolute error. */
static int mae(struct scoring *scoring, struct muster_error *error)
{
    return report_mean_error(scoring, false, false, error);
}

/* Reports the mean squared error. */
static int mse(struct scoring *scoring, struct muster_error *error)
{
    return report_mean_error(scoring, true, false, error);
}

/* Reports the root of the mean squared error. */
static int rmse(struct scoring *scoring, struct muster_error *error)
{
    return report_mean_error(scoring, true, true, error);
}

enum moment {
    WEIGHT,
    X, /* the prediction, scaled and less its centre */
    Y, /* the truth, likewise */
    XX,
    YY,
    XY,
    RESIDUALS, /* squared, at the truth's scale */
    MOMENT_COUNT
};

/* The sums of each column that is fitted apart. Scaling keeps the squares in range, and centring
 * keeps a large mean from drowning them. */
struct fits {
    size_t columns;
    struct extremes (*ranges)[POSITIONAL_COUNT];
    double (*scales)[POSITIONAL_COUNT];
    double (*centres)[POSITIONAL_COUNT];
    double (*moments)[MOMENT_COUNT];
};

/* Adds a block of samples to each column's weighted sums behind R2 and Pearson's r: of 1, x, y,
 * x*x, y*y, x*y and the squared residual. x and y are the prediction and the target, scaled and
 * centred as the struct fits in `context` says. Returns 0. */
static int add_moments(struct block *block, void *context, struct muster_error *error)
{
    (void)error;
    const struct fits *fits = context;
    for (size_t i = 0; i < block->count; i++) {
        size_t column = block_last_index(block, i, fits->columns);
        const double *scales = fits->scales[column];
        const double *centres = fits->centres[column];
        double x = block->predictions[i] * scales[ARG_PREDICTION] - centres[ARG_PREDICTION];
        double y = block->truth[i] * scales[ARG_TRUTH] - centres[ARG_TRUTH];
        double residual = (block->predictions[i] - block->truth[i]) * scales[ARG_TRUTH];
        const double terms[MOMENT_COUNT] = {1, x, y, x * x, y * y, x * y, residual * residual};
        for (size_t moment = 0; moment < MOMENT_COUNT; moment++)
            sum_add(&block->sums[column * MOMENT_COUNT + moment],
                    block_weight(block, i) * terms[moment]);
    }
    return 0;
}

/* The power of two that brings the largest magnitude in the range near 1, and so scales without
 * rounding. */
static double scale_for(struct extremes range)
{
    double largest = fmax(fabs(range.lowest), fabs(range.highest));
    return isnormal(largest) ? ldexp(1, -ilogb(largest)) : 1;
}

/* Fills in `fits` with each column's range, and the second moments of its predictions and truth
 * about their means. It takes three scans: for scale, for the means, and for the moments. */
static int measure_fits(struct scoring *scoring, struct fits *fits, struct muster_error *error)
{
    size_t sums = fits->columns * MOMENT_COUNT;
    TRY(scan_extremes(scoring, fits->columns, fits->ranges, error));
    for (size_t column = 0; column < fits->columns; column++)
        for (size_t i = 0; i < POSITIONAL_COUNT; i++)
            fits->scales[column][i] = scale_for(fits->ranges[column][i]);
    TRY(scan_sums(scoring, READ_PREDICTIONS, add_moments, fits, sums, (double *)fits->moments,
                  error));
    for (size_t column = 0; column < fits->columns; column++) {
        const double *moments = fits->moments[column];
        fits->centres[column][ARG_PREDICTION] = moments[X] / moments[WEIGHT];
        fits->centres[column][ARG_TRUTH] = moments[Y] / moments[WEIGHT];
    }
    TRY(scan_sums(scoring, READ_PREDICTIONS, add_moments, fits, sums, (double *)fits->moments,
                  error));
    /* What is left of the means is the rounding of the centres. */
    for (size_t column = 0; column < fits->columns; column++) {
        double *moments = fits->moments[column];
        moments[XX] -= moments[X] * moments[X] / moments[WEIGHT];
        moments[YY] -= moments[Y] * moments[Y] / moments[WEIGHT];
        moments[XY] -= moments[X] * moments[Y] / moments[WEIGHT];
    }
    return 0;
}

/* Whether a range holds at most one value. */
static bool is_constant(struct extremes range)
{
    return range.lowest >= range.highest;
}

/* One column's coefficient of determination, which weighs as much as its targets vary. */
static struct partial_value r2_of(const struct fits *fits, size_t column)
{
    if (is_constant(fits->ranges[column][ARG_TRUTH]))
        return (struct partial_value){.why_undefined = "every target is the same"};
    const double *moments = fits->moments[column];
    double scale = fits->scales[column][ARG_TRUTH];
    return (struct partial_value){1 - moments[RESIDUALS] / moments[YY],
                                  moments[YY] / scale / scale};
}

/* Pearson's correlation of one column's predictions and targets. */
static struct partial_value pearson_of(const struct fits *fits, size_t column)
{
    if (is_constant(fits->ranges[column][ARG_TRUTH]))
        return (struct partial_value){.why_undefined = "every target is the same"};
    if (is_constant(fits->ranges[column][ARG_PREDICTION]))
        return (struct partial_value){.why_undefined = "every prediction is the same"};
    const double *moments = fits->moments[column];
    double r = moments[XY] / sqrt(moments[XX] * moments[YY]);
    return (struct partial_value){fabs(r) > 1 ? copysign(1, r) : r};
}

/* Measures the fit of each of `scoring->classes` columns, and reports what `value_of` makes of
 * them, averaged as `average=` says. */
static int report_fits(struct scoring *scoring,
                       struct partial_value (*value_of)(const struct fits *, size_t),
                       struct muster_error *error)
{
    size_t columns = scoring->classes;
    struct fits fits = {columns, calloc(columns, sizeof *fits.ranges),
                        calloc(columns, sizeof *fits.scales), calloc(columns, sizeof *fits.centres),
                        calloc(columns, sizeof *fits.moments)};
    struct partial_value *values = calloc(columns, sizeof *values);
    int status = fits.ranges && fits.scales && fits.centres && fits.moments && values
                     ? measure_fits(scoring, &fits, error)
                     : FAIL_MEMORY(error);
    for (size_t column = 0; column < columns && status == 0; column++)
        values[column] = value_of(&fits, column);
    if (status == 0)
        status = report_average(scoring, values, columns, error);
    free(values);
    free(fits.ranges);
    free(fits.scales);
    free(fits.centres);
    free(fits.moments);
    return status;
}

/* Reports the coefficient of determination. */
static int r2(struct scoring *scoring, struct muster_error *error)
{
    TRY(count_target_columns(scoring, true, error));
    return report_fits(scoring, r2_of, error);
}

/* Reports Pearson's correlation of the predictions and the truth. */
static int pearson(struct scoring *scoring, struct muster_error *error)
{
    TRY(count_target_columns(scoring, false, error));
    return report_fits(scoring, pearson_of, error);
}

const struct metric_kind mae_metric = {"mae", {"prediction", "target"}, mae, USUAL_ARGS};
const struct metric_kind mse_metric = {"mse", {"prediction", "target"}, mse, USUAL_ARGS};
const struct metric_kind rmse_metric = {"rmse", {"prediction", "target"}, rmse, USUAL_ARGS};
const struct metric_kind r2_metric = {
    "r2", {"prediction", "target"}, r2, USUAL_ARGS | ARG(AVERAGE)};
const struct metric_kind pearson_metric = {
    "pearson", {"prediction", "target"}, pearson, USUAL_ARGS | ARG(AVERAGE)};
