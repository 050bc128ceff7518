/* The text form of a metric:
 *
 *     call     = word "(" [argument {"," argument} [","]] ")"
 *     argument = [word "="] (word | quoted)
 *
 * A word is letters, digits and _ . / -, or any character beyond ASCII. Blanks may stand between
 * the parts. Quotes are ', " or `, and hold any column name that has no such quote in it. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "server/metrics/metric.h"

struct parser {
    const char *at;
    struct metric_call *call;
    size_t positional;
    bool seen_named;
};

static size_t parameter_count(const struct metric_kind *kind)
{
    size_t count = 0;
    while (count < MAX_PARAMETERS && kind->parameters[count])
        count++;
    return count;
}

static bool accept(struct parser *parser, char wanted)
{
    parser->at += strspn(parser->at, " \t\r\n");
    if (*parser->at != wanted)
        return false;
    parser->at += wanted != '\0';
    return true;
}

static int expected(const struct parser *parser, const char *what, struct muster_error *error)
{
    if (!*parser->at)
        return FAIL(error, MUSTER_E_INVALID, "expected %s at the end", what);
    struct buffer rest = {0};
    text_escape(&rest, parser->at, strlen(parser->at), 24);
    error_set(error, MUSTER_E_INVALID, "expected %s at \"%s\"", what, buffer_text(&rest));
    buffer_free(&rest);
    return MUSTER_E_INVALID;
}

static bool is_word_byte(char byte)
{
    return isalnum((uint8_t)byte) || (uint8_t)byte >= 0x80 || (byte && strchr("_./-", byte));
}

static int read_name(struct parser *parser, const char *what, char out[static MAX_NAME_BYTES + 1],
                     struct muster_error *error)
{
    parser->at += strspn(parser->at, " \t\r\n");
    const char *start = parser->at;
    const char *end = start;
    bool quoted = *start && strchr("'\"`", *start);
    if (quoted) {
        end = strchr(start + 1, *start);
        if (!end)
            return expected(parser, "a closing quote for the one", error);
        start++;
    } else {
        while (is_word_byte(*end))
            end++;
    }
    if (end == start)
        return expected(parser, what, error);
    if (end - start > MAX_NAME_BYTES)
        return FAIL(error, MUSTER_E_LIMIT, "a name is longer than %d bytes", MAX_NAME_BYTES);
    snprintf(out, MAX_NAME_BYTES + 1, "%.*s", (int)(end - start), start);
    parser->at = end + quoted;
    return text_check_name(out, "a name", error);
}

static int find_kind(const char *name, const struct metric_kind **out, struct muster_error *error)
{
    struct suggestion suggestion = {.typed = name};
    for (const struct metric_kind *const *kind = metric_registry; *kind; kind++) {
        suggestion_offer(&suggestion, (*kind)->name);
        if (strcmp((*kind)->name, name) == 0) {
            *out = *kind;
            return 0;
        }
    }
    if (suggestion.best)
        return FAIL(error, MUSTER_E_INVALID, "there is no metric \"%s\"; did you mean \"%s\"?",
                    name, suggestion.best);
    struct buffer known = {0};
    for (const struct metric_kind *const *kind = metric_registry; *kind; kind++) {
        buffer_separate(&known, ", ");
        buffer_printf(&known, "%s", (*kind)->name);
    }
    error_set(error, MUSTER_E_INVALID, "there is no metric \"%s\"; there are %s", name,
              buffer_text(&known));
    buffer_free(&known);
    return MUSTER_E_INVALID;
}

static int find_parameter(const struct metric_kind *kind, const char *name, size_t *out,
                          struct muster_error *error)
{
    struct suggestion suggestion = {.typed = name};
    for (*out = 0; *out < parameter_count(kind); ++*out) {
        suggestion_offer(&suggestion, kind->parameters[*out]);
        if (strcmp(kind->parameters[*out], name) == 0)
            return 0;
    }
    if (suggestion.best)
        return FAIL(error, MUSTER_E_INVALID, "it takes no \"%s\"; did you mean \"%s\"?", name,
                    suggestion.best);
    return FAIL(error, MUSTER_E_INVALID, "it takes no \"%s\"", name);
}

static int read_argument(struct parser *parser, struct muster_error *error)
{
    const struct metric_kind *kind = parser->call->kind;
    char name[MAX_NAME_BYTES + 1];
    size_t parameter = parser->positional;
    TRY(read_name(parser, "a column", name, error));
    if (accept(parser, '=')) {
        TRY(find_parameter(kind, name, &parameter, error));
        TRY(read_name(parser, "a value", name, error));
        parser->seen_named = true;
    } else if (parser->seen_named) {
        return FAIL(error, MUSTER_E_INVALID, "\"%s\" follows a named argument, so it needs a name",
                    name);
    } else if (parser->positional++ == parameter_count(kind)) {
        return FAIL(error, MUSTER_E_INVALID, "\"%s\" is one column too many", name);
    }
    if (parser->call->columns[parameter][0])
        return FAIL(error, MUSTER_E_INVALID, "%s is given twice", kind->parameters[parameter]);
    memcpy(parser->call->columns[parameter], name, sizeof name);
    return 0;
}

static int read_call(struct parser *parser, struct muster_error *error)
{
    struct metric_call *call = parser->call;
    char name[MAX_NAME_BYTES + 1];
    TRY(read_name(parser, "a metric such as auroc(score, label)", name, error));
    TRY(find_kind(name, &call->kind, error));
    if (!accept(parser, '('))
        return expected(parser, "\"(\"", error);
    while (!accept(parser, ')')) {
        TRY(read_argument(parser, error));
        if (!accept(parser, ',') && *parser->at != ')')
            return expected(parser, "\",\" or \")\"", error);
    }
    if (!accept(parser, '\0'))
        return expected(parser, "nothing more", error);
    for (size_t i = 0; i < parameter_count(call->kind); i++)
        if (!call->columns[i][0])
            return FAIL(error, MUSTER_E_INVALID, "the %s column is missing",
                        call->kind->parameters[i]);
    return 0;
}

static void append_usage(const struct metric_kind *kind, struct buffer *out)
{
    buffer_printf(out, " (the form is %s(", kind->name);
    for (size_t i = 0; i < parameter_count(kind); i++)
        buffer_printf(out, "%s%s", i ? ", " : "", kind->parameters[i]);
    buffer_printf(out, "))");
}

int metric_parse(const struct muster_metric_spec *spec, struct metric_call *out,
                 struct muster_error *error)
{
    memset(out, 0, sizeof *out);
    snprintf(out->name, sizeof out->name, "%s", spec->name);
    snprintf(out->expression, sizeof out->expression, "%s", spec->expression);
    struct parser parser = {.at = out->expression, .call = out};
    int status = read_call(&parser, error);
    if (status != 0) {
        struct buffer usage = {0};
        if (out->kind)
            append_usage(out->kind, &usage);
        error_prefix(error, "metric \"%s\"%s: ", out->name, buffer_text(&usage));
        buffer_free(&usage);
    }
    return status;
}

bool metric_calls_agree(const struct metric_call *a, const struct metric_call *b)
{
    bool agree = a->kind == b->kind;
    for (size_t i = 0; i < MAX_PARAMETERS; i++)
        agree &= strcmp(a->columns[i], b->columns[i]) == 0;
    return agree;
}
