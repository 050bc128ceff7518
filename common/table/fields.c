/* Describes a table's columns. Shapes and missing values are judged by the table's final rows, so
 * that a dropped batch or a different batching does not change the description. */
#include <stdlib.h>

#include "common/table/fields.h"

enum { UNLISTED = -1, SIZE_VARIES = -1, SIZE_UNSEEN = -2 };

/* Appends the schema's field at `index` to the table's list of columns, after the dicts that
 * contain it, unless it is there already or is hidden from results. `positions` maps the
 * schema's indexes to the table's, and is updated. */
static void append_field(struct table *table, int32_t *positions, size_t index)
{
    const struct field *field = &table->schema[index];
    if (positions[index] != UNLISTED || field_is_hidden(field))
        return;
    if (field->parent >= 0)
        append_field(table, positions, (size_t)field->parent);
    positions[index] = (int32_t)table->field_count;
    table->sources[table->field_count].field = index;
    table->fields[table->field_count++] = (struct muster_field){
        .name = field->name,
        .type = field_type_element(&field->committed),
        .logical_type = field_type_logical(&field->committed),
        .ndim = field->committed.has_json_lists ? 1 : field->committed.ndim,
        .parent = field->parent >= 0 ? positions[field->parent] : -1,
    };
}

/* Fills the table's `fields` in the order of their first appearance in the chunks, and sets
 * `positions` to map the schema's indexes to the table's. The schema's order depends on which push
 * arrived first, and differs from run to run. */
static void append_fields_in_order(struct table *table, int32_t *positions)
{
    for (size_t i = 0; i < table->schema_count; i++)
        positions[i] = UNLISTED;
    for (size_t at = 0; at < table->chunk_count; at++) {
        const struct chunk *chunk = table->chunks[at];
        bool has_unlisted = false;
        for (size_t i = 0; i < chunk->field_count; i++)
            has_unlisted |= chunk->by_field[i] && positions[i] == UNLISTED &&
                            !field_is_hidden(&table->schema[i]);
        for (size_t column = 0; has_unlisted && column < chunk->column_count; column++)
            for (size_t i = 0; i < chunk->field_count; i++)
                if (chunk->by_field[i] == &chunk->columns[column])
                    append_field(table, positions, i);
    }
}

/* Merges one more shape into the field's. An axis whose size differs becomes SIZE_VARIES. */
static void merge_shape(struct muster_field *field, const int64_t *shape, size_t ndim)
{
    for (size_t axis = 0; axis < MIN(ndim, field->ndim); axis++) {
        bool agrees = field->shape[axis] == SIZE_UNSEEN || field->shape[axis] == shape[axis];
        field->shape[axis] = agrees ? shape[axis] : SIZE_VARIES;
    }
}

/* Marks each of the field's axes as SIZE_UNSEEN, ready for merge_shape. */
static void reset_shape(struct muster_field *field)
{
    for (size_t axis = 0; axis < field->ndim; axis++)
        field->shape[axis] = SIZE_UNSEEN;
}

static bool has_fixed_shape(const struct muster_field *field)
{
    for (size_t axis = 0; axis < field->ndim; axis++)
        if (field->shape[axis] == SIZE_VARIES)
            return false;
    return true;
}

/* Sets the field's shape without reading rows, and returns true, if the chunks show that every row
 * is present and has one shape. `source` is the field's index in the schema. Clears `*contiguous`
 * if a chunk gives one value for all its rows, or holds another type than the field's. */
static bool infer_shape_from_chunks(const struct table *table, size_t source,
                                    struct muster_field *field, bool *contiguous)
{
    for (size_t at = 0; at < table->chunk_count; at++) {
        const struct column *column = chunk_column(table->chunks[at], source);
        if (!column || column->type == MUSTER_NULL || column->valid || column->element_valid ||
            column->ndim != field->ndim || column->flags & MUSTER_RAGGED)
            return false;
        merge_shape(field, column->shape, column->ndim);
        *contiguous &= column->type == field->type &&
                       (!(column->flags & MUSTER_REPEAT) || table->chunks[at]->rows == 1);
    }
    return has_fixed_shape(field);
}

/* Works out a column's shape, and whether it has missing values, by looking at every row, and
 * stores those in `field`. `source` is the column's index in the schema. */
static void infer_shape_from_rows(const struct table *table, size_t source,
                                  struct muster_field *field)
{
    reset_shape(field);
    for (int64_t row = 0; row < table->row_count; row++) {
        struct cell cell;
        if (!table_cell(table, table->rows[row], source, &cell)) {
            field->has_missing = true;
            continue;
        }
        merge_shape(field, cell.shape, cell.column->ndim);
        if (field_converts_to_json(field, cell.column))
            continue;
        for (int64_t i = 0; cell.column->element_valid && i < cell.count; i++)
            if (!column_has_element(cell.column, cell.first + i))
                field->flags |= MUSTER_FIELD_MISSING_ELEMENTS;
    }
    for (size_t axis = 0; axis < field->ndim; axis++)
        if (field->shape[axis] == SIZE_UNSEEN)
            field->shape[axis] = 0;
}

/* Works out a column's shape and whether it has missing values, in `field`, and its bytes per row,
 * in `source`. If every chunk holds it as a plain array of numbers, also gives `source` a list of
 * those arrays, for fast copying. */
static int describe_field(const struct table *table, struct muster_field *field,
                          struct source *source, struct muster_error *error)
{
    bool contiguous = type_is_number(field->type);
    reset_shape(field);
    if (!infer_shape_from_chunks(table, source->field, field, &contiguous)) {
        infer_shape_from_rows(table, source->field, field);
        contiguous = false;
    }
    if (has_fixed_shape(field))
        source->row_size =
            (size_t)shape_elements(field->shape, field->ndim) * type_size(field->type);
    if (!contiguous)
        return 0;
    source->contiguous = calloc(table->chunk_count + 1, sizeof(const uint8_t *));
    if (!source->contiguous)
        return FAIL_MEMORY(error);
    for (size_t at = 0; at < table->chunk_count; at++)
        source->contiguous[at] = chunk_column(table->chunks[at], source->field)->data;
    return 0;
}

int fields_list(struct table *table, struct muster_error *error)
{
    table->fields = calloc(table->schema_count + 1, sizeof *table->fields);
    table->sources = calloc(table->schema_count + 1, sizeof *table->sources);
    if (!table->fields || !table->sources)
        return FAIL_MEMORY(error);
    table->mask = table->padding = SIZE_MAX;
    for (size_t i = 0; i < table->schema_count; i++) {
        if (table->schema[i].is_mask)
            table->mask = i;
        if (table->schema[i].is_padding)
            table->padding = i;
    }
    int32_t positions[MAX_COLUMNS] = {0};
    append_fields_in_order(table, positions);
    return 0;
}

int fields_describe(struct table *table, struct muster_error *error)
{
    for (size_t i = 0; i < table->field_count; i++)
        TRY(describe_field(table, &table->fields[i], &table->sources[i], error));
    return 0;
}
