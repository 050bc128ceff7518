/* Describes a table's columns. Shapes and missing values are judged by the rows that won, so that
 * a dropped batch or a different batching leaves the description as it was. */
#include <stdlib.h>

#include "common/table/fields.h"

enum { UNLISTED = -1, SIZE_VARIES = -1, SIZE_UNSEEN = -2 };

static void list_field(struct table *table, int32_t *positions, size_t index)
{
    const struct field *field = &table->schema[index];
    if (positions[index] != UNLISTED || field->is_keep)
        return;
    if (field->parent >= 0)
        list_field(table, positions, (size_t)field->parent);
    positions[index] = (int32_t)table->field_count;
    table->sources[table->field_count].field = index;
    table->fields[table->field_count++] = (struct muster_field){
        .name = field->name,
        .type = field->settled.type,
        .ndim = field->settled.ndim,
        .parent = field->parent >= 0 ? positions[field->parent] : -1,
    };
}

/* The schema is in order of arrival, which differs from run to run. This order does not. */
static void list_fields(struct table *table, int32_t *positions)
{
    for (size_t i = 0; i < table->schema_count; i++)
        positions[i] = UNLISTED;
    for (size_t at = 0; at < table->chunk_count; at++) {
        const struct chunk *chunk = table->chunks[at];
        bool has_news = false;
        for (size_t i = 0; i < chunk->field_count; i++)
            has_news |= chunk->by_field[i] && positions[i] == UNLISTED && !table->schema[i].is_keep;
        for (size_t column = 0; has_news && column < chunk->column_count; column++)
            for (size_t i = 0; i < chunk->field_count; i++)
                if (chunk->by_field[i] == &chunk->columns[column])
                    list_field(table, positions, i);
    }
}

static void see_shape(struct muster_field *field, const int64_t *shape, size_t ndim)
{
    for (size_t axis = 0; axis < ndim; axis++) {
        bool agrees = field->shape[axis] == SIZE_UNSEEN || field->shape[axis] == shape[axis];
        field->shape[axis] = agrees ? shape[axis] : SIZE_VARIES;
    }
}

static void forget_shape(struct muster_field *field)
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

/* The common case: the chunks alone show that every row is there, and has one shape. */
static bool survey_chunks(const struct table *table, size_t source, struct muster_field *field,
                          bool *plain)
{
    for (size_t at = 0; at < table->chunk_count; at++) {
        const struct column *column = chunk_column(table->chunks[at], source);
        if (!column || column->type == MUSTER_NULL || column->valid ||
            column->flags & MUSTER_RAGGED)
            return false;
        see_shape(field, column->shape, column->ndim);
        *plain &= column->type == field->type &&
                  (!(column->flags & MUSTER_REPEAT) || table->chunks[at]->rows == 1);
    }
    return has_fixed_shape(field);
}

static void survey_rows(const struct table *table, size_t source, struct muster_field *field)
{
    forget_shape(field);
    for (int64_t row = 0; row < table->row_count; row++) {
        struct cell cell;
        if (table_cell(table, table->rows[row], source, &cell))
            see_shape(field, cell.shape, cell.column->ndim);
        else
            field->has_missing = true;
    }
    for (size_t axis = 0; axis < field->ndim; axis++)
        if (field->shape[axis] == SIZE_UNSEEN)
            field->shape[axis] = 0;
}

static int describe(const struct table *table, struct muster_field *field, struct source *source,
                    struct muster_error *error)
{
    bool plain = type_is_number(field->type);
    forget_shape(field);
    if (!survey_chunks(table, source->field, field, &plain)) {
        survey_rows(table, source->field, field);
        plain = false;
    }
    if (has_fixed_shape(field))
        source->row_size =
            (size_t)shape_elements(field->shape, field->ndim) * type_size(field->type);
    if (!plain)
        return 0;
    source->plain = calloc(table->chunk_count + 1, sizeof(const uint8_t *));
    if (!source->plain)
        return FAIL_MEMORY(error);
    for (size_t at = 0; at < table->chunk_count; at++)
        source->plain[at] = chunk_column(table->chunks[at], source->field)->data;
    return 0;
}

int fields_list(struct table *table, struct muster_error *error)
{
    table->fields = calloc(table->schema_count + 1, sizeof *table->fields);
    table->sources = calloc(table->schema_count + 1, sizeof *table->sources);
    if (!table->fields || !table->sources)
        return FAIL_MEMORY(error);
    int32_t positions[MAX_COLUMNS] = {0};
    list_fields(table, positions);
    return 0;
}

int fields_describe(struct table *table, struct muster_error *error)
{
    for (size_t i = 0; i < table->field_count; i++)
        TRY(describe(table, &table->fields[i], &table->sources[i], error));
    return 0;
}
