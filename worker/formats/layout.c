#include "worker/formats/layout.h"

#include <stdlib.h>
#include <string.h>

enum { ROOT = -1 };

/* The fields that are wanted, each once, in the order that they were first asked for. */
struct picks {
    const struct muster_summary *summary;
    size_t count;
    int32_t fields[MAX_COLUMNS];
    bool taken[MAX_COLUMNS];
};

static void pick_with_dicts_around(struct picks *picks, int32_t field)
{
    if (field == ROOT || picks->taken[field])
        return;
    pick_with_dicts_around(picks, picks->summary->fields[field].parent);
    picks->taken[field] = true;
    picks->fields[picks->count++] = field;
}

static void pick_all_within(struct picks *picks, int32_t dict)
{
    const struct muster_summary *summary = picks->summary;
    for (int32_t field = dict + 1; field < (int32_t)summary->field_count; field++) {
        int32_t around = field;
        while (around > dict)
            around = summary->fields[around].parent;
        if (around == dict)
            pick_with_dicts_around(picks, field);
    }
}

static void name_column(struct layout_column *column)
{
    const char *name = column->field->name;
    for (size_t size = 0; *name && size < MAX_NAME_BYTES; size++) {
        name += name[0] == '\\' && name[1];
        column->path[size] = *name++;
    }
    size_t prefix = column->parent ? strlen(column->parent->path) + 1 : 0;
    column->key = column->path + strnlen(column->path, prefix);
}

static void place_within(struct layout *layout, const struct picks *picks, int32_t dict,
                         const struct layout_column *parent)
{
    for (size_t i = 0; i < picks->count; i++) {
        const struct muster_field *field = &layout->summary->fields[picks->fields[i]];
        if (field->parent != dict)
            continue;
        struct layout_column *column = &layout->columns[layout->count++];
        *column = (struct layout_column){.field = field, .parent = parent};
        name_column(column);
        if (field->type == MUSTER_DICT)
            place_within(layout, picks, picks->fields[i], column);
        column->end = layout->count;
    }
}

int layout_init(struct layout *layout, const struct muster_summary *summary, const uint32_t *chosen,
                size_t chosen_count, struct muster_error *error)
{
    if (summary->field_count > MAX_COLUMNS)
        return FAIL(error, MUSTER_E_PROTOCOL, "the result has more than %d columns", MAX_COLUMNS);
    struct picks picks = {.summary = summary};
    if (chosen_count == 0)
        pick_all_within(&picks, ROOT);
    for (size_t i = 0; i < chosen_count; i++) {
        pick_with_dicts_around(&picks, (int32_t)chosen[i]);
        pick_all_within(&picks, (int32_t)chosen[i]);
    }
    struct layout_column *columns = calloc(picks.count + 1, sizeof *columns);
    if (!columns)
        return FAIL_MEMORY(error);
    *layout = (struct layout){.summary = summary, .columns = columns};
    place_within(layout, &picks, ROOT, NULL);
    return 0;
}

void layout_free(struct layout *layout)
{
    free(layout->columns);
    *layout = (struct layout){0};
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

int names_check_distinct(const char **names, size_t count, const char *format,
                         struct muster_error *error)
{
    qsort(names, count, sizeof *names, compare_names);
    for (size_t i = 1; i < count; i++)
        if (strcmp(names[i - 1], names[i]) == 0)
            return FAIL(error, MUSTER_E_INVALID,
                        "two columns would share a name in %s, \"%s\"; rename one or leave it out, "
                        "or choose Parquet or JSON Lines",
                        format, names[i]);
    return 0;
}
