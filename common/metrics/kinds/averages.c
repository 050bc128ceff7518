#include "common/metrics/kinds/averages.h"

#include "common/metrics/engine/sum.h"

int report_average(struct scoring *scoring, const struct partial_value *values, size_t count,
                   struct muster_error *error)
{
    enum average average = (enum average)scoring_option(scoring, ARG_AVERAGE);
    if (count == 1)
        return values->why_undefined ? report_undefined(scoring, values->why_undefined, error)
                                     : report_value(scoring, values->value, error);
    struct mean mean = {0};
    size_t undefined = 0;
    size_t first = 0;
    for (size_t i = 0; i < count; i++) {
        if (!values[i].why_undefined)
            mean_add(&mean, values[i].value, average == AVERAGE_WEIGHTED ? values[i].weight : 1);
        else if (undefined++ == 0)
            first = i;
    }
    bool of_classes = kind_takes(scoring->call->kind, ARG_CLASS_AXIS);
    if (undefined)
        report_note(scoring, "%zu of %zu %s have no value%s; in %s %zu %s", undefined, count,
                    of_classes ? "classes" : "columns",
                    average == AVERAGE_NONE ? "" : " and are left out",
                    of_classes ? "class" : "column", first, values[first].why_undefined);
    if (average != AVERAGE_NONE)
        return report_value(scoring, mean_value(mean), error);
    double *array;
    TRY(report_array(scoring, MAIN_VALUE, count, &array, error));
    for (size_t i = 0; i < count; i++)
        array[i] = values[i].why_undefined ? NAN : values[i].value;
    return 0;
}

int count_target_columns(struct scoring *scoring, bool weighable, struct muster_error *error)
{
    enum average average = (enum average)scoring_option(scoring, ARG_AVERAGE);
    if (average == AVERAGE_WEIGHTED && !weighable)
        return FAIL(error, MUSTER_E_INVALID, "average must be macro, micro or none");
    scoring->classes = 1;
    if (scoring_has(scoring, ARG_AVERAGE))
        return average == AVERAGE_MICRO ? 0
                                        : scoring_count_labels(scoring, &scoring->classes, error);
    size_t axes[MUSTER_MAX_DIMS];
    if (scoring_sample_axes(scoring, ARG_TRUTH, axes) == 0 || scoring->call->from_format_1)
        return 0;
    return FAIL(error, MUSTER_E_INVALID,
                "column \"%s\" has several targets in a row; give average=macro for the mean of "
                "each target's own value, as scikit-learn has it, or average=micro to pool them, "
                "as for tokens and pixels",
                scoring_field(scoring, ARG_TRUTH)->name);
}
