#include "common/metrics/engine/groups.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/decimal.h"
#include "common/base/text.h"
#include "common/compute/budget.h"
#include "common/compute/sort.h"
#include "common/metrics/engine/keys.h"
#include "common/metrics/engine/scan.h"

struct grouping {
    struct scoring *scoring;
    enum argument column;
    struct keyed *items; /* each payload is a row_ref */
    struct keyed *scratch;
};

/* Returns the bytes of the row `ref`'s value in the table's column `field`, and gives their type
 * and size. Aborts if the value is missing, which the caller must have ruled out. */
static const uint8_t *row_bytes(const struct table *table, size_t field, struct row_ref ref,
                                uint32_t *type, size_t *size)
{
    struct cell cell;
    if (!table_cell(table, ref, table->sources[field].field, &cell))
        abort();
    *type = cell.column->type;
    return cell_bytes(&cell, size);
}

/* For each row of a block, stores a reference to the row and the sort key of its value in the
 * column to group by, in the struct grouping `context`. A text's key covers only its first bytes.
 * Fails if a value is missing, NaN or overlong text. */
static int read_group_keys(struct block *block, void *context, struct muster_error *error)
{
    const struct grouping *grouping = context;
    const struct column *column;
    TRY(block_column(block, grouping->column, &column, error));
    uint64_t *keys = buffer_reserve(&block->scratch, block->rows * sizeof *keys);
    if (!keys)
        return FAIL_MEMORY(error);
    numbers_to_keys(column->type, column->data, block->rows, keys);
    size_t nan = keys_find_nan(column->type, keys, block->rows);
    if (nan < block->rows)
        return FAIL_IN_ROW(error, block->scoring, grouping->column, block->first_row + (int64_t)nan,
                           "is NaN");
    for (size_t i = 0; i < block->rows; i++) {
        int64_t row = block->first_row + (int64_t)i;
        size_t size = column->offsets ? (size_t)(column->offsets[i + 1] - column->offsets[i]) : 0;
        if (size > MAX_KEY_BYTES)
            return FAIL_IN_ROW(error, block->scoring, grouping->column, row,
                               "is longer than %d bytes; group by an id", MAX_KEY_BYTES);
        uint64_t key =
            column->offsets ? text_key(column->data + column->offsets[i], size) : keys[i];
        grouping->items[row] = (struct keyed){key, row_ref_pack(block->scoring->table->rows[row])};
    }
    return 0;
}

static bool is_sorted(const struct keyed *items, size_t count)
{
    for (size_t i = 1; i < count; i++)
        if (items[i - 1].key > items[i].key)
            return false;
    return true;
}

/* For the rows being grouped from position `start` up to `end`, replaces each sort key with one
 * made from the row's text from byte `offset` on, so that rows that tie so far can be sorted
 * further. */
static void load_next_text_keys(const struct grouping *grouping, size_t start, size_t end,
                                size_t offset)
{
    const struct scoring *scoring = grouping->scoring;
    for (struct keyed *item = grouping->items + start; item < grouping->items + end; item++) {
        uint32_t type;
        size_t size;
        const uint8_t *text = row_bytes(scoring->table, (size_t)scoring->fields[grouping->column],
                                        row_ref_unpack(item->payload), &type, &size);
        item->key = text_key(text + offset, size - offset);
    }
}

/* Sorts the rows being grouped, from position `start` up to `end`, by the value to group by, and
 * returns the number of distinct values. Texts must already agree in their first `offset` bytes.
 * Each row's sort key is overwritten: with 1 if it begins a group, and else with 0. */
static size_t sort_into_groups(const struct grouping *grouping, size_t start, size_t end,
                               size_t offset)
{
    struct keyed *items = grouping->items;
    if (!is_sorted(items + start, end - start))
        sort_keyed(grouping->scoring->pool, items + start, grouping->scratch, end - start);
    bool is_text = type_is_string(scoring_field(grouping->scoring, grouping->column)->type);
    size_t groups = 0;
    for (size_t next = start; start < end; start = next) {
        uint64_t key = items[start].key;
        for (; next < end && items[next].key == key; next++)
            items[next].key = next == start;
        if (is_text && text_key_is_partial(key) && next - start > 1) {
            load_next_text_keys(grouping, start, next, offset + TEXT_BYTES_PER_KEY);
            groups += sort_into_groups(grouping, start, next, offset + TEXT_BYTES_PER_KEY);
        } else {
            groups++;
        }
    }
    return groups;
}

/* Sorts the rows by the column to group by, and stores in `groups` the sorted rows, the number of
 * groups, and where each begins. */
static int group_rows(struct grouping *grouping, struct groups *groups, struct muster_error *error)
{
    const struct table *table = grouping->scoring->table;
    size_t rows = (size_t)table->row_count;
    TRY(scan(grouping->scoring, READ_NOTHING, read_group_keys, grouping, error));
    grouping->scratch = budget_alloc_for(rows * sizeof(struct keyed), "grouping rows", error);
    if (!grouping->scratch)
        return MUSTER_E_NO_MEMORY;
    groups->count = sort_into_groups(grouping, 0, rows, 0);
    budget_free(grouping->scratch);

    groups->table.rows = budget_alloc_for(rows * sizeof(struct row_ref), "grouped rows", error);
    groups->starts = budget_alloc_for((groups->count + 1) * sizeof(uint32_t), "groups", error);
    if (!groups->table.rows || !groups->starts)
        return MUSTER_E_NO_MEMORY;
    for (size_t i = 0, group = 0; i < rows; i++) {
        groups->table.rows[i] = row_ref_unpack(grouping->items[i].payload);
        if (grouping->items[i].key)
            groups->starts[group++] = (uint32_t)i;
    }
    groups->starts[groups->count] = (uint32_t)rows;
    return 0;
}

int groups_build(struct scoring *scoring, enum argument column, struct groups *out,
                 struct muster_error *error)
{
    out->table = *scoring->table;
    out->table.rows = NULL;
    out->field = (size_t)scoring->fields[column];
    size_t size = (size_t)scoring->table->row_count * sizeof(struct keyed);
    struct grouping grouping = {scoring, column, budget_alloc_for(size, "grouping rows", error)};
    int status = grouping.items ? group_rows(&grouping, out, error) : MUSTER_E_NO_MEMORY;
    budget_free(grouping.items);
    return status;
}

void groups_free(struct groups *groups)
{
    budget_free(groups->table.rows);
    budget_free(groups->starts);
}

struct table groups_rows(const struct groups *groups, size_t group)
{
    struct table table = groups->table;
    table.rows += groups->starts[group];
    table.row_count = groups->starts[group + 1] - groups->starts[group];
    return table;
}

size_t groups_find(const struct groups *groups, size_t row)
{
    size_t low = 0;
    for (size_t high = groups->count; high - low > 1;) {
        size_t middle = (low + high) / 2;
        *(groups->starts[middle] <= row ? &low : &high) = middle;
    }
    return low;
}

/* Appends a float of that type with 6 significant digits, or more if it takes more to read back. */
static void append_float(struct buffer *out, uint32_t type, double value)
{
    char text[DECIMAL_BUFFER_BYTES];
    decimal_general(text, value, 6, type != MUSTER_F64);
    buffer_printf(out, "%s", text);
}

void groups_label(const struct groups *groups, size_t group, struct buffer *out)
{
    uint32_t type;
    size_t size;
    const uint8_t *bytes = row_bytes(&groups->table, groups->field,
                                     groups->table.rows[groups->starts[group]], &type, &size);
    const char *logical = groups->table.fields[groups->field].logical_type;
    struct cell cell;
    if (logical && table_cell(&groups->table, groups->table.rows[groups->starts[group]],
                              groups->table.sources[groups->field].field, &cell)) {
        char text[LOGICAL_TEXT_BYTES];
        buffer_append(out, text, logical_format(logical, cell.column, cell.first, text));
        return;
    }
    uint64_t key = 0;
    numbers_to_keys(type, bytes, 1, &key);
    uint32_t column_type = groups->table.fields[groups->field].type; /* an integer may widen */
    if (type_is_float(column_type))
        append_float(out, column_type, key_to_double(type, key));
    else if (type == MUSTER_BYTES)
        text_escape_reversibly(out, bytes, size);
    else if (type_is_string(type))
        text_encode_nuls(out, bytes, size);
    else if (type == MUSTER_BOOL)
        buffer_printf(out, "%s", *bytes ? "true" : "false");
    else if (type == MUSTER_U64)
        buffer_printf(out, "%" PRIu64, key);
    else
        buffer_printf(out, "%" PRId64, key_to_integer(key));
}
