/* Collects the values that a metric produces. */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/compute/budget.h"
#include "common/metrics/engine/scoring.h"

int report_shaped(struct scoring *scoring, struct muster_value shape, double **out,
                  struct muster_error *error)
{
    struct report *report = scoring->report;
    size_t count = value_element_count(&shape);
    if (count > MAX_RESULT_NUMBERS - report->numbers)
        return FAIL(error, MUSTER_E_LIMIT,
                    "its values come to more than %d numbers; ask for fewer slices or classes, or "
                    "thin a curve with points=1000",
                    MAX_RESULT_NUMBERS);
    size_t slice_size = scoring->slice ? strlen(scoring->slice) + 1 : 0;
    double *data = budget_alloc_for(count * sizeof *data + slice_size, "a metric's values", error);
    if (!data)
        return MUSTER_E_NO_MEMORY;
    shape.data = data;
    shape.slice = scoring->slice ? memcpy(data + count, scoring->slice, slice_size) : NULL;
    buffer_append(&report->values, &shape, sizeof shape);
    if (report->values.failed) {
        budget_free(data);
        return FAIL_MEMORY(error);
    }
    report->numbers += count;
    *out = data;
    return 0;
}

int report_array(struct scoring *scoring, const char *part, size_t count, double **out,
                 struct muster_error *error)
{
    struct muster_value shape = {.part = part, .ndim = 1, .shape = {(int64_t)count}};
    return report_shaped(scoring, shape, out, error);
}

int report_number(struct scoring *scoring, const char *part, double value,
                  struct muster_error *error)
{
    double *data;
    TRY(report_shaped(scoring, (struct muster_value){.part = part}, &data, error));
    *data = isnan(value) ? NAN : value;
    return 0;
}

int report_value(struct scoring *scoring, double value, struct muster_error *error)
{
    return report_number(scoring, MAIN_VALUE, value, error);
}

int report_undefined(struct scoring *scoring, const char *reason, struct muster_error *error)
{
    report_note(scoring, "%s", reason);
    return report_value(scoring, NAN, error);
}

void report_note(struct scoring *scoring, const char *format, ...)
{
    char remark[MAX_NOTE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(remark, sizeof remark, format, arguments);
    va_end(arguments);
    /* A remark that was cut short could end in half a character. */
    char *end = strchr(scoring->note, '\0');
    if (end - scoring->note + 2 + size < MAX_NOTE_BYTES)
        stpcpy(stpcpy(end, end == scoring->note ? "" : "; "), remark);
}

const struct muster_value *report_find(const struct scoring *scoring, const char *part)
{
    const struct muster_value *values = (const struct muster_value *)scoring->report->values.data;
    for (size_t i = scoring->first_value; i < report_value_count(scoring->report); i++)
        if (strcmp(values[i].part, part) == 0)
            return &values[i];
    return NULL;
}

void report_free(struct report *report)
{
    const struct muster_value *values = (const struct muster_value *)report->values.data;
    for (size_t i = 0; i < report_value_count(report); i++)
        budget_free((void *)values[i].data);
    buffer_free(&report->values);
    report->numbers = 0;
}
