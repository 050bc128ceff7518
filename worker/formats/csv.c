/* CSV: one column for each field that is not a dict with members. Text is always quoted and a
 * missing value never is, which tells an empty string from a missing one. */
#include <math.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "common/columns/json.h"
#include "common/columns/logical.h"
#include "common/columns/number.h"
#include "worker/formats/writer.h"

/* The words that pandas, Polars and DuckDB all read as booleans, NaN and infinity. */
static const struct spelling csv_spelling = {{"False", "True"}, "NaN", "inf"};

/* DuckDB takes a column for dates if the rows that it samples hold nothing but "inf". Such a column
 * gets a number that overflows instead, which not every release of pandas reads. */
static const struct spelling overflow_spelling = {{"False", "True"}, "NaN", "1e999"};
enum { SAMPLED_ROWS = 20000 }; /* a few less than DuckDB samples */

static bool is_unicode_space(uint32_t c)
{
    return (c >= '\t' && c <= '\r') || (c >= 0x1C && c <= ' ') || c == 0x85 || c == 0xA0 ||
           c == 0x1680 || (c >= 0x2000 && c <= 0x200A) || c == 0x2028 || c == 0x2029 ||
           c == 0x202F || c == 0x205F || c == 0x3000;
}

/* Whether a spreadsheet takes a cell that starts with this character as a formula. East Asian
 * spreadsheets accept the full-width forms too. */
static bool begins_formula(uint32_t c)
{
    c -= c > 0xFF00 && c < 0xFF5F ? 0xFF01 - '!' : 0;
    return c == '=' || c == '+' || c == '-' || c == '@';
}

/* Advances `*text` past decimal digits. Returns false if there were none. */
static bool skip_digits(const uint8_t **text, const uint8_t *end)
{
    const uint8_t *start = *text;
    while (*text < end && **text >= '0' && **text <= '9')
        ++*text;
    return *text > start;
}

/* Whether the text, which is not empty, is exactly a number such as -3 or -0.5. */
static bool is_negative_number(const uint8_t *text, const uint8_t *end)
{
    return *text++ == '-' && skip_digits(&text, end) &&
           (text == end || (*text++ == '.' && skip_digits(&text, end) && text == end));
}

/* Whether a spreadsheet might run this text as a formula, which quotes alone do not prevent. */
static bool looks_like_formula(const uint8_t *text, const uint8_t *end)
{
    if (text == end || is_negative_number(text, end))
        return false;
    if (*text == '\t' || *text == '\r' || *text == '\n')
        return true;
    uint32_t character;
    do
        text += text_decode(text, (size_t)(end - text), &character);
    while (text < end && is_unicode_space(character));
    return begins_formula(character);
}

/* Appends a quoted CSV field. With `guards_formulas`, text gets an apostrophe in front if it looks
 * like a formula or begins with one already, so that removing one always gives the text back. */
static void put_quoted_text(struct buffer *out, const uint8_t *text, size_t size,
                            bool guards_formulas)
{
    const uint8_t *end = size ? text + size : text;
    bool guarded = guards_formulas && size && (*text == '\'' || looks_like_formula(text, end));
    buffer_put(out, "\"'", guarded ? 2 : 1);
    while (text < end) {
        const uint8_t *quote = memchr(text, '"', (size_t)(end - text));
        const uint8_t *rest = quote ? quote + 1 : end;
        buffer_put(out, text, (size_t)(rest - text));
        if (quote)
            buffer_put_text(out, "\"");
        text = rest;
    }
    buffer_put_text(out, "\"");
}

/* Appends one value as a CSV field: a tensor as quoted JSON, bytes as base64, and a JSON null as
 * nothing. Returns false if a column of JSON holds text that is not JSON. */
static bool put_cell(struct writer *writer, const struct cell *cell,
                     const struct spelling *spelling)
{
    struct buffer *out = &writer->pending, *scratch = &writer->scratch;
    bool guards_formulas = writer->format->guards_formulas;
    const struct column *column = cell->column;
    if (column->logical && column->ndim == 0) {
        char text[LOGICAL_TEXT_BYTES];
        buffer_put(out, text, logical_format(column->logical, column, cell->first, text));
        return true;
    }
    if (type_is_number(column->type) && column->ndim == 0) {
        json_put_number(out, column, cell->first, spelling);
        return true;
    }
    size_t size = 0;
    const uint8_t *bytes = type_is_string(column->type) ? cell_bytes(cell, &size) : NULL;
    if (column->type == MUSTER_TEXT && column->ndim == 0) {
        put_quoted_text(out, bytes, size, guards_formulas);
        return true;
    }
    scratch->size = 0;
    if (column->type == MUSTER_BYTES && column->ndim == 0)
        json_put_base64(scratch, bytes, size);
    else if (column->type == MUSTER_DICT)
        buffer_put_text(scratch, "{}");
    else if (!json_put_cell(scratch, cell))
        return false;
    if (column->type != MUSTER_JSON || scratch->size != 4 || memcmp(scratch->data, "null", 4) != 0)
        put_quoted_text(out, scratch->data, scratch->size, guards_formulas);
    return true;
}

/* Whether the layout's column at `position` is a dict with at least one member. */
static bool has_members(const struct layout *layout, size_t position)
{
    return layout->columns[position].end > position + 1;
}

/* Appends one row, as a line of CSV, to the writer's output buffer. `row` counts from the start of
 * the batch last fetched. Fails if a column of JSON holds text that is not JSON. */
static int put_csv_line(struct writer *writer, int64_t row, struct muster_error *error)
{
    const struct layout *layout = writer->layout;
    struct buffer *out = &writer->pending;
    size_t line_start = out->size;
    size_t missing_until = 0; /* the members of a missing dict are missing too */
    for (size_t position = 0; position < layout->count; position++) {
        struct cell cell;
        bool present =
            position >= missing_until && column_cell(&writer->cursor.columns[position], row, &cell);
        if (!present)
            missing_until = MAX(missing_until, layout->columns[position].end);
        if (has_members(layout, position))
            continue;
        bool overflows = writer->plan.data[position];
        if (present && !put_cell(writer, &cell, overflows ? &overflow_spelling : &csv_spelling))
            return writer_fail_invalid_json(writer, position, row, error);
        if (position + 1 < layout->count)
            buffer_put_text(out, ",");
    }
    /* Readers skip a blank line, which a lone missing cell would make. */
    if (layout->count)
        buffer_put_text(out, out->size == line_start ? "\"\"\n" : "\n");
    return 0;
}

/* Fills writer->plan with a byte for each column, for choose_spellings to set, and then the header
 * line, for the start of each file. Fails if two columns have the same name. */
static int prepare_header_line(struct writer *writer, struct muster_error *error)
{
    const struct layout *layout = writer->layout;
    const char **names = calloc(layout->count + 1, sizeof *names);
    if (!names)
        return FAIL_MEMORY(error);
    buffer_extend(&writer->plan, layout->count);
    size_t count = 0;
    for (size_t position = 0; position < layout->count; position++) {
        if (has_members(layout, position))
            continue;
        const char *name = names[count++] = layout->columns[position].path;
        put_quoted_text(&writer->plan, (const uint8_t *)name, strlen(name),
                        writer->format->guards_formulas);
        buffer_put_text(&writer->plan, position + 1 < layout->count ? "," : "\n");
    }
    int status = names_check_distinct(names, count, "CSV", error);
    free(names);
    return status;
}

/* Whether a cell of one float is infinite. */
static bool is_infinite(const struct cell *cell)
{
    size_t size;
    double value;
    numbers_to_doubles(cell->column->type, cell_bytes(cell, &size), 1, &value);
    return isinf(value);
}

/* Sets each column's byte in writer->plan to whether it holds single floats, and none but infinite
 * ones in the next `rows` rows. It stops reading once each column has shown another. */
static int choose_spellings(struct writer *writer, int64_t rows, struct muster_error *error)
{
    const struct layout *layout = writer->layout;
    uint8_t *all_infinite = writer->plan.data;
    size_t undecided = 0;
    for (size_t position = 0; position < layout->count; position++) {
        const struct muster_field *field = layout->columns[position].field;
        all_infinite[position] = type_is_float(field->type) && field->ndim == 0;
        undecided += all_infinite[position];
    }
    for (int64_t row = writer->next_row; undecided && row < writer->next_row + rows; row++) {
        TRY(cursor_seek(&writer->cursor, row, error));
        for (size_t position = 0; position < layout->count; position++) {
            const struct column *column = &writer->cursor.columns[position];
            struct cell cell;
            if (all_infinite[position] &&
                column_cell(column, row - writer->cursor.first_row, &cell) && !is_infinite(&cell)) {
                all_infinite[position] = false;
                undecided--;
            }
        }
    }
    return 0;
}

/* Writes one CSV file: the line of column names, and then the next rows, until the file reaches its
 * limit of rows or bytes. */
static int write_csv_file(struct writer *writer, struct file_limits limits, struct output *output,
                          struct muster_error *error)
{
    TRY(choose_spellings(writer, MIN(limits.rows, SAMPLED_ROWS), error));
    size_t header = writer->layout->count;
    if (header)
        buffer_put(&writer->pending, writer->plan.data + header, writer->plan.size - header);
    return writer_write_lines(writer, put_csv_line, limits, output, error);
}

const struct format format_csv = {prepare_header_line, write_csv_file, .guards_formulas = true};
const struct format format_unguarded_csv = {prepare_header_line, write_csv_file};
