/* The ROC and precision-recall curves, and the points on them that people ask for. A sample is
 * predicted positive if its score is at least the threshold. */
#include "common/metrics/kinds/ranking.h"

/* Sorts the scores, and sets `*out` to an iterator over their thresholds, from the highest: for
 * binary labels, or for the class `class=` against the rest. Of two class scores, the default is
 * class 1. Fails if `class=` is needed and absent, or names no class. */
static int start_class_sweep(struct scoring *scoring, struct sweep *out, struct muster_error *error)
{
    const char *column = scoring_field(scoring, ARG_PREDICTION)->name;
    bool chosen = scoring_has(scoring, ARG_CLASS);
    size_t class_index = chosen ? (size_t)scoring_option(scoring, ARG_CLASS) : scoring->width == 2;
    size_t class_count = scoring->width;
    if (scoring->multilabel)
        TRY(scoring_count_labels(scoring, &class_count, error));
    if (!chosen && class_count > 1 && scoring->width != 2)
        return FAIL(error, MUSTER_E_INVALID,
                    "column \"%s\" has a score for each class; choose one, as with class=1%s",
                    column, scoring->multilabel ? ", or pool them with multilabel=false" : "");
    if (class_index >= class_count || (class_count == 1 && chosen))
        return FAIL(error, MUSTER_E_INVALID, "column \"%s\" has no score for class %zu", column,
                    class_index);
    const struct ranking *ranking;
    TRY(ranking_get(scoring, class_count, &ranking, error));
    *out = sweep_start(ranking, class_index);
    return 0;
}

/* A sweep that stops at no more than `points=` thresholds, evenly spread from first to last. */
struct curve {
    struct sweep sweep;
    size_t thresholds;
    size_t points;
    size_t passed;
};

/* Prepares `curve` for drawing a ROC or precision-recall curve: sorts the scores, counts the
 * distinct thresholds, and chooses how many points to report. Adds a note to the metric if there
 * are no positives, or if `needs_negatives` and there are no negatives. */
static int start_curve(struct scoring *scoring, bool needs_negatives, struct curve *curve,
                       struct muster_error *error)
{
    *curve = (struct curve){0};
    TRY(start_class_sweep(scoring, &curve->sweep, error));
    for (struct sweep copy = curve->sweep; sweep_next(&copy);)
        curve->thresholds++;
    size_t wanted = (size_t)scoring_option(scoring, ARG_POINTS);
    curve->points = wanted ? MIN(wanted, curve->thresholds) : curve->thresholds;
    const char *why_undefined = sweep_why_undefined(&curve->sweep, needs_negatives);
    if (why_undefined)
        report_note(scoring, "%s", why_undefined);
    return 0;
}

/* Lowers the threshold to that of point number `point` of a ROC or precision-recall curve, and
 * returns the true and false positives there. Points must be visited in rising order. */
static const struct sweep *advance_to_point(struct curve *curve, size_t point)
{
    size_t threshold = point ? point * (curve->thresholds - 1) / (curve->points - 1) : 0;
    for (; curve->passed <= threshold; curve->passed++)
        sweep_next(&curve->sweep);
    return &curve->sweep;
}

/* Reports the false and true positive rates at each threshold, from the highest. */
static int roc_curve(struct scoring *scoring, struct muster_error *error)
{
    struct curve curve;
    double *fpr;
    double *tpr;
    double *thresholds;
    TRY(start_curve(scoring, true, &curve, error));
    TRY(report_array(scoring, "fpr", curve.points + 1, &fpr, error));
    TRY(report_array(scoring, "tpr", curve.points + 1, &tpr, error));
    TRY(report_array(scoring, "threshold", curve.points + 1, &thresholds, error));
    for (size_t i = 0; i <= curve.points; i++) {
        const struct sweep *sweep = i ? advance_to_point(&curve, i - 1) : &curve.sweep;
        fpr[i] = sweep_rate(sweep, NEGATIVE);
        tpr[i] = sweep_rate(sweep, POSITIVE);
        thresholds[i] = i ? sweep_threshold(sweep) : INFINITY;
    }
    return 0;
}

/* Reports the precision and recall at each threshold, from the lowest. */
static int pr_curve(struct scoring *scoring, struct muster_error *error)
{
    struct curve curve;
    double *precision;
    double *recall;
    double *thresholds;
    TRY(start_curve(scoring, false, &curve, error));
    TRY(report_array(scoring, "precision", curve.points + 1, &precision, error));
    TRY(report_array(scoring, "recall", curve.points + 1, &recall, error));
    TRY(report_array(scoring, "threshold", curve.points, &thresholds, error));
    precision[curve.points] = 1;
    recall[curve.points] = 0;
    for (size_t i = 0; i < curve.points; i++) {
        const struct sweep *sweep = advance_to_point(&curve, i);
        size_t position = curve.points - 1 - i;
        precision[position] = sweep_precision(sweep);
        recall[position] = sweep_rate(sweep, POSITIVE);
        thresholds[position] = sweep_threshold(sweep);
    }
    return 0;
}

struct operating_point {
    double value;
    double threshold;
};

typedef struct operating_point point_finder(struct sweep sweep, const struct scoring *scoring);

/* The best F1 at any threshold, and the highest threshold that gives it. */
static struct operating_point find_best_f1(struct sweep sweep, const struct scoring *scoring)
{
    (void)scoring;
    double best = -1;
    uint64_t key = 0;
    while (sweep_next(&sweep)) {
        double predicted = sweep.at_or_above[POSITIVE] + sweep.at_or_above[NEGATIVE];
        double f1 = 2 * sweep.at_or_above[POSITIVE] / (predicted + sweep.total[POSITIVE]);
        key = f1 > best ? sweep.key : key;
        best = MAX(best, f1);
    }
    return (struct operating_point){best, ranking_score(sweep.ranking, key)};
}

/* The highest true positive rate whose false positive rate is at most `fpr=`, and its threshold. */
static struct operating_point find_tpr_at_fpr(struct sweep sweep, const struct scoring *scoring)
{
    struct operating_point best = {0, INFINITY};
    while (sweep_next(&sweep) && sweep_rate(&sweep, NEGATIVE) <= scoring_option(scoring, ARG_FPR))
        if (sweep.tied[POSITIVE] > 0)
            best = (struct operating_point){sweep_rate(&sweep, POSITIVE), sweep_threshold(&sweep)};
    return best;
}

/* The rate at which the ROC curve, with straight lines between its points, crosses FPR = 1 - TPR,
 * and the threshold there. */
static struct operating_point find_equal_error_rate(struct sweep sweep,
                                                    const struct scoring *scoring)
{
    (void)scoring;
    double last_fpr = 0;
    double last_gap = 1;
    while (sweep_next(&sweep)) {
        double fpr = sweep_rate(&sweep, NEGATIVE);
        double gap =
            (sweep.total[POSITIVE] - sweep.at_or_above[POSITIVE]) / sweep.total[POSITIVE] - fpr;
        if (gap <= 0)
            return (struct operating_point){
                last_fpr + (fpr - last_fpr) * last_gap / (last_gap - gap), sweep_threshold(&sweep)};
        last_fpr = fpr;
        last_gap = gap;
    }
    return (struct operating_point){NAN, NAN};
}

/* Calls `find` to choose a point on the ROC or precision-recall curve, and reports its value and
 * threshold. Both are NaN, with a note, if there are no positives, or if `needs_negatives` and
 * there are no negatives. */
static int report_operating_point(struct scoring *scoring, point_finder *find, bool needs_negatives,
                                  struct muster_error *error)
{
    struct sweep sweep;
    TRY(start_class_sweep(scoring, &sweep, error));
    const char *why_undefined = sweep_why_undefined(&sweep, needs_negatives);
    if (why_undefined)
        report_note(scoring, "%s", why_undefined);
    struct operating_point point =
        why_undefined ? (struct operating_point){NAN, NAN} : find(sweep, scoring);
    TRY(report_value(scoring, point.value, error));
    return report_number(scoring, "threshold", point.threshold, error);
}

/* Reports the best F1 at any threshold, with that threshold. */
static int best_f1(struct scoring *scoring, struct muster_error *error)
{
    return report_operating_point(scoring, find_best_f1, false, error);
}

/* Reports the best true positive rate within the false positive rate `fpr=`, with its
 * threshold. */
static int tpr_at_fpr(struct scoring *scoring, struct muster_error *error)
{
    return report_operating_point(scoring, find_tpr_at_fpr, true, error);
}

/* Reports the equal error rate, with its threshold. */
static int eer(struct scoring *scoring, struct muster_error *error)
{
    return report_operating_point(scoring, find_equal_error_rate, true, error);
}

#define POINT_ARGS (RANKING_ARGS | ARG(CLASS))
#define CURVE_ARGS ((POINT_ARGS & ~INTERVAL_ARGS) | ARG(POINTS))

const struct metric_kind roc_curve_metric = {
    "roc_curve", {"score", "label"}, roc_curve, CURVE_ARGS};
const struct metric_kind pr_curve_metric = {"pr_curve", {"score", "label"}, pr_curve, CURVE_ARGS};
const struct metric_kind best_f1_metric = {"best_f1", {"score", "label"}, best_f1, POINT_ARGS};
const struct metric_kind eer_metric = {"eer", {"score", "label"}, eer, POINT_ARGS};
const struct metric_kind tpr_at_fpr_metric = {
    "tpr_at_fpr", {"score", "label"}, tpr_at_fpr, POINT_ARGS, .required_options = ARG(FPR)};
