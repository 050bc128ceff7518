/* One run of one metric over a table: the whole dataset, a slice of it, or a resample. A metric
 * need not know which, since `by=` and `ci=` only run it again on other rows.
 *
 * Each element of the truth is a *sample*, so a row of tokens or pixels holds many. */
#ifndef COMMON_METRICS_ENGINE_SCORING_H
#define COMMON_METRICS_ENGINE_SCORING_H

#include <math.h>

#include "common/columns/logical.h"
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
    (ARG(PREDICTION) | ARG(TRUTH) | ARG(WEIGHT) | ARG(GROUP) | ARG(IGNORE) | ARG(CLASS_AXIS) |     \
     ARG(RANKING_LOGITS))

enum { NO_FIELD = -1, MAX_NOTE_BYTES = 500 };

struct scoring {
    const struct metric_call *call;
    struct pool *pool;
    const struct table *dataset;
    int32_t fields[COLUMN_ARGUMENT_COUNT];
    struct muster_field as_f64[COLUMN_ARGUMENT_COUNT]; /* for the columns of decimals */
    size_t width;       /* predictions in a sample: 1, or a score for each class */
    size_t classes;     /* set by the first run that counts them, so that all runs' arrays match */
    bool classes_first; /* the scores' class axis is their first, and not their last */
    bool multilabel;    /* the truth's last axis holds one sample's labels */
    double ignored;     /* `ignore=`, in the truth's type */
    /* What a cast to the truth's integer type makes of `ignore=`, if that changes it; else NaN. */
    double ignored_after_cast;
    double threshold; /* `threshold=`, in the predictions' type */
    /* `dataset` is only the first rows of one push, so whatever more rows could put right is no
     * error. */
    bool preview;
    bool shapes_only; /* of a preview whose numbers are not known, so every sample is left out */

    const struct table *table; /* the dataset, or some of its rows */
    const char *slice;
    struct sort_cache *cache;
    struct coverage coverage; /* set by each scan */
    struct report *report;
    size_t first_value; /* the index in `report` of this run's first value */
    char note[MAX_NOTE_BYTES];
};

/* scoring.c */

/* Returns a copy of a metric's state that computes the same metric on `table`, such as a slice or a
 * resample of the dataset. It keeps sorted scores in `cache`, and appends its results to
 * `report`. */
struct scoring scoring_for_rows(const struct scoring *scoring, const struct table *table,
                                struct sort_cache *cache, struct report *report);

/* Fails if `work`, the count of numbers that all of a metric's slices and resamples would read, is
 * more than MAX_REPEATED_WORK. */
int scoring_check_work_limit(double work, struct muster_error *error);

/* sort_cache.c */

/* Returns the sorted scores that an earlier metric cached, or NULL if there are none of the wanted
 * type. The type is identified by `release`, the function that frees it. It also restores the
 * counts of samples used and rows ignored that were cached with them. */
void *sort_cache_get(struct scoring *scoring, void (*release)(void *));

/* Caches `data`, a metric's sorted scores, for later metrics on the same columns, with the current
 * counts of samples used and rows ignored. It frees what was cached before. `release` will free
 * `data`. */
void sort_cache_put(struct scoring *scoring, void *data, void (*release)(void *));

/* Frees the sorted input that is cached, if there is any. */
void sort_cache_clear(struct sort_cache *cache);

/* Whether the metric's argument `column` only says which rows belong together. */
static inline bool argument_groups_rows(enum argument column)
{
    return column == ARG_GROUP || column == ARG_BY;
}

/* Whether the metric's argument `column` names a column of decimals that it reads as doubles. */
static inline bool scoring_converts_decimals(const struct scoring *scoring, enum argument column)
{
    return logical_is_decimal(scoring->dataset->fields[scoring->fields[column]].logical_type) &&
           !argument_groups_rows(column);
}

/* The name, type and shape of the dataset's column that was given as the metric's argument
 * `column`, as the metric reads it. */
static inline const struct muster_field *scoring_field(const struct scoring *scoring,
                                                       enum argument column)
{
    return scoring_converts_decimals(scoring, column)
               ? &scoring->as_f64[column]
               : &scoring->dataset->fields[scoring->fields[column]];
}

/* Whether the metric being computed was given that argument, or has a default for it. */
static inline bool scoring_has(const struct scoring *scoring, enum argument argument)
{
    return call_has(scoring->call, argument);
}

/* The value of a metric's numeric option, such as `k=`, or for an option with named choices the
 * index of the one chosen. It is 0 if the option is absent. */
static inline double scoring_option(const struct scoring *scoring, enum argument option)
{
    return scoring->call->options[option];
}

/* Whether a metric's two-way option has its non-default value, such as logits=true,
 * class_axis=first or gain=exponential. */
static inline bool scoring_flag(const struct scoring *scoring, enum argument option)
{
    return scoring_option(scoring, option) != 0;
}

/* Whether this label is the one that the metric's `ignore=` option says to skip. */
static inline bool scoring_ignores(const struct scoring *scoring, double label)
{
    return scoring_has(scoring, ARG_IGNORE) &&
           (label == scoring->ignored || (isnan(label) && isnan(scoring->ignored)));
}

/* Whether the metric may leave some samples out: it has `ignore=`, or weights, which may be 0. */
static inline bool scoring_drops_samples(const struct scoring *scoring)
{
    return scoring->shapes_only || scoring->fields[ARG_WEIGHT] != NO_FIELD ||
           scoring_has(scoring, ARG_IGNORE);
}

/* binding.c */

/* Looks up in the dataset each column that the metric names, checks its type and shape, and records
 * in `scoring` where it is, how many scores a sample has, and along which axis. Fails for an absent
 * or unsuitable column, or if two axes fit and the expression names neither. */
int scoring_bind(struct scoring *scoring, struct muster_error *error);

/* Fills `axes` with the dimensions of a row of that column that index separate samples, such as
 * tokens or pixels, and returns how many: all but the class axis and those of size 1. */
size_t scoring_sample_axes(const struct scoring *scoring, enum argument column,
                           size_t axes[static MUSTER_MAX_DIMS]);

/* The size of the truth's `first` axis of samples, or else its last: negative if it varies, and 1
 * if there is none. */
int64_t scoring_truth_axis_size(const struct scoring *scoring, bool first);

/* Gives the number of labels of multilabel input, or of targets: the size of the truth's last axis,
 * which must not vary. */
int scoring_count_labels(const struct scoring *scoring, size_t *out, struct muster_error *error);

/* Fails with `in the row with id=3, column "NAME" PROBLEM`. */
#define FAIL_IN_ROW(error, scoring, column, row, ...)                                              \
    (scoring_set_row_error(error, scoring, column, row, __VA_ARGS__), MUSTER_E_INVALID)

/* Sets the error to `in the row with id=3, column "NAME" PROBLEM`, where `problem` is a printf
 * format, and `row` is an index into the rows being scored. */
void scoring_set_row_error(struct muster_error *error, const struct scoring *scoring,
                           enum argument column, int64_t row, const char *problem, ...)
    PRINTF_LIKE(5);

/* report.c */

/* The name of the part that is a metric's main value. The names of other parts must be string
 * constants too. */
#define MAIN_VALUE ""

/* Adds a vector of `count` numbers to the metric's results under the name `part`, such as "fpr",
 * and sets `*out` to its memory, for the caller to fill. */
int report_array(struct scoring *scoring, const char *part, size_t count, double **out,
                 struct muster_error *error);

/* Adds an array to the metric's results, with the name and dimensions in `shape`, and sets `*out`
 * to its memory, for the caller to fill. Fails if the results would hold too many numbers. */
int report_shaped(struct scoring *scoring, struct muster_value shape, double **out,
                  struct muster_error *error);

/* Adds a single number to the metric's results under the name `part`, such as "threshold". */
int report_number(struct scoring *scoring, const char *part, double value,
                  struct muster_error *error);

/* Adds a single number as the metric's main value. */
int report_value(struct scoring *scoring, double value, struct muster_error *error);

/* Adds NaN as the metric's main value, with the reason as a note. */
int report_undefined(struct scoring *scoring, const char *reason, struct muster_error *error);

/* Appends a remark to the metric's note, such as why a value is NaN. One that does not fit is
 * dropped. */
void report_note(struct scoring *scoring, const char *format, ...) PRINTF_LIKE(2);

/* The result named `part` that the metric has produced for the rows being scored, or NULL. Adding
 * another result moves the struct, though not its data. */
const struct muster_value *report_find(const struct scoring *scoring, const char *part);

/* How many numbers a metric's value holds: 1 for a scalar. */
static inline size_t value_element_count(const struct muster_value *value)
{
    return (size_t)shape_elements(value->shape, value->ndim);
}

/* How many named results, each a number or an array, a metric has produced over all slices. */
static inline size_t report_value_count(const struct report *report)
{
    return report->values.size / sizeof(struct muster_value);
}

void report_free(struct report *report);

#endif
