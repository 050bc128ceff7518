#include "common/metrics/engine/readings.h"

#include <stdatomic.h>

#include "common/columns/number.h"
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

/* Whether a value may be one of two classes: 0, 1, or the negative whole number of a code of -1 and
 * 1, or of padding. */
static bool may_be_binary(double value)
{
    return value <= 1 && value == trunc(value);
}

/* If a block has a label or a prediction that cannot be one of two classes, sets the atomic_bool
 * `found`, and fails so that the scan stops. */
static int stop_at_third_class(struct block *block, void *found, struct muster_error *error)
{
    for (size_t i = 0; i < block->count; i++) {
        double predicted = block->predictions[i];
        if (may_be_binary(block->truth[i]) &&
            (may_be_binary(predicted) || scoring_ignores(block->scoring, predicted)))
            continue;
        *(atomic_bool *)found = true;
        return FAIL(error, MUSTER_E_INVALID, "there are more than two classes");
    }
    return 0;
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
    atomic_bool found = false;
    struct muster_error failure = {0};
    int status = scan(scoring, READ_PREDICTIONS, stop_at_third_class, &found, &failure);
    *out = !found && (allows_only_two_classes(scoring) ||
                      (!scoring->preview && scoring->coverage.samples > 0));
    return status == 0 || found ? 0 : error_copy(error, &failure);
}

/* Whether the expression has an option that takes classes or labels one by one. */
static bool separates_classes(const struct scoring *scoring)
{
    return scoring_has(scoring, ARG_CLASS) || scoring_has(scoring, ARG_AVERAGE) ||
           (scoring_has(scoring, ARG_CLASS_AVERAGE) &&
            scoring_option(scoring, ARG_CLASS_AVERAGE) != AVERAGE_BINARY);
}

/* Whether the columns' shapes fit both several labels of one sample and several samples. That holds
 * for a list. An image's elements are samples, unless an option takes labels one by one. */
static bool shapes_may_be_multilabel(const struct scoring *scoring)
{
    const struct muster_field *truth = scoring_field(scoring, ARG_TRUTH);
    size_t axes[MUSTER_MAX_DIMS];
    size_t count = scoring_sample_axes(scoring, ARG_TRUTH, axes);
    if (count == 0 || scoring->width > 1 || type_is_string(truth->type))
        return false;
    return count == 1 || separates_classes(scoring);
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
    /* The micro average of areas pools the elements in either reading. */
    if (!kind_takes(scoring->call->kind, ARG_MULTILABEL) || scoring_has(scoring, ARG_MULTILABEL) ||
        scoring_option(scoring, ARG_AVERAGE) == AVERAGE_MICRO)
        return 0;
    if (scoring->call->from_format_1) {
        scoring->multilabel = was_multilabel_in_format_1(scoring);
        return 0;
    }
    bool ambiguous = false;
    if (shapes_may_be_multilabel(scoring))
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

int readings_choose(struct scoring *scoring, struct muster_error *error)
{
    scoring->ignored = option_in_type_of(scoring, ARG_IGNORE, ARG_TRUTH);
    scoring->ignored_after_cast = ignored_after_cast(scoring);
    scoring->threshold = option_in_type_of(scoring, ARG_THRESHOLD, ARG_PREDICTION);
    return choose_multilabel(scoring, error);
}
