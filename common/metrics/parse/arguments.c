/* The arguments that metrics take: their names, ranges and defaults. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/metrics/limits.h"
#include "common/metrics/metric.h"

enum form {
    COLUMN,
    CHOICE,
    WHOLE,
    NUMBER,
    FRACTION, /* strictly between 0 and 1 */
    LABEL     /* any number, or NaN */
};

enum { MAX_CHOICES = 5 };

static const struct rule {
    const char *name;
    enum form form;
    double lowest, highest;
    const char *default_text;
    const char *choices[MAX_CHOICES + 1];
} argument_rules[ARGUMENT_COUNT] = {
    [ARG_WEIGHT] = {"weight", COLUMN},
    [ARG_GROUP] = {"group", COLUMN},
    [ARG_RELEVANT] = {"relevant", COLUMN},
    [ARG_IDEAL] = {"ideal", COLUMN},
    [ARG_BY] = {"by", COLUMN},
    [ARG_IGNORE] = {"ignore", LABEL},
    [ARG_CLASS_AXIS] = {"class_axis", CHOICE, .choices = {"last", "first"}},
    [ARG_AVERAGE] = {"average", CHOICE, .choices = {"macro", "weighted", "micro", "none"}},
    [ARG_CLASS_AVERAGE] = {"average", CHOICE, .default_text = "binary",
                           .choices = {"macro", "weighted", "micro", "none", "binary"}},
    [ARG_CLASS] = {"class", WHOLE, 0, MAX_CLASSES - 1},
    [ARG_CLASSES] = {"classes", WHOLE, 2, MAX_CLASSES},
    [ARG_MULTILABEL] = {"multilabel", CHOICE, .choices = {"false", "true"}},
    [ARG_THRESHOLD] = {"threshold", NUMBER, -INFINITY, INFINITY},
    [ARG_ZERO_DIVISION] = {"zero_division", CHOICE, .choices = {"0", "1", "nan"}},
    [ARG_LOGITS] = {"logits", CHOICE, .default_text = "false", .choices = {"false", "true"}},
    [ARG_RANKING_LOGITS] = {"logits", CHOICE, .choices = {"false", "true"}},
    [ARG_BINS] = {"bins", WHOLE, 1, MAX_BINS, "15"},
    [ARG_CONFIDENCE] = {"confidence", CHOICE, .choices = {"class_1", "highest"}},
    [ARG_POINTS] = {"points", WHOLE, 2, MAX_RESULT_NUMBERS},
    [ARG_FPR] = {"fpr", NUMBER, 0, 1},
    [ARG_K] = {"k", WHOLE, 1, UINT32_MAX},
    [ARG_GAIN] = {"gain", CHOICE, .default_text = "linear", .choices = {"linear", "exponential"}},
    [ARG_Q] = {"q", NUMBER, 0, 1},
    [ARG_CI] = {"ci", FRACTION},
    [ARG_RESAMPLES] = {"resamples", WHOLE, 2, MAX_RESAMPLES, "1000"},
    [ARG_SEED] = {"seed", WHOLE, 0, UINT32_MAX, "0"},
};

const char *argument_name(const struct metric_kind *kind, enum argument argument)
{
    if (argument < POSITIONAL_COUNT)
        return kind->parameters[argument];
    return (kind->optional_arguments | kind->required_options) >> argument & 1
               ? argument_rules[argument].name
               : NULL;
}

/* Gives the index of `text` among an argument's choices, ignoring case, or fails with the list of
 * them. */
static int parse_choice(const struct rule *rule, const char *text, double *out,
                        struct muster_error *error)
{
    for (int i = 0; rule->choices[i]; i++) {
        if (strcasecmp(rule->choices[i], text) == 0) {
            *out = i;
            return 0;
        }
    }
    struct buffer choices = {0};
    for (int i = 0; rule->choices[i]; i++) {
        buffer_separate(&choices, rule->choices[i + 1] ? ", " : " or ");
        buffer_printf(&choices, "%s", rule->choices[i]);
    }
    error_set(error, MUSTER_E_INVALID, "%s must be %s, not \"%s\"", rule->name,
              buffer_text(&choices), text);
    buffer_free(&choices);
    return MUSTER_E_INVALID;
}

/* Parses a numeric argument, and checks it against the rule's range. */
static int parse_number(const struct rule *rule, const char *text, double *out,
                        struct muster_error *error)
{
    char *end;
    double value = strtod(text, &end);
    if (*end || end == text || (isnan(value) && rule->form != LABEL))
        return FAIL(error, MUSTER_E_INVALID, "%s must be a number, not \"%s\"", rule->name, text);
    if (rule->form == FRACTION && (value <= 0 || value >= 1))
        return FAIL(error, MUSTER_E_INVALID, "%s must lie between 0 and 1, as 0.95 does, not %s",
                    rule->name, text);
    bool whole = rule->form == WHOLE;
    if ((whole || rule->form == NUMBER) &&
        (value < rule->lowest || value > rule->highest || (whole && value != trunc(value))))
        return FAIL(error, MUSTER_E_INVALID, "%s must be a %snumber from %.0f to %.0f, not %s",
                    rule->name, whole ? "whole " : "", rule->lowest, rule->highest, text);
    *out = value;
    return 0;
}

int argument_set(struct metric_call *call, enum argument argument, const char *text,
                 struct muster_error *error)
{
    const struct rule *rule = &argument_rules[argument];
    if (call_has(call, argument) || (argument == ARG_IGNORE && call->ignores_nothing))
        return FAIL(error, MUSTER_E_INVALID, "%s is given twice",
                    argument_name(call->kind, argument));
    if (argument == ARG_IGNORE && strcasecmp(text, "none") == 0) {
        call->ignores_nothing = true;
        return 0;
    }
    call->has |= UINT32_C(1) << argument;
    if (rule->form == CHOICE)
        return parse_choice(rule, text, &call->options[argument], error);
    if (rule->form != COLUMN)
        return parse_number(rule, text, &call->options[argument], error);
    snprintf(call->columns[argument], sizeof call->columns[argument], "%s", text);
    return 0;
}

/* Whether every call of this kind of metric must give the argument. */
static bool is_required(const struct metric_kind *kind, enum argument argument)
{
    if (argument < POSITIONAL_COUNT)
        return kind->parameters[argument] && !kind_takes(kind, argument);
    return kind->required_options >> argument & 1;
}

int arguments_finish(struct metric_call *call, struct muster_error *error)
{
    if (call->has & INTERVAL_ARGS && !call_has(call, ARG_CI))
        return FAIL(error, MUSTER_E_INVALID, "resamples and seed need an interval; add ci=0.95");
    if (call->kind->lacks_multilabel_form && call->options[ARG_MULTILABEL] != 0)
        return FAIL(error, MUSTER_E_INVALID,
                    "it has no multilabel form; multilabel=false takes each label as a sample");
    if (call_has(call, ARG_IDEAL) && call_has(call, ARG_RELEVANT))
        return FAIL(error, MUSTER_E_INVALID,
                    "ideal= says how many items are relevant; leave out relevant=");
    for (enum argument argument = 0; argument < ARGUMENT_COUNT; argument++) {
        const char *name = argument_name(call->kind, argument);
        if (!name || call_has(call, argument))
            continue;
        if (is_required(call->kind, argument))
            return argument < POSITIONAL_COUNT
                       ? FAIL(error, MUSTER_E_INVALID, "the %s column is missing", name)
                       : FAIL(error, MUSTER_E_INVALID, "%s= is missing", name);
        if (argument_rules[argument].default_text)
            TRY(argument_set(call, argument, argument_rules[argument].default_text, error));
    }
    return 0;
}

/* Appends the names of a metric's required arguments if `required`, and else of its optional ones.
 * `separator` goes before the first name, and a comma between the others. */
static void list_arguments(const struct metric_kind *kind, bool required, const char *separator,
                           struct buffer *out)
{
    for (enum argument argument = 0; argument < ARGUMENT_COUNT; argument++) {
        const char *name = argument_name(kind, argument);
        if (!name || is_required(kind, argument) != required)
            continue;
        buffer_printf(out, "%s%s%s", separator, name, argument < POSITIONAL_COUNT ? "" : "=");
        separator = ", ";
    }
}

void metric_describe(const struct metric_kind *kind, struct buffer *out)
{
    buffer_printf(out, "%s(", kind->name);
    list_arguments(kind, true, "", out);
    list_arguments(kind, false, "; ", out);
    buffer_printf(out, ")");
}

/* Whether two parsed metric expressions have the same value for an argument. */
static bool same_argument(const struct metric_call *a, const struct metric_call *b,
                          enum argument argument)
{
    if (argument < COLUMN_ARGUMENT_COUNT)
        return strcmp(a->columns[argument], b->columns[argument]) == 0;
    if (argument == ARG_IGNORE && a->ignores_nothing != b->ignores_nothing)
        return false;
    double first = a->options[argument];
    double second = b->options[argument];
    /* A choice that one kind does not take means the same as its first. */
    bool comparable =
        argument_rules[argument].default_text || call_has(a, argument) == call_has(b, argument);
    return comparable && (first == second || (isnan(first) && isnan(second)));
}

bool metric_calls_agree_on(const struct metric_call *a, const struct metric_call *b,
                           uint32_t arguments)
{
    for (enum argument argument = 0; argument < ARGUMENT_COUNT; argument++)
        if (arguments >> argument & 1 && !same_argument(a, b, argument))
            return false;
    return true;
}

bool metric_calls_agree(const struct metric_call *a, const struct metric_call *b)
{
    return a->kind == b->kind && metric_calls_agree_on(a, b, UINT32_MAX);
}
