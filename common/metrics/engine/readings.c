#include "common/metrics/engine/readings.h"

#include "common/columns/number.h"
#include "common/metrics/engine/patterns.h"
#include "common/metrics/engine/scan.h"

/* The nearest number to `value` that the floating-point `type` holds, which is an infinity if it
 * is too large. For any other type it returns `value`. */
static double round_to_type(uint32_t type, double value)
{
    if (!type_is_float(type) || !isnormal(value) || type == MUSTER_F64)
        return value;
    int highest_exponent = type == MUSTER_F16 ? 15 : 127;
    int exponent = MAX(ilogb(value), 1 - highest_exponent);
    double step = ldexp(2, exponent) / (double)float_exact_limit(type);
    double rounded = rint(value / step) * step;
    return fabs(rounded) < ldexp(2, highest_exponent) ? rounded : copysign(INFINITY, value);
}

/* The value of an option that is compared with a column's numbers, rounded to the column's type as
 * NumPy and torch round it. */
static double option_in_type_of(const struct scoring *scoring, enum argument option,
                                enum argument column)
{
    double value = scoring_option(scoring, option);
    return scoring->call->from_format_1
               ? value
               : round_to_type(scoring_field(scoring, column)->type, value);
}

/* What a cast to the truth's integer type makes of `ignore=`, if that is another number, and else
 * NaN. */
static double ignored_after_cast(const struct scoring *scoring)
{
    uint32_t type = scoring_field(scoring, ARG_TRUTH)->type;
    if (!type_is_integer(type) || scoring->call->from_format_1)
        return NAN;
    double span = ldexp(1, 8 * (int)type_size(type));
    double lowest = type < MUSTER_U8 ? -span / 2 : 0;
    double cast = fmod(trunc(scoring->ignored), span);
    cast += cast < lowest ? span : cast >= lowest + span ? -span : 0;
    /* Any large float would wrap to 0, which is not what a cast gives it. */
    return cast == scoring->ignored || cast == 0 ? NAN : cast;
}

/* Whether the metric's options or the labels' type allow no class but 0 and 1. */
static bool allows_only_two_classes(const struct scoring *scoring)
{
    return scoring_option(scoring, ARG_CLASS_AVERAGE) == AVERAGE_BINARY ||
           scoring_option(scoring, ARG_CLASSES) == 2 ||
           scoring_field(scoring, ARG_TRUTH)->type == MUSTER_BOOL;
}

/* Sets `*out` to whether the whole dataset, which has one prediction for each label, is known to
 * have no class but 0 and 1. */
static int has_only_two_classes(struct scoring *scoring, bool *out, struct muster_error *error)
{
    /* A single score can only be that of class 1. */
    *out = !kind_takes(scoring->call->kind, ARG_THRESHOLD) || scoring_has(scoring, ARG_THRESHOLD);
    if (*out)
        return 0;
    TRY(patterns_have_two_classes(scoring, out, error));
    /* A push's rows prove nothing of later ones, but the options and the type do. */
    if (scoring->preview)
        *out = (*out || scoring->shapes_only) && allows_only_two_classes(scoring);
    return 0;
}

/* Whether the expression has an option that takes classes or labels one by one. */
static bool separates_classes(const struct scoring *scoring)
{
    return scoring_has(scoring, ARG_CLASS) || scoring_has(scoring, ARG_AVERAGE) ||
           (scoring_has(scoring, ARG_CLASS_AVERAGE) &&
            scoring_option(scoring, ARG_CLASS_AVERAGE) != AVERAGE_BINARY);
}

/* How many axes of the truth could hold one sample's labels. */
static size_t count_label_axes(const struct scoring *scoring)
{
    size_t axes[MUSTER_MAX_DIMS];
    return scoring->width > 1 || type_is_string(scoring_field(scoring, ARG_TRUTH)->type)
               ? 0
               : scoring_sample_axes(scoring, ARG_TRUTH, axes);
}

/* Fails if labels with several axes, which would be taken for masks, could be one-hot. */
static int refuse_one_hot(struct scoring *scoring, struct muster_error *error)
{
    for (int first = 0; first < 2 && !scoring->preview; first++) {
        bool one_hot;
        TRY(patterns_are_one_hot(scoring, first, &one_hot, error));
        if (one_hot)
            return FAIL(error, MUSTER_E_INVALID,
                        "column \"%s\" could be one-hot along its %s axis; if so, push the class's "
                        "number instead, as argmax gives it; if it holds masks, give "
                        "multilabel=false",
                        scoring_field(scoring, ARG_TRUTH)->name, first ? "first" : "last");
    }
    return 0;
}

/* Fails if the labels of multilabel input could be along its first axis, as an image's are in
 * PyTorch, and the expression does not name the last. A micro average is the same for both. */
static int check_label_axis(const struct scoring *scoring, struct muster_error *error)
{
    bool pools = scoring_option(scoring, ARG_AVERAGE) == AVERAGE_MICRO ||
                 scoring_option(scoring, ARG_CLASS_AVERAGE) == AVERAGE_MICRO;
    if (pools || count_label_axes(scoring) < 2 || scoring_has(scoring, ARG_CLASS_AXIS) ||
        scoring->call->from_format_1 || scoring_truth_axis_size(scoring, true) < 2)
        return 0;
    /* Rows of other sizes may yet rule out the first axis. */
    return FAIL(error, scoring->preview ? MUSTER_E_INCOMPLETE : MUSTER_E_INVALID,
                "the labels of column \"%s\" could be along its first axis; if so, move that axis "
                "to the end, in the predictions too; once they are last, give class_axis=last",
                scoring_field(scoring, ARG_TRUTH)->name);
}

/* The `multilabel=` that an expression of journal format 1 meant by giving none. */
static bool was_multilabel_in_format_1(const struct scoring *scoring)
{
    const struct muster_field *truth = scoring_field(scoring, ARG_TRUTH);
    bool is_fixed_list = truth->ndim == 1 && truth->shape[0] > 0;
    return scoring->width == 1 &&
           (scoring_has(scoring, ARG_CLASS) || scoring_has(scoring, ARG_AVERAGE) ||
            (kind_takes(scoring->call->kind, ARG_AVERAGE) && is_fixed_list));
}

/* Sets `scoring->multilabel`. Fails if the expression does not say, and both readings fit. */
static int choose_multilabel(struct scoring *scoring, struct muster_error *error)
{
    scoring->multilabel = scoring_flag(scoring, ARG_MULTILABEL);
    if (scoring->multilabel)
        return check_label_axis(scoring, error);
    /* The micro average of areas pools the elements in either reading. */
    if (!kind_takes(scoring->call->kind, ARG_MULTILABEL) || scoring_has(scoring, ARG_MULTILABEL) ||
        scoring_option(scoring, ARG_AVERAGE) == AVERAGE_MICRO)
        return 0;
    if (scoring->call->from_format_1) {
        scoring->multilabel = was_multilabel_in_format_1(scoring);
        return 0;
    }
    /* An image's elements are samples, unless an option takes labels one by one. */
    size_t axes = count_label_axes(scoring);
    if (axes > 1 && !separates_classes(scoring))
        return refuse_one_hot(scoring, error);
    bool ambiguous = false;
    if (axes > 0)
        TRY(has_only_two_classes(scoring, &ambiguous, error));
    if (!ambiguous)
        return 0;
    return FAIL(error, MUSTER_E_INVALID,
                "column \"%s\" has several labels in a row; give %smultilabel=false to "
                "take each as a sample of its own, as tokens and pixels are; if they are one-hot, "
                "push the class's number instead",
                scoring_field(scoring, ARG_TRUTH)->name,
                scoring->call->kind->lacks_multilabel_form
                    ? ""
                    : "multilabel=true if they are one sample's labels, or ");
}

/* Fails if integers that would be taken for class scores could be the ids of the top classes. */
static int refuse_class_ids(struct scoring *scoring, struct muster_error *error)
{
    const struct muster_field *field = scoring_field(scoring, ARG_PREDICTION);
    bool may_be_ids = false;
    if (scoring->width > 1 && type_is_integer(field->type) &&
        kind_takes(scoring->call->kind, ARG_THRESHOLD) && !scoring_has(scoring, ARG_CLASS_AXIS) &&
        !scoring->call->from_format_1)
        TRY(patterns_may_be_class_ids(scoring, &may_be_ids, error));
    if (!may_be_ids)
        return 0;
    /* Later rows may show that they are scores, unless a label is already past the last score. */
    if (scoring->preview) {
        bool labels_fit;
        TRY(patterns_labels_have_scores(scoring, &labels_fit, error));
        if (labels_fit)
            return 0;
    }
    return FAIL(error, MUSTER_E_INVALID,
                "column \"%s\" could list the ids of the top classes; if so, push only the best "
                "id, or a score for every class; if it holds such scores, give class_axis=%s",
                field->name, scoring->classes_first ? "first" : "last");
}

/* Fails if predicted classes are compared with a label that usually marks padding, and the
 * expression has no `ignore=`: a negative one in a list, or where no prediction is negative; or 255
 * where predictions stay below 254. With scores or `classes=`, such a label is out of range. */
static int refuse_padding_labels(struct scoring *scoring, struct muster_error *error)
{
    const struct metric_call *call = scoring->call;
    const struct muster_field *truth = scoring_field(scoring, ARG_TRUTH);
    if (!kind_takes(call->kind, ARG_THRESHOLD) || scoring->width > 1 || scoring->multilabel ||
        call->has & (ARG(THRESHOLD) | ARG(CLASSES) | ARG(IGNORE)) || call->ignores_nothing ||
        call->from_format_1 || truth->type == MUSTER_BOOL)
        return 0;
    struct extremes range[POSITIONAL_COUNT];
    TRY(scan_extremes(scoring, 1, &range, error));
    struct extremes labels = range[ARG_TRUTH];
    struct extremes predicted = range[ARG_PREDICTION];
    /* Only accuracy has negative classes. */
    bool negative = labels.lowest < 0 && call->kind->reads_text &&
                    (count_label_axes(scoring) > 0 || (!scoring->preview && predicted.lowest >= 0));
    if (!negative && (scoring->preview || labels.highest != 255 || predicted.highest >= 254))
        return 0;
    double label = negative ? labels.lowest : labels.highest;
    return FAIL(error, MUSTER_E_INVALID,
                "column \"%s\" has the label %.10g, which usually marks padding; give ignore=%.10g "
                "to leave such samples out, or ignore=none to count them",
                truth->name, label, label);
}

int readings_choose(struct scoring *scoring, struct muster_error *error)
{
    scoring->ignored = option_in_type_of(scoring, ARG_IGNORE, ARG_TRUTH);
    scoring->ignored_after_cast = ignored_after_cast(scoring);
    scoring->threshold = option_in_type_of(scoring, ARG_THRESHOLD, ARG_PREDICTION);
    TRY(refuse_class_ids(scoring, error));
    TRY(choose_multilabel(scoring, error));
    return refuse_padding_labels(scoring, error);
}
