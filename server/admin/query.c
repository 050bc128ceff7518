#include "server/admin/query.h"

#include <ctype.h>
#include <stdlib.h>

#include "common/base/setting.h"

enum { DEFAULT_PAGE_ITEMS = 100, DEFAULT_CURVE_POINTS = 1000 };

enum { JOB, NAME, STEP, GENERATION, STATE, OFFSET, LIMIT, POINTS, PARAMETERS };

static const struct {
    const char *name;
    enum parameter group;
} parameters[PARAMETERS] = {
    {"job", TAKES_JOB},         {"name", TAKES_NAME},     {"step", TAKES_PASS},
    {"generation", TAKES_PASS}, {"state", TAKES_STATE},   {"offset", TAKES_PAGE},
    {"limit", TAKES_PAGE},      {"points", TAKES_POINTS},
};

/* Decodes the % escapes and + signs of a parameter's value into `out`. Fails on a bad escape, or if
 * the value does not fit. `name` is for errors. */
static int decode_percent_escapes(const char *text, const char *end, const char *name, char *out,
                                  size_t capacity, struct muster_error *error)
{
    size_t size = 0;
    for (; text < end; text++) {
        int byte = *text == '+' ? ' ' : *text;
        if (*text == '%') {
            bool whole = end - text > 2 && isxdigit((uint8_t)text[1]) && isxdigit((uint8_t)text[2]);
            byte = whole ? (int)strtol((char[]){text[1], text[2], '\0'}, NULL, 16) : 0;
            text += whole ? 2 : 0;
        }
        if (byte == 0)
            return FAIL(error, MUSTER_E_INVALID, "%s has a bad %% escape; write %% as %%25", name);
        if (size + 1 == capacity)
            return FAIL(error, MUSTER_E_LIMIT, "%s is longer than %zu bytes", name, capacity - 1);
        out[size++] = (char)byte;
    }
    out[size] = '\0';
    return 0;
}

/* Parses the value of the `state` parameter, such as "open" or "sealed". */
static int parse_phase(const char *word, enum phase *out, struct muster_error *error)
{
    for (*out = 0; *out < PHASES; ++*out)
        if (strcmp(word, phase_names[*out]) == 0)
            return 0;
    return FAIL(error, MUSTER_E_INVALID, "state must be open, scoring, sealed, failed or stored");
}

/* Parses the percent-encoded value, from `text` to `end`, of the URL parameter at index `which` of
 * the table of parameters, and stores it in `query`. */
static int parse_parameter(size_t which, const char *text, const char *end, struct query *query,
                           struct muster_error *error)
{
    const char *name = parameters[which].name;
    if (which == JOB)
        return decode_percent_escapes(text, end, name, query->job, sizeof query->job, error);
    if (which == NAME)
        return decode_percent_escapes(text, end, name, query->name, sizeof query->name, error);
    char word[32];
    TRY(decode_percent_escapes(text, end, name, word, sizeof word, error));
    switch (which) {
    case STEP:
        return setting_integer(word, name, 0, INT64_MAX, &query->step, error);
    case GENERATION:
        return setting_integer(word, name, 1, INT64_MAX, &query->generation, error);
    case OFFSET:
        return setting_integer(word, name, 0, MAX_DATASET_ROWS, &query->offset, error);
    case LIMIT:
        return setting_integer(word, name, 1, MAX_PAGE_ITEMS, &query->limit, error);
    case POINTS:
        return setting_integer(word, name, 2, MAX_CURVE_POINTS, &query->points, error);
    default:
        return parse_phase(word, &query->phase, error);
    }
}

/* Fails with an error that lists the URL parameters that a path accepts, which `taken` gives as a
 * mask of TAKES_* bits. The unknown parameter is not quoted: it could be a token. */
static int refuse_unknown_parameter(unsigned taken, struct muster_error *error)
{
    struct buffer names = {0};
    for (size_t i = 0; i < PARAMETERS; i++) {
        if (taken & parameters[i].group) {
            buffer_separate(&names, ", ");
            buffer_printf(&names, "%s", parameters[i].name);
        }
    }
    error_set(error, MUSTER_E_INVALID, "there is no such parameter; this path takes %s",
              taken ? buffer_text(&names) : "none");
    buffer_free(&names);
    return MUSTER_E_INVALID;
}

/* Returns the index of the named URL parameter in the table of parameters, or the table's length if
 * there is no such parameter. `size` is the name's length. */
static size_t find_parameter(const char *name, size_t size)
{
    size_t which = 0;
    while (which < PARAMETERS && (strlen(parameters[which].name) != size ||
                                  memcmp(parameters[which].name, name, size) != 0))
        which++;
    return which;
}

int query_parse(const char *text, unsigned taken, struct query *out, struct muster_error *error)
{
    *out = (struct query){
        .step = -1, .phase = PHASES, .limit = DEFAULT_PAGE_ITEMS, .points = DEFAULT_CURVE_POINTS};
    bool seen[PARAMETERS] = {0};
    for (text += strspn(text, "&"); *text; text += strspn(text, "&")) {
        size_t name_size = strcspn(text, "=&");
        size_t which = find_parameter(text, name_size);
        if (which == PARAMETERS || !(taken & parameters[which].group))
            return refuse_unknown_parameter(taken, error);
        if (seen[which])
            return FAIL(error, MUSTER_E_INVALID, "%s is given twice", parameters[which].name);
        seen[which] = true;
        const char *value = text + name_size + (text[name_size] == '=');
        text = strchrnul(value, '&');
        TRY(parse_parameter(which, value, text, out, error));
    }
    return 0;
}
