/* The ROC and precision-recall curves, and the points on them that people ask for. A sample is
 * predicted positive if its score is at least the threshold. */
#include "common/metrics/kinds/ranking.h"

/* All samples pooled, or those of `class=` against the rest. */
static int start_sweep(struct scoring *scoring, struct sweep *out, struct muster_error *error)
{
    const char *column = scoring_field(scoring, ARG_PREDICTION)->name;
    size_t lane = (size_t)scoring_option(scoring, ARG_CLASS);
    size_t lanes = scoring->width;
    if (lanes > 1 && !scoring_has(scoring, ARG_CLASS))
        return FAIL(error, MUSTER_E_INVALID,
                    "column \"%s\" has a score for each class; choose one, as with class=1",
                    column);
    if (lanes == 1 && scoring_has(scoring, ARG_CLASS))
        TRY(scoring_count_labels(scoring, &lanes, error));
    if (lane >= lanes || (lanes == 1 && scoring_has(scoring, ARG_CLASS)))
        return FAIL(error, MUSTER_E_INVALID, "column \"%s\" has no score for class %zu", column,
                    lane);
    const struct ranking *ranking;
    TRY(ranking_get(scoring, lanes, &ranking, error));
    *out = sweep_start(ranking, lane);
    return 0;
}

/* A sweep that stops at no more than `points=` thresholds, evenly spread from first to last. */
struct curve {
    struct sweep sweep;
    size_t thresholds;
    size_t points;
    size_t passed;
};

static int start_curve(struct scoring *scoring, bool needs_negatives, struct curve *curve,
                       struct muster_error *error)
{
    *curve = (struct curve){0};
    TRY(start_sweep(scoring, &curve->sweep, error));
    for (struct sweep trial = curve->sweep; sweep_next(&trial);)
        curve->thresholds++;
    size_t wanted = (size_t)scoring_option(scoring, ARG_POINTS);
    curve->points = wanted ? MIN(wanted, curve->thresholds) : curve->thresholds;
    const char *lack = sweep_lack(&curve->sweep, needs_negatives);
    if (lack)
        report_note(scoring, "%s", lack);
    return 0;
}

static const struct sweep *advance_to(struct curve *curve, size_t point)
{
    size_t threshold = point ? point * (curve->thresholds - 1) / (curve->points - 1) : 0;
    for (; curve->passed <= threshold; curve->passed++)
        sweep_next(&curve->sweep);
    return &curve->sweep;
}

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
        const struct sweep *sweep = i ? advance_to(&curve, i - 1) : &curve.sweep;
        fpr[i] = sweep_rate(sweep, NEGATIVE);
        tpr[i] = sweep_rate(sweep, POSITIVE);
        thresholds[i] = i ? sweep_threshold(sweep) : INFINITY;
    }
    return 0;
}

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
        const struct sweep *sweep = advance_to(&curve, i);
        size_t place = curve.points - 1 - i;
        precision[place] = sweep_precision(sweep);
        recall[place] = sweep_rate(sweep, POSITIVE);
        thresholds[place] = sweep_threshold(sweep);
    }
    return 0;
}

struct point {
    double value;
    double threshold;
};

typedef struct point point_finder(struct sweep sweep, const struct scoring *scoring);

static struct point find_best_f1(struct sweep sweep, const struct scoring *scoring)
{
    (void)scoring;
    double best = -1;
    uint64_t key = 0;
    while (sweep_next(&sweep)) {
        double predicted = sweep.reached[POSITIVE] + sweep.reached[NEGATIVE];
        double f1 = 2 * sweep.reached[POSITIVE] / (predicted + sweep.total[POSITIVE]);
        key = f1 > best ? sweep.key : key;
        best = MAX(best, f1);
    }
    return (struct point){best, key_to_double(sweep.ranking->type, key)};
}

static struct point find_tpr_at_fpr(struct sweep sweep, const struct scoring *scoring)
{
    struct point best = {0, INFINITY};
    while (sweep_next(&sweep) && sweep_rate(&sweep, NEGATIVE) <= scoring_option(scoring, ARG_FPR))
        if (sweep.gained[POSITIVE] > 0)
            best = (struct point){sweep_rate(&sweep, POSITIVE), sweep_threshold(&sweep)};
    return best;
}

/* Where the straight lines between the points of the ROC curve cross FPR = 1 - TPR. */
static struct point find_equal_errors(struct sweep sweep, const struct scoring *scoring)
{
    (void)scoring;
    double last_fpr = 0;
    double last_gap = 1;
    while (sweep_next(&sweep)) {
        double fpr = sweep_rate(&sweep, NEGATIVE);
        double gap =
            (sweep.total[POSITIVE] - sweep.reached[POSITIVE]) / sweep.total[POSITIVE] - fpr;
        if (gap <= 0)
            return (struct point){last_fpr + (fpr - last_fpr) * last_gap / (last_gap - gap),
                                  sweep_threshold(&sweep)};
        last_fpr = fpr;
        last_gap = gap;
    }
    return (struct point){NAN, NAN};
}

static int report_point(struct scoring *scoring, point_finder *find, bool needs_negatives,
                        struct muster_error *error)
{
    struct sweep sweep;
    TRY(start_sweep(scoring, &sweep, error));
    const char *lack = sweep_lack(&sweep, needs_negatives);
    if (lack)
        report_note(scoring, "%s", lack);
    struct point point = lack ? (struct point){NAN, NAN} : find(sweep, scoring);
    TRY(report_value(scoring, point.value, error));
    return report_number(scoring, "threshold", point.threshold, error);
}

static int best_f1(struct scoring *scoring, struct muster_error *error)
{
    return report_point(scoring, find_best_f1, false, error);
}

static int tpr_at_fpr(struct scoring *scoring, struct muster_error *error)
{
    return report_point(scoring, find_tpr_at_fpr, true, error);
}

static int eer(struct scoring *scoring, struct muster_error *error)
{
    return report_point(scoring, find_equal_errors, true, error);
}

#define POINT_ARGS (USUAL_ARGS | ARG(CLASS_AXIS) | ARG(CLASS))
#define CURVE_ARGS ((POINT_ARGS & ~INTERVAL_ARGS) | ARG(POINTS))

const struct metric_kind roc_curve_metric = {
    "roc_curve", {"score", "label"}, roc_curve, CURVE_ARGS};
const struct metric_kind pr_curve_metric = {"pr_curve", {"score", "label"}, pr_curve, CURVE_ARGS};
const struct metric_kind best_f1_metric = {"best_f1", {"score", "label"}, best_f1, POINT_ARGS};
const struct metric_kind eer_metric = {"eer", {"score", "label"}, eer, POINT_ARGS};
const struct metric_kind tpr_at_fpr_metric = {
    "tpr_at_fpr", {"score", "label"}, tpr_at_fpr, POINT_ARGS, .needs = ARG(FPR)};
