#include "common/table/push_table.h"

#include <stdlib.h>

/* Cuts a column down to its first `rows` rows. If it is ragged, their starts go in `starts`. */
static int keep_first_rows(struct column *column, int64_t rows, int64_t *starts,
                           struct muster_error *error)
{
    if (column->flags & MUSTER_RAGGED) {
        starts[0] = 0;
        for (int64_t row = 0; row < column_stored_rows(column, rows); row++)
            starts[row + 1] =
                starts[row] + shape_elements(column->shape + row * column->ndim, column->ndim);
        column->starts = starts;
    }
    return column_measure(column, rows, error);
}

/* Makes `out->chunk` from the push's first `rows` rows, with zeros as push_table_build says. */
static int make_chunk(const struct admitted_push *push, int64_t rows, bool zeroed,
                      struct push_table *out, struct muster_error *error)
{
    TRY(chunk_of_columns(push->rank, (uint32_t)rows, push->columns, (uint32_t)push->count,
                         &out->chunk, error));
    struct column *columns = out->chunk->columns;
    size_t ragged = 0;
    for (size_t i = 0; i < push->count; i++)
        ragged += (columns[i].flags & MUSTER_RAGGED) != 0;
    int64_t *starts = out->starts = malloc((ragged + 1) * (size_t)(rows + 1) * sizeof *starts);
    if (!starts)
        return FAIL_MEMORY(error);
    size_t largest = 0;
    for (size_t i = 0; i < push->count; i++) {
        TRY(keep_first_rows(&columns[i], rows, starts, error));
        starts += columns[i].starts ? rows + 1 : 0;
        largest = MAX(largest, column_data_size(&columns[i]));
    }
    out->zeros = calloc(largest + 1, 1); /* pages that are never read cost nothing */
    if (!out->zeros)
        return FAIL_MEMORY(error);
    for (size_t i = 0; i < push->count; i++) {
        const struct field *field = &push->schema->fields[push->fields[i]];
        if (columns[i].flags & MUSTER_DEVICE || (zeroed && type_is_number(columns[i].type) &&
                                                 !field->is_key && !field_is_hidden(field)))
            columns[i].data = out->zeros;
    }
    return 0;
}

/* The key by which to build the table: the dataset's, so that errors name rows by it, unless it
 * cannot be read, or would keep rows that are marked as padding. */
static const struct key_spec *choose_key(const struct admitted_push *push)
{
    static const struct key_spec no_key = {.none = true};
    for (size_t i = 0; i < push->count; i++) {
        const struct field *field = &push->schema->fields[push->fields[i]];
        if (field->is_padding || (field->is_key && push->columns[i].flags & MUSTER_DEVICE))
            return &no_key;
    }
    return push->schema->key;
}

int push_table_build(const struct admitted_push *push, int64_t rows, bool zeroed, struct pool *pool,
                     struct push_table *out, struct muster_error *error)
{
    out->schema = (struct schema){choose_key(push), push->schema->mask};
    TRY(make_chunk(push, rows, zeroed, out, error));
    TRY(chunk_admit(out->chunk, &out->schema, error));
    struct table *table = &out->table;
    table->chunks = (struct chunk **)malloc(sizeof(struct chunk *));
    table->schema = malloc(out->schema.count * sizeof *table->schema);
    if (!table->chunks || !table->schema)
        return FAIL_MEMORY(error);
    table->chunks[table->chunk_count++] = out->chunk;
    table->schema_count = out->schema.count;
    memcpy(table->schema, out->schema.fields, table->schema_count * sizeof *table->schema);
    return table_build(table, out->schema.key, pool, error);
}

bool push_table_vary_unit_axes(struct push_table *table)
{
    bool found = false;
    for (size_t i = 0; i < table->table.field_count; i++) {
        struct muster_field *field = &table->table.fields[i];
        struct source *source = &table->table.sources[i];
        for (size_t axis = 0; axis < field->ndim; axis++) {
            if (field->shape[axis] != 1)
                continue;
            found = true;
            field->shape[axis] = -1;
            free((void *)source->contiguous);
            source->contiguous = NULL;
            source->row_size = 0;
        }
    }
    return found;
}

void push_table_free(struct push_table *table)
{
    table_free(&table->table);
    chunk_free(table->chunk);
    schema_free(&table->schema);
    free(table->starts);
    free(table->zeros);
}
