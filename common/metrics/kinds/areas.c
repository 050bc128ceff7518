/* The areas under the ROC and precision-recall curves: binary, one-vs-rest and multilabel. */
#include <stdlib.h>

#include "common/metrics/kinds/pair_count.h"

static double area_under_roc(struct sweep sweep, struct pool *pool)
{
    if (ranking_is_weighted(sweep.ranking)) {
        struct sum area = {0};
        while (sweep_next(&sweep)) {
            double beaten_by = sweep.reached[POSITIVE] - sweep.gained[POSITIVE] / 2;
            sum_add(&area, sweep.gained[NEGATIVE] * (beaten_by / sweep.total[POSITIVE]));
        }
        return sum_value(area) / sweep.total[NEGATIVE];
    }
    return (double)contest_half_wins(sweep.ranking, sweep.starts, pool) /
           (2 * sweep.total[NEGATIVE] * sweep.total[POSITIVE]);
}

static double area_under_pr(struct sweep sweep, struct pool *pool)
{
    (void)pool;
    struct sum area = {0};
    while (sweep_next(&sweep))
        sum_add(&area, sweep.gained[POSITIVE] * sweep_precision(&sweep));
    return sum_value(area) / sweep.total[POSITIVE];
}

struct measure {
    double (*area)(struct sweep sweep, struct pool *pool);
    bool needs_negatives;
};

struct lane {
    double area;
    double positives;
    const char *lack;
};

struct survey {
    const struct measure *measure;
    const struct ranking *ranking;
    struct pool *pool;
    struct lane *lanes;
};

static int measure_lane(void *context, size_t index, struct muster_error *error)
{
    (void)error;
    const struct survey *survey = context;
    struct sweep sweep = sweep_start(survey->ranking, index);
    const char *lack = sweep_lack(&sweep, survey->measure->needs_negatives);
    double area = lack ? NAN : survey->measure->area(sweep, survey->pool);
    survey->lanes[index] = (struct lane){area, sweep.total[POSITIVE], lack};
    return 0;
}

static int report_lanes(struct scoring *scoring, const struct lane *lanes, size_t count,
                        struct muster_error *error)
{
    enum average average = (enum average)scoring_option(scoring, ARG_AVERAGE);
    if (count == 1)
        return lanes->lack ? report_undefined(scoring, lanes->lack, error)
                           : report_value(scoring, lanes->area, error);
    struct mean mean = {0};
    size_t lacking = 0;
    size_t first = 0;
    for (size_t i = 0; i < count; i++) {
        if (!lanes[i].lack)
            mean_add(&mean, lanes[i].area, average == AVERAGE_WEIGHTED ? lanes[i].positives : 1);
        else if (lacking++ == 0)
            first = i;
    }
    if (lacking)
        report_note(scoring, "%zu of %zu classes have no value%s; in class %zu %s", lacking, count,
                    average == AVERAGE_NONE ? "" : " and are left out", first, lanes[first].lack);
    if (average != AVERAGE_NONE)
        return report_value(scoring, mean_value(mean), error);
    double *areas;
    TRY(report_array(scoring, MAIN_VALUE, count, &areas, error));
    for (size_t i = 0; i < count; i++)
        areas[i] = lanes[i].area;
    return 0;
}

/* Unless the call says otherwise, only a fixed list of labels in each row is multilabel. */
static int count_lanes(const struct scoring *scoring, size_t *out, struct muster_error *error)
{
    const struct muster_field *truth = scoring_field(scoring, ARG_TRUTH);
    bool is_list = truth->ndim == 1 && truth->shape[0] > 0;
    bool pooled = scoring_option(scoring, ARG_AVERAGE) == AVERAGE_MICRO;
    *out = pooled ? 1 : scoring->width;
    if (pooled || scoring->width > 1 || !(is_list || scoring_has(scoring, ARG_AVERAGE)))
        return 0;
    return scoring_count_labels(scoring, out, error);
}

static int report_areas(struct scoring *scoring, const struct measure *measure,
                        struct muster_error *error)
{
    struct survey survey = {measure, .pool = scoring->pool};
    TRY(count_lanes(scoring, &scoring->classes, error));
    TRY(ranking_get(scoring, scoring->classes, &survey.ranking, error));
    survey.lanes = calloc(scoring->classes, sizeof *survey.lanes);
    if (!survey.lanes)
        return FAIL_MEMORY(error);
    pool_for(scoring->pool, scoring->classes, measure_lane, &survey, NULL);
    int status = report_lanes(scoring, survey.lanes, scoring->classes, error);
    free(survey.lanes);
    return status;
}

/* The z for which a standard normal variable lies within ±z with that probability. */
static double normal_bound(double confidence)
{
    double low = 0;
    double high = 10;
    for (int step = 0; step < 64; step++) {
        double middle = (low + high) / 2;
        *(erfc(middle / M_SQRT2) > 1 - confidence ? &low : &high) = middle;
    }
    return low;
}

/* DeLong's variance comes from each sample's share of wins, which tied samples have in common. */
static double delong_variance(struct sweep sweep, double area)
{
    struct sum squares[SIDES] = {0};
    while (sweep_next(&sweep)) {
        for (enum side side = 0; side < SIDES; side++) {
            enum side other = !side;
            double above = (sweep.reached[other] - sweep.gained[other] / 2) / sweep.total[other];
            double deviation = (side == POSITIVE ? 1 - above : above) - area;
            sum_add(&squares[side], sweep.gained[side] * deviation * deviation);
        }
    }
    double variance = 0;
    for (enum side side = 0; side < SIDES; side++)
        variance += sum_value(squares[side]) / (sweep.total[side] - 1) / sweep.total[side];
    return variance;
}

static int report_delong(struct scoring *scoring, struct muster_error *error)
{
    const struct ranking *ranking;
    TRY(ranking_get(scoring, 1, &ranking, error));
    struct sweep sweep = sweep_start(ranking, 0);
    double area = *report_find(scoring, MAIN_VALUE)->data;
    bool enough = sweep.total[NEGATIVE] > 1 && sweep.total[POSITIVE] > 1;
    if (!enough && !isnan(area))
        report_note(scoring, "an interval needs two rows of each class");
    double deviation = enough ? sqrt(delong_variance(sweep, area)) : NAN;
    double margin = normal_bound(scoring_option(scoring, ARG_CI)) * deviation;
    TRY(report_number(scoring, "low", MAX(0, area - margin), error));
    TRY(report_number(scoring, "high", MIN(1, area + margin), error));
    return report_number(scoring, "standard_error", deviation, error);
}

static int auroc(struct scoring *scoring, struct muster_error *error)
{
    TRY(report_areas(scoring, &(struct measure){area_under_roc, true}, error));
    /* DeLong needs independent samples that count alike. The bootstrap serves for the rest. */
    const struct muster_field *score = scoring_field(scoring, ARG_PREDICTION);
    bool plain =
        shape_elements(score->shape, score->ndim) == 1 && !scoring_has(scoring, ARG_WEIGHT);
    return plain && scoring_has(scoring, ARG_CI) ? report_delong(scoring, error) : 0;
}

static int average_precision(struct scoring *scoring, struct muster_error *error)
{
    return report_areas(scoring, &(struct measure){area_under_pr, false}, error);
}

#define AREA_ARGS (USUAL_ARGS | ARG(CLASS_AXIS) | ARG(AVERAGE))

const struct metric_kind auroc_metric = {"auroc", {"score", "label"}, auroc, AREA_ARGS};
const struct metric_kind average_precision_metric = {
    "average_precision", {"score", "label"}, average_precision, AREA_ARGS};
