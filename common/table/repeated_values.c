#include "common/table/repeated_values.h"

#include <math.h>

#include "common/columns/cells.h"
#include "common/columns/number.h"

enum { PUSHES_THAT_SHOW_A_CONSTANT = 8 };

size_t table_rows_from_chunk(const struct table *table, size_t chunk)
{
    return tiles_count_in_chunk(&table->tiles, (uint32_t)chunk, table->chunks[chunk]->rows);
}

bool table_has_repeated_value(const struct table *table, size_t chunk, size_t field)
{
    const struct column *column = chunk_column(table->chunks[chunk], field);
    return column && column->flags & MUSTER_REPEAT && table->chunks[chunk]->rows > 1 &&
           table_rows_from_chunk(table, chunk) > 0;
}

/* Whether a cell is one number that equals k / `rows`, up to rounding, for a whole k with 0 < k <
 * `rows`, as a batch's accuracy does. Batches often agree on such a mean by chance. */
static bool is_share_of_rows(const struct cell *cell, uint32_t rows)
{
    size_t size;
    double value = 0;
    if (cell->count == 1)
        numbers_to_doubles(cell->column->type, cell_bytes(cell, &size), 1, &value);
    double hits = value * rows;
    double rounding = hits * (type_size(cell->column->type) == 2 ? 0x1p-7 : 0x1p-22);
    return value > 0 && value < 1 && fabs(hits - round(hits)) <= rounding;
}

/* For a column of `type` that some push gave as one value for all its rows: sets
 * `source->is_same_in_all_rows` if every push gave the same value. Sets
 * `source->may_describe_pushes` if the values could be statistics of batches, such as mean losses,
 * and are not surely a constant. The means of a few batches of one size may agree by chance, so it
 * takes more to show that a float is a constant. */
static void compare_repeated_values(const struct table *table, uint32_t type, struct source *source)
{
    struct cell first = {0};
    size_t pushes = 0;
    uint32_t rows = 0;
    bool sizes_differ = false;
    bool are_shares = type_is_float(type);
    source->may_describe_pushes = true;
    for (size_t at = 0; at < table->chunk_count; at++) {
        if (table_rows_from_chunk(table, at) == 0)
            continue;
        const struct chunk *chunk = table->chunks[at];
        struct cell cell;
        if (!column_cell(chunk_column(chunk, source->field), 0, &cell) ||
            column_stored_rows(cell.column, chunk->rows) > 1 ||
            (first.column && !cells_same_bits(&first, &cell)))
            return;
        first = cell;
        sizes_differ |= pushes++ > 0 && chunk->rows != rows;
        rows = chunk->rows;
        are_shares = are_shares && is_share_of_rows(&cell, chunk->rows);
    }
    source->is_same_in_all_rows = true;
    bool may_be_chance = are_shares || (!sizes_differ && pushes < PUSHES_THAT_SHOW_A_CONSTANT);
    source->may_describe_pushes = type_is_float(type) && may_be_chance;
}

/* Flags a column if some push gave it as one value for several rows, and notes in `source` whether
 * that may be a statistic of the batch, such as its mean loss. If so, and such a push has lost rows
 * as duplicates, padding or masked, also flags that the value includes dropped rows. */
static void flag_repeated_field(const struct table *table, struct muster_field *field,
                                struct source *source)
{
    bool lost_rows = false;
    for (size_t at = 0; at < table->chunk_count; at++) {
        if (table_has_repeated_value(table, at, source->field)) {
            field->flags |= MUSTER_FIELD_REPEATED;
            lost_rows |= table_rows_from_chunk(table, at) < table->chunks[at]->rows;
        }
    }
    if (field->flags & MUSTER_FIELD_REPEATED)
        compare_repeated_values(table, field->type, source);
    if (lost_rows && source->may_describe_pushes)
        field->flags |= MUSTER_FIELD_INCLUDES_DROPPED;
}

/* Whether a value of that field could be a batch's mean or total. */
static bool may_be_mean_or_total(const struct muster_field *field)
{
    if (field->logical_type)
        return logical_is_decimal(field->logical_type);
    return type_is_integer(field->type) || type_is_float(field->type);
}

void repeated_values_describe(struct table *table)
{
    for (size_t i = 0; i < table->field_count && !table->trusts_repeated_values; i++)
        if (may_be_mean_or_total(&table->fields[i]))
            flag_repeated_field(table, &table->fields[i], &table->sources[i]);
}
