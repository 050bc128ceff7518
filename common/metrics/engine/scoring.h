/* One run of one metric over a table: the whole dataset, a slice of it, or a resample. A metric
 * need not know which, since `by=` and `ci=` only run it again on other rows.
 *
 * Each element of the truth is a *sample*, so a row of tokens or pixels holds many. */
#ifndef COMMON_METRICS_ENGINE_SCORING_H
#define COMMON_METRICS_ENGINE_SCORING_H

#include <math.h>

#include "common/metrics/limits.h"
#include "common/metrics/metric.h"
#include "common/table/table.h"

/* The values of one metric. All zeros is empty. */
struct report {
    struct buffer values; /* struct muster_value */
    size_t numbers;
    double draws; /* random draws that bootstrap_mean has made, over all slices */
};

/* How much of a table a scan used. */
struct coverage {
    size_t samples;       /* that were not ignored */
    int64_t rows_ignored; /* whose samples were all ignored */
};

/* Sorted input, kept by one metric for the next that reads the same samples. */
struct sort_cache {
    void *data;
    void (*release)(void *data); /* frees `data`, and so also identifies its type */
    struct coverage coverage;
};

/* The arguments that decide what a sort_cache holds. */
#define SORT_CACHE_ARGS                                                                            \
    (ARG(PREDICTION) | ARG(TRUTH) | ARG(WEIGHT) | ARG(GROUP) | ARG(IGNORE) | ARG(CLASS_AXIS))

enum { NO_FIELD = -1, MAX_NOTE_BYTES = 500 };

struct scoring {
    const struct metric_call *call;
    struct pool *pool;
    const struct table *dataset;
    int32_t fields[COLUMN_ARGUMENT_COUNT];
    size_t width;   /* predictions in a sample: 1, or a score for each class */
    size_t classes; /* set by the first run that counts them, so that all runs' arrays match */

    const struct table *table; /* the dataset, or some of its rows */
    const char *slice;
    struct sort_cache *cache;
    struct coverage coverage; /* set by each scan */
    struct report *report;
    size_t first_value; /* the index in `report` of this run's first value */
    char note[MAX_NOTE_BYTES];
};

/* scoring.c */

/* A new run of the same call on other rows of the dataset, such as a slice or a resample. */
struct scoring scoring_for_rows(const struct scoring *scoring, const struct table *table,
                                struct sort_cache *cache, struct report *report);

/* Fails if a metric's slices and resamples would read more than MAX_REPEATED_WORK numbers in
 * all. */
int scoring_check_work_limit(double work, struct muster_error *error);

/* sort_cache.c */

/* The sorted input that an earlier metric cached, if it is of the type that `release` frees; else
 * NULL. It also restores that input's coverage. */
void *sort_cache_get(struct scoring *scoring, void (*release)(void *));

/* Caches `data`, with the coverage of the latest scan, in place of what was cached. `release` will
 * free it. */
void sort_cache_put(struct scoring *scoring, void *data, void (*release)(void *));

/* Frees the sorted input that is cached, if there is any. */
void sort_cache_clear(struct sort_cache *cache);

/* The dataset's field that a column argument names. */
static inline const struct muster_field *scoring_field(const struct scoring *scoring,
                                                       enum argument column)
{
    return &scoring->dataset->fields[scoring->fields[column]];
}

/* Whether the call was given that argument, or has a default for it. */
static inline bool scoring_has(const struct scoring *scoring, enum argument argument)
{
    return call_has(scoring->call, argument);
}

/* The value of a numeric argument, or the index of a choice; 0 if it is absent. */
static inline double scoring_option(const struct scoring *scoring, enum argument option)
{
    return scoring->call->options[option];
}

/* Whether an option with two choices has its second, which is not the default: logits=true,
 * class_axis=first, gain=exponential. */
static inline bool scoring_flag(const struct scoring *scoring, enum argument option)
{
    return scoring_option(scoring, option) != 0;
}

/* Whether `ignore=` names this label. */
static inline bool scoring_ignores(const struct scoring *scoring, double label)
{
    double ignored = scoring_option(scoring, ARG_IGNORE);
    return scoring_has(scoring, ARG_IGNORE) &&
           (label == ignored || (isnan(label) && isnan(ignored)));
}

/* Whether a scan may leave samples out, because of `ignore=` or a weight of 0. */
static inline bool scoring_drops_samples(const struct scoring *scoring)
{
    return scoring->fields[ARG_WEIGHT] != NO_FIELD || scoring_has(scoring, ARG_IGNORE);
}

/* binding.c */

/* Finds the dataset's field for each of the call's column arguments, checks their types and
 * dimensions, and sets the run's `fields` and `width`. */
int scoring_bind(struct scoring *scoring, struct muster_error *error);

/* Lists the axes of a column that run over samples, and returns how many: all but the class axis
 * and those of size 1. */
size_t scoring_sample_axes(const struct scoring *scoring, enum argument column,
                           size_t axes[static MUSTER_MAX_DIMS]);

/* Gives the number of labels of multilabel input: the size of the truth's last axis, which must not
 * vary. */
int scoring_count_labels(const struct scoring *scoring, size_t *out, struct muster_error *error);

/* Fails with `in the row with id=3, column "NAME" PROBLEM`. */
#define FAIL_IN_ROW(error, scoring, column, row, ...)                                              \
    (scoring_set_row_error(error, scoring, column, row, __VA_ARGS__), MUSTER_E_INVALID)

/* Sets an error that names a column and a row of the run's table, with the formatted `problem` that
 * the value there has. FAIL_IN_ROW calls it. */
void scoring_set_row_error(struct muster_error *error, const struct scoring *scoring,
                           enum argument column, int64_t row, const char *problem, ...)
    PRINTF_LIKE(5);

/* report.c */

/* The name of the part that is a metric's main value. The names of other parts must be string
 * constants too. */
#define MAIN_VALUE ""

/* Adds a vector of `count` numbers to the metric's values, and gives its memory for the caller to
 * fill. */
int report_array(struct scoring *scoring, const char *part, size_t count, double **out,
                 struct muster_error *error);

/* Adds a value with the part name and dimensions of `shape`, and gives its memory for the caller to
 * fill. */
int report_shaped(struct scoring *scoring, struct muster_value shape, double **out,
                  struct muster_error *error);

/* Adds a single number to the metric's values, as that part. */
int report_number(struct scoring *scoring, const char *part, double value,
                  struct muster_error *error);

/* Adds a single number as the metric's main value. */
int report_value(struct scoring *scoring, double value, struct muster_error *error);

/* Adds NaN as the metric's main value, with the reason as a note. */
int report_undefined(struct scoring *scoring, const char *reason, struct muster_error *error);

/* Appends a remark to the metric's note, such as why a value is NaN. One that does not fit is
 * dropped. */
void report_note(struct scoring *scoring, const char *format, ...) PRINTF_LIKE(2);

/* This run's value with that part name, or NULL. Adding another value moves the struct, though not
 * its data. */
const struct muster_value *report_find(const struct scoring *scoring, const char *part);

/* How many numbers a metric's value holds: 1 for a scalar. */
static inline size_t value_element_count(const struct muster_value *value)
{
    return (size_t)shape_elements(value->shape, value->ndim);
}

/* How many values a metric has reported, over all slices. */
static inline size_t report_value_count(const struct report *report)
{
    return report->values.size / sizeof(struct muster_value);
}

void report_free(struct report *report);

#endif
