/* Tables for a terminal. Users' text must go through show_text, which escapes whatever a terminal
 * would act on. */
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "common/base/text.h"
#include "worker/cli/status/status.h"

enum { MAX_GRID_COLUMNS = 20, GAP = 2 };

/* A longer value shifts the rest of its own line, and does not widen the column. */
enum { MAX_ALIGNED_WIDTH = 40 };

/* How many of a terminal's columns a character takes. utf8proc gives none to a spacing mark, such
 * as a Hindi vowel sign, where terminals follow wcwidth and give it one. */
static size_t character_width(uint32_t character)
{
    if (utf8proc_category((int32_t)character) == UTF8PROC_CATEGORY_MC)
        return 1;
    return (size_t)utf8proc_charwidth((int32_t)character);
}

/* How many of a terminal's columns the text takes. */
static size_t display_width(const char *text)
{
    size_t width = 0;
    for (const char *end = strchr(text, '\0'); text < end;) {
        uint32_t character;
        text += text_decode(text, (size_t)(end - text), &character);
        width += character_width(character);
    }
    return width;
}

size_t bytes_within_width(const char *line, size_t size, size_t width)
{
    size_t at = 0;
    for (size_t used = 0, step; at < size; at += step) {
        uint32_t character;
        step = text_decode(line + at, size - at, &character);
        used += character_width(character);
        if (used > width)
            break;
    }
    return at;
}

/* Appends the string in member `key` of the JSON object `item`, with control and bidirectional
 * characters escaped, or "-" if it is empty or absent. */
void show_text(struct buffer *out, const json_t *item, const char *key)
{
    const char *text = member_text(item, key);
    if (!*text)
        buffer_printf(out, "-");
    text_escape(out, text, strlen(text), SIZE_MAX);
}

/* Appends the integer in member `key` of the JSON object `item`. The member may be a string, which
 * is how the API sends integers too large for a double. */
void show_count(struct buffer *out, const json_t *item, const char *key)
{
    if (json_is_number(json_object_get(item, key)))
        buffer_printf(out, "%.0f", member_number(item, key));
    else
        show_text(out, item, key);
}

/* Appends the byte count in member `key` of the JSON object `item`, as in "1.5 GiB". */
void show_size(struct buffer *out, const json_t *item, const char *key)
{
    double size =
        *member_text(item, key) ? strtod(member_text(item, key), NULL) : member_number(item, key);
    char shown[16];
    buffer_printf(out, "%s", describe_size(size, shown));
}

/* Appends the seconds in member `key` of the JSON object `item`, in a unit that suits them, or "-"
 * if that member is absent. */
void show_duration(struct buffer *out, const json_t *item, const char *key)
{
    double seconds = member_number(item, key);
    if (!json_is_number(json_object_get(item, key)))
        buffer_printf(out, "-");
    else if (seconds > 0 && seconds < 0.1)
        buffer_printf(out, "%.1f ms", seconds * 1000);
    else if (seconds < 120)
        buffer_printf(out, "%.1f s", seconds);
    else if (seconds < 2 * 3600)
        buffer_printf(out, "%.0f min", seconds / 60);
    else
        buffer_printf(out, "%.1f h", seconds / 3600);
}

/* Returns the text of one table cell: the JSON object `item` as `column` shows it, built in the
 * buffer `cell`. For a NULL item it returns the column's heading. */
static const char *format_cell(struct buffer *cell, const struct grid_column *column,
                               const json_t *item)
{
    if (!item)
        return column->heading;
    cell->size = 0;
    column->format(cell, item, column->key);
    return buffer_text(cell);
}

static bool column_applies(const struct grid_column *column, const json_t *items)
{
    for (size_t i = 0; column->only_with && i < json_array_size(items); i++)
        if (member_number(json_array_get(items, i), column->only_with) != 0)
            return true;
    return !column->only_with;
}

void grid_print(struct buffer *out, const struct grid_column *all_columns, size_t all_count,
                const json_t *items, size_t most)
{
    struct grid_column columns[MAX_GRID_COLUMNS];
    size_t count = 0;
    for (size_t i = 0; i < all_count; i++)
        if (column_applies(&all_columns[i], items))
            columns[count++] = all_columns[i];

    size_t shown = MIN(json_array_size(items), most);
    size_t widths[MAX_GRID_COLUMNS] = {0};
    struct buffer cell = {0};
    for (size_t line = 0; line <= shown; line++) {
        const json_t *item = line ? json_array_get(items, line - 1) : NULL;
        for (size_t i = 0; i < count; i++) {
            size_t width = display_width(format_cell(&cell, &columns[i], item));
            widths[i] = MAX(widths[i], MIN(width, MAX_ALIGNED_WIDTH));
        }
    }
    for (size_t line = 0; line <= shown; line++) {
        const json_t *item = line ? json_array_get(items, line - 1) : NULL;
        int blanks = 0; /* spaces not yet written, so that no line ends in any */
        for (size_t i = 0; i < count; i++) {
            const char *text = format_cell(&cell, &columns[i], item);
            int slack = MAX((int)widths[i] - (int)display_width(text), 0);
            blanks += columns[i].right_aligned ? slack : 0;
            if (*text)
                buffer_printf(out, "%*s%s", blanks, "", text);
            blanks = (*text ? 0 : blanks) + GAP + (columns[i].right_aligned ? 0 : slack);
        }
        buffer_printf(out, "\n");
    }
    if (shown < json_array_size(items))
        buffer_printf(out, "and %zu more\n", json_array_size(items) - shown);
    out->failed |= cell.failed;
    buffer_free(&cell);
}
