/* The text form of a metric:
 *
 *     call     = word "(" [argument {"," argument} [","]] ")"
 *     argument = [word "="] (word | quoted)
 *
 * A word is letters, digits and _ . / + -, or any character beyond ASCII. Blanks may stand between
 * the parts. Quotes are ', " or `, and hold any column name that has no such quote in it. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "common/base/text.h"
#include "common/metrics/metric.h"

struct parser {
    const char *at;
    struct metric_call *call;
    enum argument positional;
    bool seen_named;
};

/* Skips whitespace, and advances past `wanted` if it comes next. Returns whether it came next. A
 * `wanted` of NUL matches the end of the text. */
static bool consume_character(struct parser *parser, char wanted)
{
    parser->at += strspn(parser->at, " \t\r\n");
    if (*parser->at != wanted)
        return false;
    parser->at += wanted != '\0';
    return true;
}

/* Fails with "expected WHAT at", and the text that the parser has reached. */
static int fail_expected(const struct parser *parser, const char *what, struct muster_error *error)
{
    if (!*parser->at)
        return FAIL(error, MUSTER_E_INVALID, "expected %s at the end", what);
    struct buffer rest = {0};
    text_escape(&rest, parser->at, strlen(parser->at), 24);
    error_set(error, MUSTER_E_INVALID, "expected %s at \"%s\"", what, buffer_text(&rest));
    buffer_free(&rest);
    return MUSTER_E_INVALID;
}

/* Whether a byte may be part of an unquoted name or value. */
static bool is_word_byte(char byte)
{
    return isalnum((uint8_t)byte) || (uint8_t)byte >= 0x80 || (byte && strchr("_./+-", byte));
}

/* Reads a bare or quoted word into `out`. Inside quotes, that quote is written twice. `what` says,
 * for the error, what was expected. */
static int parse_word(struct parser *parser, const char *what, char out[static MAX_NAME_BYTES + 1],
                      struct muster_error *error)
{
    parser->at += strspn(parser->at, " \t\r\n");
    const char *start = parser->at;
    const char *end = start;
    bool quoted = *start && strchr("'\"`", *start);
    if (quoted) {
        end = strchr(start + 1, *start);
        while (end && end[1] == *start)
            end = strchr(end + 2, *start);
        if (!end)
            return fail_expected(parser, "a closing quote for the one", error);
        start++;
    } else {
        while (is_word_byte(*end))
            end++;
    }
    if (end == start)
        return fail_expected(parser, what, error);
    size_t size = 0;
    for (const char *at = start; at < end; at += quoted && *at == *end ? 2 : 1) {
        if (size == MAX_NAME_BYTES)
            return FAIL(error, MUSTER_E_LIMIT, "a name is longer than %d bytes", MAX_NAME_BYTES);
        out[size++] = *at;
    }
    out[size] = '\0';
    parser->at = end + quoted;
    return text_check_name(out, "a name", error);
}

/* Finds a kind of metric by name, or fails with a suggestion or the list of names. */
static int find_kind(const char *name, const struct metric_kind **out, struct muster_error *error)
{
    struct suggestion suggestion = {.typed = name};
    const char *abbreviated = NULL; /* "acc" is nearer to "mcc", but means "accuracy" */
    for (const struct metric_kind *const *kind = metric_registry; *kind; kind++) {
        suggestion_offer(&suggestion, (*kind)->name);
        if (!abbreviated && strncasecmp((*kind)->name, name, MAX(strlen(name), 3)) == 0)
            abbreviated = (*kind)->name;
        if (strcmp((*kind)->name, name) == 0) {
            *out = *kind;
            return 0;
        }
    }
    if (suggestion.best)
        return FAIL(error, MUSTER_E_INVALID, "there is no metric \"%s\"; did you mean \"%s\"?",
                    name, abbreviated ? abbreviated : suggestion.best);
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

/* Finds the argument called `name` among those that a kind of metric takes. Otherwise it fails, and
 * suggests a similar name if there is one. */
static int find_argument(const struct metric_kind *kind, const char *name, enum argument *out,
                         struct muster_error *error)
{
    struct suggestion suggestion = {.typed = name};
    for (*out = 0; *out < ARGUMENT_COUNT; ++*out) {
        const char *known = argument_name(kind, *out);
        if (!known)
            continue;
        suggestion_offer(&suggestion, known);
        if (strcmp(known, name) == 0)
            return 0;
    }
    if (suggestion.best)
        return FAIL(error, MUSTER_E_INVALID, "it takes no \"%s\"; did you mean \"%s\"?", name,
                    suggestion.best);
    return FAIL(error, MUSTER_E_INVALID, "it takes no \"%s\"", name);
}

/* Parses the next argument of a metric's expression, a column's name or name=value, and stores it
 * in the parser's result. */
static int parse_argument(struct parser *parser, struct muster_error *error)
{
    const struct metric_kind *kind = parser->call->kind;
    char word[MAX_NAME_BYTES + 1];
    enum argument argument = parser->positional;
    TRY(parse_word(parser, "a column", word, error));
    if (consume_character(parser, '=')) {
        TRY(find_argument(kind, word, &argument, error));
        TRY(parse_word(parser, "a value", word, error));
        parser->seen_named = true;
    } else if (parser->seen_named) {
        return FAIL(error, MUSTER_E_INVALID, "\"%s\" follows a named argument, so it needs a name",
                    word);
    } else if (parser->positional++ == POSITIONAL_COUNT || !kind->parameters[argument]) {
        return FAIL(error, MUSTER_E_INVALID, "\"%s\" is one column too many; options need a name",
                    word);
    }
    return argument_set(parser->call, argument, word, error);
}

/* Parses a whole expression, such as "auroc(score, label)", into the parser's result, and adds the
 * defaults of the arguments that it omits. */
static int parse_call(struct parser *parser, struct muster_error *error)
{
    struct metric_call *call = parser->call;
    char name[MAX_NAME_BYTES + 1];
    TRY(parse_word(parser, "a metric such as auroc(score, label)", name, error));
    TRY(find_kind(name, &call->kind, error));
    if (!consume_character(parser, '('))
        return fail_expected(parser, "\"(\"", error);
    while (!consume_character(parser, ')')) {
        TRY(parse_argument(parser, error));
        if (!consume_character(parser, ',') && *parser->at != ')')
            return fail_expected(parser, "\",\" or \")\"", error);
    }
    if (!consume_character(parser, '\0'))
        return fail_expected(parser, "nothing more", error);
    return arguments_finish(call, error);
}

int metric_parse(const struct muster_metric_spec *spec, struct metric_call *out,
                 struct muster_error *error)
{
    memset(out, 0, sizeof *out);
    snprintf(out->name, sizeof out->name, "%s", spec->name);
    snprintf(out->expression, sizeof out->expression, "%s", spec->expression);
    struct parser parser = {.at = out->expression, .call = out};
    int status = parse_call(&parser, error);
    if (status == 0)
        return 0;
    struct buffer form = {0};
    if (out->kind) {
        buffer_printf(&form, ", of the form ");
        metric_describe(out->kind, &form);
    }
    error_prefix(error, "metric \"%s\"%s: ", out->name, buffer_text(&form));
    buffer_free(&form);
    return status;
}
