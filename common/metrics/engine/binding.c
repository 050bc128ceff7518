/* Matches a call's column arguments to the dataset's fields, and names the row and column in
 * errors. */
#include <stdarg.h>
#include <stdio.h>

#include "common/base/text.h"
#include "common/metrics/engine/scoring.h"

/* Fails with an error that the table has no column `name`. It suggests the closest column's name,
 * or else lists all of the names. */
static int fail_no_such_column(const struct table *table, const char *name,
                               struct muster_error *error)
{
    struct suggestion suggestion = {.typed = name};
    struct buffer known = {0};
    for (size_t i = 0; i < table->field_count; i++) {
        suggestion_offer(&suggestion, table->fields[i].name);
        buffer_printf(&known, "%s\"%s\"", i ? ", " : "", table->fields[i].name);
    }
    if (suggestion.best)
        error_set(error, MUSTER_E_NOT_FOUND, "no column \"%s\" was pushed; did you mean \"%s\"?",
                  name, suggestion.best);
    else
        error_set(error, MUSTER_E_NOT_FOUND, "no column \"%s\" was pushed; there are %s", name,
                  buffer_text(&known));
    buffer_free(&known);
    return MUSTER_E_NOT_FOUND;
}

/* Whether the column given as the metric's argument `column` may hold text: `group=` and `by=` may,
 * as may the predictions and truth of a metric that compares strings. */
static bool may_be_text(const struct scoring *scoring, enum argument column)
{
    if (argument_groups_rows(column))
        return true;
    return column < POSITIONAL_COUNT && scoring->call->kind->reads_text &&
           !(scoring->call->has & (ARG(IGNORE) | ARG(THRESHOLD))) &&
           type_is_string(scoring_field(scoring, ARG_PREDICTION)->type) &&
           type_is_string(scoring_field(scoring, ARG_TRUTH)->type);
}

/* Fails unless a column's type and shape suit the argument that names it. */
static int check_column_type(const struct scoring *scoring, enum argument column,
                             struct muster_error *error)
{
    const struct muster_field *field = scoring_field(scoring, column);
    const char *role = argument_name(scoring->call->kind, column);
    bool is_text = type_is_string(field->type) && may_be_text(scoring, column);
    char type[LOGICAL_TEXT_BYTES];
    if (field->logical_type && !argument_groups_rows(column))
        return FAIL(error, MUSTER_E_INVALID,
                    "column \"%s\" holds %s, but %s must be a number; push it as a count of the "
                    "unit that you mean, such as seconds",
                    field->name, logical_describe(field->logical_type, field->type, type), role);
    if (!type_is_number(field->type) && field->type != MUSTER_NULL && !is_text)
        return FAIL(error, MUSTER_E_INVALID, "column \"%s\" holds %s, but %s must be a number",
                    field->name, type_name(field->type), role);
    if (column > ARG_WEIGHT && column != ARG_IDEAL &&
        shape_elements(field->shape, field->ndim) != 1)
        return FAIL(error, MUSTER_E_INVALID,
                    "column \"%s\" holds a tensor in each row, but %s must be one value",
                    field->name, role);
    return 0;
}

size_t scoring_sample_axes(const struct scoring *scoring, enum argument column,
                           size_t axes[static MUSTER_MAX_DIMS])
{
    const struct muster_field *field = scoring_field(scoring, column);
    bool has_classes = column == ARG_PREDICTION && scoring->width > 1;
    bool skip_first = has_classes && scoring->classes_first;
    size_t found = 0;
    for (size_t axis = 0; axis < field->ndim; axis++) {
        if (field->shape[axis] == 1)
            continue;
        if (found >= skip_first)
            axes[found - skip_first] = axis;
        found++;
    }
    return found - has_classes;
}

/* Whether the predictions, which have one axis more than the truth, have the truth's shape and a
 * fixed number of classes, if their class axis is the `first` or else the last. `scoring->width`
 * must be 1. */
static bool class_axis_fits(const struct scoring *scoring, bool first)
{
    size_t axes[MUSTER_MAX_DIMS] = {0};
    size_t truth_axes[MUSTER_MAX_DIMS] = {0};
    size_t count = scoring_sample_axes(scoring, ARG_TRUTH, truth_axes);
    scoring_sample_axes(scoring, ARG_PREDICTION, axes);
    const int64_t *shape = scoring_field(scoring, ARG_PREDICTION)->shape;
    bool fits = shape[axes[first ? 0 : count]] > 1;
    for (size_t i = 0; fits && i < count; i++)
        fits = shape[axes[i + first]] == scoring_field(scoring, ARG_TRUTH)->shape[truth_axes[i]];
    return fits;
}

/* Sets `scoring->classes_first`, for predictions that have several axes and one more than the
 * truth: as `class_axis=` says, or else to the axis that fits. Fails if both do. */
static int find_class_axis(struct scoring *scoring, struct muster_error *error)
{
    scoring->classes_first = scoring_flag(scoring, ARG_CLASS_AXIS);
    if (scoring_has(scoring, ARG_CLASS_AXIS) || scoring->call->from_format_1 ||
        !class_axis_fits(scoring, true))
        return 0;
    scoring->classes_first = !class_axis_fits(scoring, false);
    if (scoring->classes_first)
        return 0;
    /* Rows of other sizes may yet tell the axes apart. */
    return FAIL(error, scoring->preview ? MUSTER_E_INCOMPLETE : MUSTER_E_INVALID,
                "the classes of column \"%s\" could be along its first axis or its last; give "
                "class_axis=first or class_axis=last",
                scoring_field(scoring, ARG_PREDICTION)->name);
}

/* Sets `scoring->width`, the number of predictions in a sample: 1, or the number of classes if the
 * predictions have one axis more than the truth. Fails if that number varies or is too large. */
static int find_width(struct scoring *scoring, struct muster_error *error)
{
    size_t axes[MUSTER_MAX_DIMS] = {0};
    scoring->width = 1;
    size_t truth_axes = scoring_sample_axes(scoring, ARG_TRUTH, axes);
    const struct muster_field *field = scoring_field(scoring, ARG_PREDICTION);
    if (!kind_takes(scoring->call->kind, ARG_CLASS_AXIS) || type_is_string(field->type) ||
        scoring_sample_axes(scoring, ARG_PREDICTION, axes) != truth_axes + 1)
        return 0;
    if (truth_axes > 0)
        TRY(find_class_axis(scoring, error));
    bool first = scoring->classes_first;
    int64_t classes = field->shape[axes[first ? 0 : truth_axes]];
    if (classes < 2)
        return FAIL(error, MUSTER_E_INVALID,
                    "column \"%s\" must have a score for each class along its %s axis, the same "
                    "number in every row; class_axis= names the axis",
                    field->name, first ? "first" : "last");
    if (classes > MAX_CLASSES)
        return FAIL(error, MUSTER_E_LIMIT, "column \"%s\" has scores for more than %d classes",
                    field->name, MAX_CLASSES);
    scoring->width = (size_t)classes;
    return 0;
}

int scoring_bind(struct scoring *scoring, struct muster_error *error)
{
    for (enum argument column = 0; column < COLUMN_ARGUMENT_COUNT; column++) {
        const char *name = scoring->call->columns[column];
        scoring->fields[column] = *name ? table_find_field(scoring->dataset, name) : NO_FIELD;
        if (*name && scoring->fields[column] == NO_FIELD)
            return fail_no_such_column(scoring->dataset, name, error);
    }
    if (!scoring_has(scoring, ARG_TRUTH))
        scoring->fields[ARG_TRUTH] = scoring->fields[ARG_PREDICTION];
    for (enum argument column = 0; column < COLUMN_ARGUMENT_COUNT; column++) {
        if (scoring->fields[column] == NO_FIELD || !scoring_converts_decimals(scoring, column))
            continue;
        scoring->as_f64[column] = scoring->dataset->fields[scoring->fields[column]];
        scoring->as_f64[column].type = MUSTER_F64;
        scoring->as_f64[column].logical_type = NULL;
    }
    for (enum argument column = 0; column < COLUMN_ARGUMENT_COUNT; column++)
        if (scoring_has(scoring, column))
            TRY(check_column_type(scoring, column, error));
    return find_width(scoring, error);
}

int64_t scoring_truth_axis_size(const struct scoring *scoring, bool first)
{
    size_t axes[MUSTER_MAX_DIMS];
    size_t count = scoring_sample_axes(scoring, ARG_TRUTH, axes);
    return count ? scoring_field(scoring, ARG_TRUTH)->shape[axes[first ? 0 : count - 1]] : 1;
}

int scoring_count_labels(const struct scoring *scoring, size_t *out, struct muster_error *error)
{
    const struct muster_field *field = scoring_field(scoring, ARG_TRUTH);
    size_t axes[MUSTER_MAX_DIMS];
    size_t count = scoring_sample_axes(scoring, ARG_TRUTH, axes);
    int64_t labels = scoring_truth_axis_size(scoring, false);
    const char *noun = scoring->call->kind->parameters[ARG_TRUTH];
    if (labels < 1 || scoring->width > 1 || (count > 1 && scoring_flag(scoring, ARG_CLASS_AXIS)))
        return FAIL(error, MUSTER_E_INVALID,
                    "to be taken %s by %s, column \"%s\" and the predictions need the %ss "
                    "along their last axis, the same number in every row",
                    noun, noun, field->name, noun);
    if (labels > MAX_CLASSES)
        return FAIL(error, MUSTER_E_LIMIT, "column \"%s\" has more than %d %ss", field->name,
                    MAX_CLASSES, noun);
    *out = (size_t)labels;
    return 0;
}

/* Converts `row`, an index into the slice or resample that is being scored, to that row's index in
 * the whole dataset. It searches linearly. */
static int64_t row_in_dataset(const struct scoring *scoring, int64_t row)
{
    struct row_ref wanted = scoring->table->rows[row];
    const struct row_ref *at = scoring->dataset->rows;
    while (at->chunk != wanted.chunk || at->row != wanted.row)
        at++;
    return at - scoring->dataset->rows;
}

void scoring_set_row_error(struct muster_error *error, const struct scoring *scoring,
                           enum argument column, int64_t row, const char *problem, ...)
{
    char text[MAX_NOTE_BYTES + MAX_NAME_BYTES];
    va_list arguments;
    va_start(arguments, problem);
    vsnprintf(text, sizeof text, problem, arguments);
    va_end(arguments);

    struct buffer where = {0};
    table_describe_row(scoring->dataset, row_in_dataset(scoring, row), &where);
    error_set(error, MUSTER_E_INVALID, "in %s, column \"%s\" %s", buffer_text(&where),
              scoring_field(scoring, column)->name, text);
    buffer_free(&where);
}
