#include "common/table/table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/columns/logical.h"
#include "common/columns/number.h"
#include "common/compute/budget.h"

enum { SHOWN_KEY_BYTES = 60 };

void table_free(struct table *table)
{
    for (size_t i = 0; i < table->field_count; i++)
        free((void *)table->sources[i].contiguous);
    for (struct converted *block; (block = table->converted);) {
        table->converted = block->next;
        budget_free(block);
    }
    free(table->sources);
    free(table->fields);
    buffer_free(&table->conflict_columns);
    buffer_free(&table->conflict_samples);
    budget_free(table->rows);
    tiles_free(&table->tiles);
    free(table->schema);
    free((void *)table->chunks);
}

int32_t table_find_field(const struct table *table, const char *name)
{
    for (size_t i = 0; i < table->field_count; i++)
        if (strcmp(table->fields[i].name, name) == 0)
            return (int32_t)i;
    return -1;
}

size_t table_find_in_schema(const struct table *table, const char *name)
{
    for (size_t i = 0; i < table->schema_count; i++)
        if (strcmp(table->schema[i].name, name) == 0)
            return i;
    return SIZE_MAX;
}

int64_t table_cell_integer(const struct cell *cell)
{
    size_t size;
    uint64_t key;
    numbers_to_keys(cell->column->type, cell_bytes(cell, &size), 1, &key);
    return cell->column->type == MUSTER_U64 ? (int64_t)key : key_to_integer(key);
}

void table_describe_key(const struct table *table, struct row_ref ref, struct buffer *out)
{
    bool several = table->key_count > 1;
    struct cell cell;
    for (size_t i = 0; i < table->key_count && table_cell(table, ref, table->key[i], &cell); i++) {
        const char *opening = several ? "(" : "";
        buffer_printf(out, "%s%s=", i ? ", " : opening, table->schema[table->key[i]].name);
        if (cell.column->logical) {
            char text[LOGICAL_TEXT_BYTES];
            buffer_append(out, text,
                          logical_format(cell.column->logical, cell.column, cell.first, text));
        } else if (cell.column->type == MUSTER_TEXT) {
            size_t size;
            const uint8_t *text = cell_bytes(&cell, &size);
            buffer_printf(out, "\"");
            text_escape(out, text, size, SHOWN_KEY_BYTES);
            buffer_printf(out, "\"");
        } else if (cell.column->type == MUSTER_U64) {
            buffer_printf(out, "%" PRIu64, (uint64_t)table_cell_integer(&cell));
        } else {
            buffer_printf(out, "%" PRId64, table_cell_integer(&cell));
        }
    }
    if (several)
        buffer_printf(out, ")");
}

void table_describe_row(const struct table *table, int64_t row, struct buffer *out)
{
    struct row_ref ref = table->rows[row];
    if (table->key_count) {
        buffer_printf(out, "the row with ");
        table_describe_key(table, ref, out);
    } else {
        buffer_printf(out, "row %" PRId64 " (from rank %u)", row, table->chunks[ref.chunk]->rank);
    }
}

/* The integer key of a row, or -1 if it is missing. */
static int64_t row_id(const struct table *table, int64_t row)
{
    struct cell cell;
    return table_cell(table, table->rows[row], table->key[0], &cell) ? table_cell_integer(&cell)
                                                                     : -1;
}

void table_missing_ids(const struct table *table, int64_t expected, struct buffer *out)
{
    int64_t count = table->row_count;
    if (table->key_count != 1 || !type_is_integer(table->schema[table->key[0]].committed.type) ||
        field_type_logical(&table->schema[table->key[0]].committed) || count >= expected)
        return;
    if (count && (row_id(table, 0) < 0 || (uint64_t)row_id(table, count - 1) >= (uint64_t)expected))
        return;
    for (int64_t id = 0, row = 0; id < expected && id - row < MAX_MISSING_IDS; id++) {
        if (row < count && row_id(table, row) == id)
            row++;
        else
            buffer_append(out, &id, sizeof id);
    }
}
