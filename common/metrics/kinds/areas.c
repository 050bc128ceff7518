/* The areas under the ROC and precision-recall curves: binary, one-vs-rest and multilabel. */
#include <stdlib.h>

#include "common/metrics/kinds/averages.h"
#include "common/metrics/kinds/pair_count.h"

/* The area under one class's ROC curve. A tie between a positive and a negative counts as half. */
static double area_under_roc(struct sweep sweep, struct pool *pool)
{
    if (ranking_is_weighted(sweep.ranking)) {
        struct sum area = {0};
        while (sweep_next(&sweep)) {
            double positives_above = sweep.at_or_above[POSITIVE] - sweep.tied[POSITIVE] / 2;
            sum_add(&area, sweep.tied[NEGATIVE] * (positives_above / sweep.total[POSITIVE]));
        }
        return sum_value(area) / sweep.total[NEGATIVE];
    }
    return (double)pair_count_doubled(sweep.ranking, sweep.starts, pool) /
           (2 * sweep.total[NEGATIVE] * sweep.total[POSITIVE]);
}

/* One class's average precision: the precision at each threshold, weighted by the recall that it
 * adds. */
static double area_under_pr(struct sweep sweep, struct pool *pool)
{
    (void)pool;
    struct sum area = {0};
    while (sweep_next(&sweep))
        sum_add(&area, sweep.tied[POSITIVE] * sweep_precision(&sweep));
    return sum_value(area) / sweep.total[POSITIVE];
}

struct area_kind {
    double (*area)(struct sweep sweep, struct pool *pool);
    bool needs_negatives;
};

struct area_job {
    const struct area_kind *kind;
    const struct ranking *ranking;
    struct pool *pool;
    struct partial_value *areas;
};

/* Computes the area under the ROC or precision-recall curve of class `index`, or the reason that it
 * is undefined, and stores that in the area_job `context`. Returns 0. */
static int compute_class_area(void *context, size_t index, struct muster_error *error)
{
    (void)error;
    const struct area_job *job = context;
    struct sweep sweep = sweep_start(job->ranking, index);
    const char *why_undefined = sweep_why_undefined(&sweep, job->kind->needs_negatives);
    double area = why_undefined ? NAN : job->kind->area(sweep, job->pool);
    job->areas[index] = (struct partial_value){area, sweep.total[POSITIVE], why_undefined};
    return 0;
}

/* Sets `*out` to how many one-vs-rest curves an AUROC or average precision needs: one for each
 * class or label, or 1 for binary input or average=micro. */
static int count_ranked_classes(const struct scoring *scoring, size_t *out,
                                struct muster_error *error)
{
    *out = scoring->width;
    if (scoring->multilabel)
        TRY(scoring_count_labels(scoring, out, error));
    if (scoring_option(scoring, ARG_AVERAGE) == AVERAGE_MICRO)
        *out = 1;
    return 0;
}

/* Sorts the scores, computes each class's area under the curve that `kind` selects, ROC or
 * precision-recall, and makes the metric's value from those as `average=` says. Without that
 * option, two class scores give class 1's. */
static int report_areas(struct scoring *scoring, const struct area_kind *kind,
                        struct muster_error *error)
{
    struct area_job job = {kind, .pool = scoring->pool};
    TRY(count_ranked_classes(scoring, &scoring->classes, error));
    TRY(ranking_get(scoring, scoring->classes, &job.ranking, error));
    job.areas = calloc(scoring->classes, sizeof *job.areas);
    if (!job.areas)
        return FAIL_MEMORY(error);
    pool_for(scoring->pool, scoring->classes, compute_class_area, &job, NULL);
    bool of_class_1 =
        scoring->width == 2 && !scoring_has(scoring, ARG_AVERAGE) && !scoring->call->from_format_1;
    int status = of_class_1 ? report_average(scoring, &job.areas[1], 1, error)
                            : report_average(scoring, job.areas, scoring->classes, error);
    free(job.areas);
    return status;
}

/* The z for which a standard normal variable lies within ±z with that probability. */
static double normal_critical_value(double confidence)
{
    double low = 0;
    double high = 10;
    for (int step = 0; step < 64; step++) {
        double middle = (low + high) / 2;
        *(erfc(middle / M_SQRT2) > 1 - confidence ? &low : &high) = middle;
    }
    return low;
}

/* DeLong's estimate of the variance of the AUROC `area`, from the fraction of the opposite class
 * that each sample outranks. `sweep` iterates over the sorted scores, and must be at its start. */
static double delong_variance(struct sweep sweep, double area)
{
    struct sum squares[LABELS] = {0};
    while (sweep_next(&sweep)) {
        for (enum label label = 0; label < LABELS; label++) {
            enum label other = !label;
            double above = (sweep.at_or_above[other] - sweep.tied[other] / 2) / sweep.total[other];
            double deviation = (label == POSITIVE ? 1 - above : above) - area;
            sum_add(&squares[label], sweep.tied[label] * deviation * deviation);
        }
    }
    double variance = 0;
    for (enum label label = 0; label < LABELS; label++)
        variance += sum_value(squares[label]) / (sweep.total[label] - 1) / sweep.total[label];
    return variance;
}

/* Adds DeLong's confidence interval and standard error to the results of a binary AUROC that has
 * just been computed. */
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
    double margin = normal_critical_value(scoring_option(scoring, ARG_CI)) * deviation;
    TRY(report_number(scoring, "low", MAX(0, area - margin), error));
    TRY(report_number(scoring, "high", MIN(1, area + margin), error));
    return report_number(scoring, "standard_error", deviation, error);
}

/* Reports the area under the ROC curve. If `ci=` asks for an interval and each row is one
 * unweighted sample, it adds DeLong's. */
static int auroc(struct scoring *scoring, struct muster_error *error)
{
    TRY(report_areas(scoring, &(struct area_kind){area_under_roc, true}, error));
    /* DeLong's method needs one unweighted sample in each row. Other input gets the bootstrap. */
    const struct muster_field *score = scoring_field(scoring, ARG_PREDICTION);
    bool independent =
        shape_elements(score->shape, score->ndim) == 1 && !scoring_has(scoring, ARG_WEIGHT);
    return independent && scoring_has(scoring, ARG_CI) ? report_delong(scoring, error) : 0;
}

/* Reports the area under the precision-recall curve, without interpolation. */
static int average_precision(struct scoring *scoring, struct muster_error *error)
{
    return report_areas(scoring, &(struct area_kind){area_under_pr, false}, error);
}

#define AREA_ARGS (RANKING_ARGS | ARG(AVERAGE))

const struct metric_kind auroc_metric = {"auroc", {"score", "label"}, auroc, AREA_ARGS};
const struct metric_kind average_precision_metric = {
    "average_precision", {"score", "label"}, average_precision, AREA_ARGS};
