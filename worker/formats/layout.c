#include "worker/formats/layout.h"

#include <stdlib.h>
#include <string.h>

enum { ROOT = -1 };

/* The fields that are wanted, each once, in the order that they were first asked for. */
struct field_selection {
    const struct muster_summary *summary;
    size_t count;
    int32_t fields[MAX_COLUMNS];
    bool selected[MAX_COLUMNS];
};

/* Adds a field to the selection, after the dicts that enclose it. */
static void select_with_ancestors(struct field_selection *selection, int32_t field)
{
    if (field == ROOT || selection->selected[field])
        return;
    select_with_ancestors(selection, selection->summary->fields[field].parent);
    selection->selected[field] = true;
    selection->fields[selection->count++] = field;
}

/* Adds to the selection every field that is nested in `dict`, at any depth. */
static void select_descendants(struct field_selection *selection, int32_t dict)
{
    const struct muster_summary *summary = selection->summary;
    for (int32_t field = dict + 1; field < (int32_t)summary->field_count; field++) {
        int32_t ancestor = field;
        while (ancestor > dict)
            ancestor = summary->fields[ancestor].parent;
        if (ancestor == dict)
            select_with_ancestors(selection, field);
    }
}

/* Sets column->path to the field's dotted name with its backslash escapes removed, and column->key
 * to the last part of that, which is the key within the enclosing dict. */
static void set_path_and_key(struct layout_column *column)
{
    const char *name = column->field->name;
    for (size_t size = 0; *name && size < MAX_NAME_BYTES; size++) {
        name += name[0] == '\\' && name[1];
        column->path[size] = *name++;
    }
    size_t prefix = column->parent ? strlen(column->parent->path) + 1 : 0;
    column->key = column->path + strnlen(column->path, prefix);
}

/* Appends to the list of exported columns the selected fields that are directly in the dict field
 * with index `dict`, or at the top level for ROOT, each followed by those nested in it. `parent` is
 * that dict's entry in the list, or NULL. */
static void append_members(struct layout *layout, const struct field_selection *selection,
                           int32_t dict, const struct layout_column *parent)
{
    for (size_t i = 0; i < selection->count; i++) {
        const struct muster_field *field = &layout->summary->fields[selection->fields[i]];
        if (field->parent != dict)
            continue;
        struct layout_column *column = &layout->columns[layout->count++];
        *column = (struct layout_column){.field = field, .parent = parent};
        set_path_and_key(column);
        if (field->type == MUSTER_DICT)
            append_members(layout, selection, selection->fields[i], column);
        column->end = layout->count;
    }
}

int layout_init(struct layout *layout, const struct muster_summary *summary, const uint32_t *chosen,
                size_t chosen_count, struct muster_error *error)
{
    if (summary->field_count > MAX_COLUMNS)
        return FAIL(error, MUSTER_E_PROTOCOL, "the result has more than %d columns", MAX_COLUMNS);
    struct field_selection selection = {.summary = summary};
    if (chosen_count == 0)
        select_descendants(&selection, ROOT);
    for (size_t i = 0; i < chosen_count; i++) {
        select_with_ancestors(&selection, (int32_t)chosen[i]);
        select_descendants(&selection, (int32_t)chosen[i]);
    }
    struct layout_column *columns = calloc(selection.count + 1, sizeof *columns);
    if (!columns)
        return FAIL_MEMORY(error);
    *layout = (struct layout){.summary = summary, .columns = columns};
    append_members(layout, &selection, ROOT, NULL);
    return 0;
}

void layout_free(struct layout *layout)
{
    free(layout->columns);
    *layout = (struct layout){0};
}

/* For qsort: orders two pointers to strings as strcmp does. */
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
