/* Errors and linear fit of numeric predictions. */
#include "common/metrics/engine/scan.h"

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

/* Scaling keeps the squares in range, and centring keeps a large mean from drowning them. */
struct fit {
    bool is_constant[POSITIONAL_COUNT];
    double scales[POSITIONAL_COUNT];
    double centres[POSITIONAL_COUNT];
    double moments[MOMENT_COUNT];
};

/* Adds a block of samples to the weighted sums behind R2 and Pearson's r: of 1, x, y, x*x, y*y, x*y
 * and the squared residual. x and y are the prediction and the target, scaled and centred as the
 * struct fit in `context` says. Returns 0. */
static int add_moments(struct block *block, void *context, struct muster_error *error)
{
    (void)error;
    const struct fit *fit = context;
    for (size_t i = 0; i < block->count; i++) {
        double x =
            block->predictions[i] * fit->scales[ARG_PREDICTION] - fit->centres[ARG_PREDICTION];
        double y = block->truth[i] * fit->scales[ARG_TRUTH] - fit->centres[ARG_TRUTH];
        double residual = (block->predictions[i] - block->truth[i]) * fit->scales[ARG_TRUTH];
        const double terms[MOMENT_COUNT] = {1, x, y, x * x, y * y, x * y, residual * residual};
        for (size_t moment = 0; moment < MOMENT_COUNT; moment++)
            sum_add(&block->sums[moment], block_weight(block, i) * terms[moment]);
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

/* Fills in `fit` with the second moments of predictions and truth about their means, and whether
 * each is constant. It takes three scans: for scale, for the means, and for the moments. */
static int measure_fit(struct scoring *scoring, struct fit *fit, struct muster_error *error)
{
    struct extremes ranges[POSITIONAL_COUNT];
    TRY(scan_extremes(scoring, ranges, error));
    *fit = (struct fit){0};
    for (size_t i = 0; i < POSITIONAL_COUNT; i++) {
        fit->is_constant[i] = ranges[i].lowest >= ranges[i].highest;
        fit->scales[i] = scale_for(ranges[i]);
    }
    double *moments = fit->moments;
    TRY(scan_sums(scoring, READ_PREDICTIONS, add_moments, fit, MOMENT_COUNT, moments, error));
    fit->centres[ARG_PREDICTION] = moments[X] / moments[WEIGHT];
    fit->centres[ARG_TRUTH] = moments[Y] / moments[WEIGHT];
    TRY(scan_sums(scoring, READ_PREDICTIONS, add_moments, fit, MOMENT_COUNT, moments, error));
    /* What is left of the means is the rounding of the centres. */
    moments[XX] -= moments[X] * moments[X] / moments[WEIGHT];
    moments[YY] -= moments[Y] * moments[Y] / moments[WEIGHT];
    moments[XY] -= moments[X] * moments[Y] / moments[WEIGHT];
    return 0;
}

/* Reports the coefficient of determination. */
static int r2(struct scoring *scoring, struct muster_error *error)
{
    struct fit fit;
    TRY(measure_fit(scoring, &fit, error));
    if (fit.is_constant[ARG_TRUTH])
        return report_undefined(scoring, "every target is the same", error);
    return report_value(scoring, 1 - fit.moments[RESIDUALS] / fit.moments[YY], error);
}

/* Reports Pearson's correlation of the predictions and the truth. */
static int pearson(struct scoring *scoring, struct muster_error *error)
{
    struct fit fit;
    TRY(measure_fit(scoring, &fit, error));
    if (fit.is_constant[ARG_TRUTH])
        return report_undefined(scoring, "every target is the same", error);
    if (fit.is_constant[ARG_PREDICTION])
        return report_undefined(scoring, "every prediction is the same", error);
    double r = fit.moments[XY] / sqrt(fit.moments[XX] * fit.moments[YY]);
    return report_value(scoring, fabs(r) > 1 ? copysign(1, r) : r, error);
}

const struct metric_kind mae_metric = {"mae", {"prediction", "target"}, mae, USUAL_ARGS};
const struct metric_kind mse_metric = {"mse", {"prediction", "target"}, mse, USUAL_ARGS};
const struct metric_kind rmse_metric = {"rmse", {"prediction", "target"}, rmse, USUAL_ARGS};
const struct metric_kind r2_metric = {"r2", {"prediction", "target"}, r2, USUAL_ARGS};
const struct metric_kind pearson_metric = {
    "pearson", {"prediction", "target"}, pearson, USUAL_ARGS};
