/* The kinds of metric, and calls of them as parsed from text. To add a metric, define a metric_kind
 * in kinds/ with the help of engine/scan.h, and name it in kinds/registry.c. */
#ifndef COMMON_METRICS_METRIC_H
#define COMMON_METRICS_METRIC_H

#include "common/base/buffer.h"
#include "common/base/error.h"
#include "common/base/limits.h"

/* Every argument that a call can have. parse/arguments.c has their names, ranges and defaults. */
enum argument {
    ARG_PREDICTION,
    ARG_TRUTH,
    ARG_WEIGHT,
    ARG_GROUP,
    ARG_RELEVANT,
    ARG_IDEAL,
    ARG_BY,

    ARG_IGNORE,
    ARG_CLASS_AXIS,
    ARG_AVERAGE,
    ARG_CLASS_AVERAGE,
    ARG_CLASS,
    ARG_CLASSES,
    ARG_MULTILABEL,
    ARG_THRESHOLD,
    ARG_ZERO_DIVISION,
    ARG_LOGITS,
    ARG_RANKING_LOGITS,
    ARG_BINS,
    ARG_CONFIDENCE,
    ARG_POINTS,
    ARG_FPR,
    ARG_K,
    ARG_GAIN,
    ARG_Q,
    ARG_CI,
    ARG_RESAMPLES,
    ARG_SEED,

    ARGUMENT_COUNT,
    POSITIONAL_COUNT = ARG_WEIGHT,
    COLUMN_ARGUMENT_COUNT = ARG_IGNORE
};

/* Sets of arguments. */
#define ARG(name) (UINT32_C(1) << ARG_##name)
#define INTERVAL_ARGS (ARG(CI) | ARG(RESAMPLES) | ARG(SEED))
#define USUAL_ARGS (ARG(WEIGHT) | ARG(IGNORE) | ARG(BY) | INTERVAL_ARGS)

enum average { AVERAGE_MACRO, AVERAGE_WEIGHTED, AVERAGE_MICRO, AVERAGE_NONE, AVERAGE_BINARY };

struct scoring;

struct metric_kind {
    const char *name;
    /* The names of its two columns: the predictions and the truth. Without a second, the first
     * serves as both. */
    const char *parameters[POSITIONAL_COUNT];
    /* Computes the metric and reports its values. The table has at least one row, though every
     * sample may be ignored. The same rows must give the same bits, however the pool divides the
     * work. */
    int (*compute)(struct scoring *scoring, struct muster_error *error);
    /* Sets of arguments. With ARG(CLASS_AXIS), a prediction may be a score for each class. */
    uint32_t optional_arguments;
    uint32_t required_options;
    bool reads_text;
    bool is_total; /* a sum or count, so its value for no rows is 0 */
    /* Its first column holds a figure for each sample, such as a loss, which a program might have
     * reduced over a batch before the push. */
    bool summarises_values;
    bool lacks_multilabel_form; /* so it takes only multilabel=false */
};

/* Whether that kind of metric has the argument among its optional ones. */
static inline bool kind_takes(const struct metric_kind *kind, enum argument argument)
{
    return kind->optional_arguments >> argument & 1;
}

/* Every kind of metric, and then NULL. */
extern const struct metric_kind *const metric_registry[];

/* A parsed and checked expression. */
struct metric_call {
    const struct metric_kind *kind;
    char name[MAX_NAME_BYTES + 1];
    char expression[MAX_EXPRESSION_BYTES + 1];
    uint32_t has; /* the arguments that were given, or have a default */
    char columns[COLUMN_ARGUMENT_COUNT][MAX_NAME_BYTES + 1];
    double options[ARGUMENT_COUNT]; /* a choice is its index among the choices; 0 if absent */
    bool ignores_nothing;           /* it says ignore=none, for which `has` lacks ARG(IGNORE) */
    /* Release 0.1.0 stored it. Where today's expression must say how its columns are read, or reads
     * them otherwise, this one has that release's reading. */
    bool from_format_1;
};

/* Whether a parsed metric expression gave that argument, or has a default for it. */
static inline bool call_has(const struct metric_call *call, enum argument argument)
{
    return call->has >> argument & 1;
}

/* Parses and checks a metric's expression, such as "auroc(score, label)", into `out`. The lengths
 * of the name and expression in `spec` must already have been checked against their limits. */
int metric_parse(const struct muster_metric_spec *spec, struct metric_call *out,
                 struct muster_error *error);

/* Whether two parsed metric expressions compute the same thing, however each was spelt. */
bool metric_calls_agree(const struct metric_call *a, const struct metric_call *b);

/* Whether two parsed metric expressions, perhaps of different metrics, have the same value for each
 * argument whose ARG() bit is set in `arguments`. */
bool metric_calls_agree_on(const struct metric_call *a, const struct metric_call *b,
                           uint32_t arguments);

/* Appends a metric's signature to `out`, with its optional arguments after a semicolon:
 * `quantile(value, q=; weight=, by=)`. */
void metric_describe(const struct metric_kind *kind, struct buffer *out);

/* parse/arguments.c */

/* The name by which a kind of metric takes that argument, or NULL if it does not take it. */
const char *argument_name(const struct metric_kind *kind, enum argument argument);

/* Parses the text of an argument, and stores its value in the call. Fails if the value is not
 * allowed, or the call already has that argument. */
int argument_set(struct metric_call *call, enum argument argument, const char *text,
                 struct muster_error *error);

/* Completes a parsed metric expression with the defaults of the arguments that it omits. Fails if a
 * required one is missing, `resamples=` or `seed=` comes without `ci=`, or the metric cannot be
 * multilabel=true. */
int arguments_finish(struct metric_call *call, struct muster_error *error);

#endif
