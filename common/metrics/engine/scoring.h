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
    double draws; /* that bootstrap_mean has made, over all slices */
};

struct coverage {
    size_t samples;       /* that were not ignored */
    int64_t rows_ignored; /* that had samples, and lost them all */
};

/* Sorted input, left by one metric for the next that reads the same samples. */
struct memo {
    void *data;
    void (*release)(void *data); /* also tells what `data` is */
    struct coverage coverage;
};

/* The arguments that decide what a memo holds. */
#define MEMO_ARGS                                                                                  \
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
    struct memo *memo;
    struct coverage coverage; /* set by each scan */
    struct report *report;
    size_t first_value; /* of this run, in the report */
    char note[MAX_NOTE_BYTES];
};

/* scoring.c */

/* Another run of the same call, on other rows of the dataset. */
struct scoring scoring_on(const struct scoring *scoring, const struct table *table,
                          struct memo *memo, struct report *report);

/* Fails unless the metric can afford to go through that many numbers. */
int scoring_afford(double work, struct muster_error *error);

/* sort_cache.c */

/* What an earlier metric left, if it is the kind that `release` frees; else NULL. */
void *memo_recall(struct scoring *scoring, void (*release)(void *));

/* Takes ownership of `data`, which was made by the latest scan. */
void memo_keep(struct scoring *scoring, void *data, void (*release)(void *));
void memo_clear(struct memo *memo);

static inline const struct muster_field *scoring_field(const struct scoring *scoring,
                                                       enum argument column)
{
    return &scoring->dataset->fields[scoring->fields[column]];
}

static inline bool scoring_has(const struct scoring *scoring, enum argument argument)
{
    return call_has(scoring->call, argument);
}

static inline double scoring_option(const struct scoring *scoring, enum argument option)
{
    return scoring->call->options[option];
}

/* Whether a choice of two is not the default: logits=true, class_axis=first, gain=exponential. */
static inline bool scoring_flag(const struct scoring *scoring, enum argument option)
{
    return scoring_option(scoring, option) != 0;
}

static inline bool scoring_ignores(const struct scoring *scoring, double label)
{
    double ignored = scoring_option(scoring, ARG_IGNORE);
    return scoring_has(scoring, ARG_IGNORE) &&
           (label == ignored || (isnan(label) && isnan(ignored)));
}

static inline bool scoring_drops_samples(const struct scoring *scoring)
{
    return scoring->fields[ARG_WEIGHT] != NO_FIELD || scoring_has(scoring, ARG_IGNORE);
}

/* binding.c */

/* Finds the call's columns, and checks their types and dimensions. */
int scoring_bind(struct scoring *scoring, struct muster_error *error);

/* The axes of a column that run over samples: not the class axis, nor any whose size is 1. */
size_t scoring_sample_axes(const struct scoring *scoring, enum argument column,
                           size_t axes[static MUSTER_MAX_DIMS]);

/* For multilabel input: the size of the truth's last axis, which must not vary. */
int scoring_count_labels(const struct scoring *scoring, size_t *out, struct muster_error *error);

/* Fails with `in the row with id=3, column "NAME" PROBLEM`. */
#define FAIL_IN_ROW(error, scoring, column, row, ...)                                              \
    (scoring_blame(error, scoring, column, row, __VA_ARGS__), MUSTER_E_INVALID)
void scoring_blame(struct muster_error *error, const struct scoring *scoring, enum argument column,
                   int64_t row, const char *problem, ...) PRINTF_LIKE(5);

/* report.c */

/* The part of a metric's main value. Other parts' names must be string constants too. */
#define MAIN_VALUE ""

/* These two give room, for the caller to fill. */
int report_array(struct scoring *scoring, const char *part, size_t count, double **out,
                 struct muster_error *error);
int report_like(struct scoring *scoring, struct muster_value shape, double **out,
                struct muster_error *error);
int report_number(struct scoring *scoring, const char *part, double value,
                  struct muster_error *error);

/* The main value, and NaN as the main value. */
int report_value(struct scoring *scoring, double value, struct muster_error *error);
int report_undefined(struct scoring *scoring, const char *reason, struct muster_error *error);

/* Adds to the note: why something is NaN, or what was left out. */
void report_note(struct scoring *scoring, const char *format, ...) PRINTF_LIKE(2);

/* A value of this run, or NULL. It moves when another is added, though its data does not. */
const struct muster_value *report_find(const struct scoring *scoring, const char *part);

static inline size_t value_size(const struct muster_value *value)
{
    return (size_t)shape_elements(value->shape, value->ndim);
}

static inline size_t report_count(const struct report *report)
{
    return report->values.size / sizeof(struct muster_value);
}

void report_free(struct report *report);

#endif
