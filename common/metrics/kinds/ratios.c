/* Precision, recall, F1 and IoU: a ratio of each class's tallies, and the ways to average it. */
#include "common/metrics/kinds/tally.h"

struct ratio {
    double (*of)(struct tally tally); /* NaN if it is 0/0 */
    const char *why_undefined;        /* why it is 0/0, as the rest of a sentence about a class */
};

/* One class's precision: the fraction of its predictions that are correct. */
static double precision_of(struct tally tally)
{
    return tally.correct / tally.predicted;
}

/* One class's recall: the fraction of its samples that are predicted correctly. */
static double recall_of(struct tally tally)
{
    return tally.correct / tally.actual;
}

/* One class's F1 score: the harmonic mean of its precision and recall. */
static double f1_of(struct tally tally)
{
    return 2 * tally.correct / (tally.predicted + tally.actual);
}

/* Intersection over union of one class. */
static double iou_of(struct tally tally)
{
    return tally.correct / (tally.predicted + tally.actual - tally.correct);
}

/* The value that `zero_division=` gives to 0/0, or `otherwise` if it was not given. */
static double zero_division_value(const struct scoring *scoring, double otherwise)
{
    const double choices[] = {0, 1, NAN};
    return scoring_has(scoring, ARG_ZERO_DIVISION)
               ? choices[(size_t)scoring_option(scoring, ARG_ZERO_DIVISION)]
               : otherwise;
}

/* Whether this class is the one that the metric's `ignore=` option says to skip. Always false for
 * multilabel input, where that option is about the values and not the classes. */
static bool is_ignored_class(const struct scoring *scoring, size_t class)
{
    return !scoring->multilabel && scoring_ignores(scoring, (double)class);
}

/* Reports the precision, recall, F1 or IoU of one set of counts, as `ratio` selects. 0/0 gives
 * `zero_division=`, or else NaN with a note that begins with `subject`, such as "class 1". */
static int report_single_ratio(struct scoring *scoring, const struct ratio *ratio,
                               struct tally tally, const char *subject, struct muster_error *error)
{
    double value = ratio->of(tally);
    if (isnan(value) && scoring->coverage.samples)
        value = zero_division_value(scoring, NAN);
    if (isnan(value))
        report_note(scoring, "%s %s", subject, ratio->why_undefined);
    return report_value(scoring, value, error);
}

/* Reports the precision, recall, F1 or IoU of class 1, as `ratio` selects. Fails unless there are
 * exactly two classes. */
static int report_binary(struct scoring *scoring, const struct ratio *ratio,
                         const struct tally *tallies, struct muster_error *error)
{
    if (scoring->classes > 2 && scoring->width == 1 && !scoring->multilabel)
        return FAIL(error, MUSTER_E_INVALID,
                    "the classes go up to %zu, so give average=macro, weighted, micro or none; if "
                    "there are only two, push them as 0 and 1",
                    scoring->classes - 1);
    if (scoring->classes != 2 || scoring->multilabel)
        return FAIL(error, MUSTER_E_INVALID,
                    "there are %zu classes or labels, so give average=macro, weighted, micro or "
                    "none",
                    scoring->classes);
    return report_single_ratio(scoring, ratio, tallies[1], "class 1", error);
}

/* Reports the micro-averaged precision, recall, F1 or IoU, as `ratio` selects: that of all classes'
 * counts added together. */
static int report_micro(struct scoring *scoring, const struct ratio *ratio,
                        const struct tally *tallies, struct muster_error *error)
{
    struct tally all = {0};
    for (size_t i = 0; i < scoring->classes; i++) {
        if (is_ignored_class(scoring, i))
            continue;
        all.correct += tallies[i].correct;
        all.predicted += tallies[i].predicted;
        all.actual += tallies[i].actual;
    }
    return report_single_ratio(scoring, ratio, all, "each class", error);
}

/* Reports a vector with each class's precision, recall, F1 or IoU, as `ratio` selects. An ignored
 * class gets NaN, as does 0/0 unless `zero_division=` says otherwise. */
static int report_per_class(struct scoring *scoring, const struct ratio *ratio,
                            const struct tally *tallies, struct muster_error *error)
{
    double *values;
    TRY(report_array(scoring, MAIN_VALUE, scoring->classes, &values, error));
    for (size_t i = 0; i < scoring->classes; i++) {
        if (tallies[i].predicted == 0 && tallies[i].actual == 0)
            TRY(classes_check_absent(scoring, i, error));
        double value = ratio->of(tallies[i]);
        values[i] = is_ignored_class(scoring, i) ? NAN
                    : isnan(value)               ? zero_division_value(scoring, NAN)
                                                 : value;
        if (isnan(values[i]) && !scoring->note[0])
            report_note(scoring, "class %zu %s", i,
                        is_ignored_class(scoring, i) ? "is ignored" : ratio->why_undefined);
    }
    return 0;
}

/* Reports the mean over classes of precision, recall, F1 or IoU, as `ratio` selects: by support if
 * `weighted`, and else the macro mean. As in scikit-learn, it is over the classes that occur, and
 * by default 0/0 counts as 0. */
static int report_class_mean(struct scoring *scoring, const struct ratio *ratio,
                             const struct tally *tallies, bool weighted, struct muster_error *error)
{
    struct mean mean = {0};
    for (size_t i = 0; i < scoring->classes; i++) {
        bool occurs = tallies[i].predicted > 0 || tallies[i].actual > 0;
        if (is_ignored_class(scoring, i) || !(occurs || scoring->multilabel))
            continue;
        double value = ratio->of(tallies[i]);
        value = isnan(value) ? zero_division_value(scoring, 0) : value;
        if (!isnan(value))
            mean_add(&mean, value, weighted ? tallies[i].actual : 1);
    }
    if (isnan(mean_value(mean)) || !scoring->coverage.samples)
        return report_undefined(scoring, "no class has a value to average", error);
    return report_value(scoring, mean_value(mean), error);
}

/* Reports precision, recall, F1 or IoU, as the struct `ratio` selects, from each class's counts of
 * predictions and labels, averaged as `average=` says. */
static int report_ratio(struct scoring *scoring, const struct tally *tallies, const void *ratio,
                        struct muster_error *error)
{
    enum average average = (enum average)scoring_option(scoring, ARG_CLASS_AVERAGE);
    if (average == AVERAGE_BINARY)
        return report_binary(scoring, ratio, tallies, error);
    if (average == AVERAGE_MICRO)
        return report_micro(scoring, ratio, tallies, error);
    if (average == AVERAGE_NONE)
        return report_per_class(scoring, ratio, tallies, error);
    return report_class_mean(scoring, ratio, tallies, average == AVERAGE_WEIGHTED, error);
}

#define RATIO_ARGS (CLASS_ARGS | ARG(CLASS_AVERAGE) | ARG(CLASSES) | ARG(ZERO_DIVISION))

#define RATIO_METRIC(name, why_undefined)                                                          \
    static int name(struct scoring *scoring, struct muster_error *error)                           \
    {                                                                                              \
        return classes_tally(scoring, report_ratio, &(struct ratio){name##_of, why_undefined},     \
                             error);                                                               \
    }                                                                                              \
    const struct metric_kind name##_metric = {#name, {"prediction", "label"}, name, RATIO_ARGS}

RATIO_METRIC(precision, "is never predicted");
RATIO_METRIC(recall, "is never the label");
RATIO_METRIC(f1, "is neither predicted nor the label");
RATIO_METRIC(iou, "is neither predicted nor the label");
