#include "worker/cli/export/request.h"

#include <string.h>

#include "common/base/setting.h"
#include "common/base/text.h"

#define FORMAT_NAMES "jsonl, csv, safetensors, parquet or arrow"

/* Sets the request's format from `flag`, the value of --format, or else from the path's suffix; for
 * the path "-" the default is jsonl. Fails for an unknown format. */
static int choose_format(const char *flag, struct export_request *request,
                         struct muster_error *error)
{
    const char *dot = strrchr(request->path, '.');
    char suffix[32] = "";
    if (dot && !dot[strcspn(dot, "/") + strspn(dot + strcspn(dot, "/"), "/")])
        strncat(suffix, dot + 1, MIN(strcspn(dot + 1, "/"), sizeof suffix - 1));
    const char *name = flag ? flag + (*flag == '.') : suffix;
    request->format = file_format_find(!flag && strcmp(request->path, "-") == 0 ? "jsonl" : name);
    if (request->format)
        return 0;
    return FAIL(error, MUSTER_E_INVALID, "%s " FORMAT_NAMES,
                flag ? "--format must be"
                     : "the path's suffix names no format; give --format, or end it in");
}

/* The flags' values as they were typed, or NULL. */
struct typed_flags {
    struct dataset_flags dataset;
    const char *format, *part_rows, *part_size, *no_formula_guard, *json;
};

/* Converts the flags' text into the request's members, chooses the format, and fails for flags that
 * do not go together. */
static int parse_flag_values(const struct typed_flags *typed, struct export_request *request,
                             struct muster_error *error)
{
    request->json = typed->json;
    request->guards_formulas = !typed->no_formula_guard;
    request->in_parts = typed->part_rows || typed->part_size;
    TRY(dataset_flags_parse(&typed->dataset, &request->choice, error));
    if (typed->part_rows)
        TRY(setting_integer(typed->part_rows, "--part-rows", 1, INT64_MAX, &request->limits.rows,
                            error));
    if (typed->part_size)
        TRY(setting_size(typed->part_size, "--part-size", KIB, INT64_MAX, &request->limits.bytes,
                         error));
    if (request->json && strcmp(request->path, "-") == 0)
        return FAIL(error, MUSTER_E_INVALID,
                    "--json and the rows cannot share the standard output; name a file");
    return choose_format(typed->format, request, error);
}

int export_request_parse(char **argv, struct export_request *out, struct muster_error *error)
{
    static const struct usage usage = {
        "export [FLAGS] DATASET PATH",
        "Writes a dataset's rows to a file, which appears whole or not at all, or for a PATH of -\n"
        "to the standard output. Parquet and Arrow need the Python package. For example:\n\n"
        "  muster export val val.csv --columns id,score\n"
        "  muster export predict out.parquet --part-size 1G",
        false,
    };
    *out = (struct export_request){.limits = NO_FILE_LIMITS};
    struct typed_flags typed = {0};
    struct flag flags[] = {
        [LOGIN_FLAGS] = {"--step", "N", "which pass (the one opened last)", &typed.dataset.step},
        {"--generation", "N", "which generation of that pass (the latest)",
         &typed.dataset.generation},
        {"--columns", "A,B.C", "only these, in this order (all)", &out->columns, true},
        {"--format", "NAME", FORMAT_NAMES " (by the suffix)", &typed.format},
        {"--no-formula-guard", NULL, "put no ' before text in CSV", &typed.no_formula_guard},
        {"--part-rows", "N", "make PATH a directory of parts, each of N rows", &typed.part_rows},
        {"--part-size", "SIZE", "the same, each of about that size", &typed.part_size},
        {"--timeout", "SECONDS", "how long to wait for the seal (10m)", &typed.dataset.timeout},
        {"--partial", NULL, "accept the rows that are there now", &typed.dataset.partial},
        {"--json", NULL, "print what was written as JSON", &typed.json},
    };
    login_describe_flags(&out->login, flags);
    TRY(flags_parse(&usage, flags, COUNT_OF(flags), argv, error));
    if (!argv[0] || !argv[1] || argv[2])
        return FAIL(error, MUSTER_E_INVALID,
                    "name a dataset and a path, as in `muster export val val.jsonl`");
    out->dataset = argv[0];
    out->path = argv[1];
    return parse_flag_values(&typed, out, error);
}

/* Copies the first name of the comma-separated `*list` to `name`, and advances `*list` past it, or
 * sets it to NULL after the last. A backslash escapes a comma. Fails for a name that is too
 * long. */
static int next_column_name(const char **list, char name[static MAX_NAME_BYTES + 1],
                            struct muster_error *error)
{
    const char *at = *list;
    size_t size = 0;
    for (; *at && *at != ',' && size < MAX_NAME_BYTES; at++) {
        if (at[0] == '\\' && at[1] == '\\' && size + 1 < MAX_NAME_BYTES)
            name[size++] = *at++;
        else if (at[0] == '\\' && at[1] == ',')
            at++;
        name[size++] = *at;
    }
    name[size] = '\0';
    if (*at && *at != ',')
        return FAIL(error, MUSTER_E_INVALID, "a name in --columns is longer than %d bytes",
                    MAX_NAME_BYTES);
    *list = *at ? at + 1 : NULL;
    return 0;
}

/* Finds among `all` the columns the one with this name, which may be written with or without the
 * backslashes that escape dots in keys. Returns its field, or NULL if there is none. */
static const struct muster_field *find_field(const struct layout *all, const char *name)
{
    const struct muster_field *by_path = NULL;
    for (const struct layout_column *column = all->columns; column < all->columns + all->count;
         column++) {
        if (strcmp(column->field->name, name) == 0)
            return column->field;
        if (!by_path && strcmp(column->path, name) == 0)
            by_path = column->field;
    }
    return by_path;
}

/* Fails with the error that no column has that name. The message suggests the closest name, or else
 * lists them all. */
static int fail_no_such_column(const struct layout *all, const char *name,
                               struct muster_error *error)
{
    struct suggestion suggestion = {.typed = name};
    struct buffer known = {0};
    for (size_t i = 0; i < all->count; i++) {
        suggestion_offer(&suggestion, all->columns[i].path);
        buffer_separate(&known, ", ");
        buffer_printf(&known, "%s", all->columns[i].path);
    }
    if (suggestion.best)
        error_set(error, MUSTER_E_NOT_FOUND, "there is no column \"%s\"; did you mean \"%s\"?",
                  name, suggestion.best);
    else
        error_set(error, MUSTER_E_NOT_FOUND, "there is no column \"%s\"; there are %s", name,
                  known.size ? buffer_text(&known) : "none");
    buffer_free(&known);
    return MUSTER_E_NOT_FOUND;
}

/* Appends to `chosen`, as uint32_t, the index of each field that the value of --columns names. */
static int parse_column_list(const struct layout *all, const char *list, struct buffer *chosen,
                             struct muster_error *error)
{
    while (list) {
        char name[MAX_NAME_BYTES + 1], trimmed[MAX_NAME_BYTES + 1];
        TRY(next_column_name(&list, name, error));
        const struct muster_field *field = find_field(all, name);
        if (!field) {
            TRY(setting_trim(name, "--columns", trimmed, sizeof trimmed, error));
            TRY(text_check_name(trimmed, "each name in --columns", error));
            field = find_field(all, trimmed);
        }
        if (!field)
            return fail_no_such_column(all, trimmed, error);
        buffer_append(chosen, &(uint32_t){(uint32_t)(field - all->summary->fields)},
                      sizeof(uint32_t));
    }
    return chosen->failed ? FAIL_MEMORY(error) : 0;
}

int export_request_layout(const struct export_request *request,
                          const struct muster_summary *summary, struct layout *out,
                          struct muster_error *error)
{
    struct layout all;
    TRY(layout_init(&all, summary, NULL, 0, error));
    struct buffer chosen = {0};
    int status = parse_column_list(&all, request->columns, &chosen, error);
    if (status == 0)
        status = layout_init(out, summary, (const uint32_t *)chosen.data,
                             chosen.size / sizeof(uint32_t), error);
    buffer_free(&chosen);
    layout_free(&all);
    return status;
}
