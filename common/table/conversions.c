#include "common/table/conversions.h"

#include <string.h>

#include "common/base/decimal.h"
#include "common/compute/budget.h"

enum { MAX_INTEGER_TEXT_BYTES = 20 };

enum conversion { UNCHANGED, TO_MISSING, TO_FINER_UNIT, TO_DECIMALS };

/* What a pushed column, which may be NULL, needs in order to be read as its field's type. */
static enum conversion find_conversion(const struct column *column, const struct field_type *type)
{
    if (column && column->type == MUSTER_F64 && column->ndim == 0)
        return type->has_nan_pushes && !field_type_keeps_nans(type) ? TO_MISSING : UNCHANGED;
    if (!column || column->type != MUSTER_I64 || !field_type_logical(type))
        return UNCHANGED;
    if (logical_is_decimal(type->logical))
        return TO_DECIMALS;
    return column->logical && logical_unit_ratio(column->logical, type->logical) > 1 ? TO_FINER_UNIT
                                                                                     : UNCHANGED;
}

/* Allocates memory that table_free frees, or returns NULL with an error. */
static void *allocate(struct table *table, size_t size, struct muster_error *error)
{
    struct converted *block =
        budget_alloc_for(sizeof *block + size, "giving a column's pushes one type", error);
    if (!block)
        return NULL;
    block->next = table->converted;
    table->converted = block;
    return block + 1;
}

/* Returns a copy of a column of times in the unit of `logical`, or NULL with an error. */
static struct column *to_finer_unit(struct table *table, const struct column *column,
                                    const char *logical, struct muster_error *error)
{
    struct column *copy = allocate(table, sizeof *copy + column_data_size(column), error);
    if (!copy)
        return NULL;
    /* Unsigned, since a missing element may hold anything, and so overflow. */
    uint64_t *ticks = (uint64_t *)(copy + 1);
    uint64_t ratio = logical_unit_ratio(column->logical, logical);
    for (int64_t i = 0; i < column->elements; i++)
        ticks[i] = ((const uint64_t *)column->data)[i] * ratio;
    *copy = *column;
    copy->data = (const uint8_t *)ticks;
    copy->logical = logical;
    return copy;
}

/* Returns a copy of a column of integers as decimals of type `logical`, or NULL with an error. */
static struct column *to_decimals(struct table *table, const struct column *column,
                                  const char *logical, struct muster_error *error)
{
    size_t count = (size_t)column->elements;
    size_t size = (count + 1) * sizeof(int64_t) + count * MAX_INTEGER_TEXT_BYTES;
    struct column *copy = allocate(table, sizeof *copy + size + DECIMAL_BUFFER_BYTES, error);
    if (!copy)
        return NULL;
    int64_t *offsets = (int64_t *)(copy + 1);
    char *text = (char *)(offsets + count + 1);
    offsets[0] = 0;
    decimal_prepare();
    for (size_t i = 0; i < count; i++)
        offsets[i + 1] =
            decimal_signed(text + offsets[i], ((const int64_t *)column->data)[i]) - text;
    *copy = *column;
    copy->type = MUSTER_TEXT;
    copy->flags &= (uint8_t)~MUSTER_WIDEN;
    copy->data = (const uint8_t *)text;
    copy->offsets = offsets;
    copy->logical = logical;
    return copy;
}

/* Returns a copy of a chunk with its own `by_field`, through which alone it has its columns, or
 * NULL with an error. */
static struct chunk *copy_chunk(struct table *table, const struct chunk *chunk,
                                struct muster_error *error)
{
    size_t size = chunk->field_count * sizeof(const struct column *);
    struct chunk *copy = allocate(table, sizeof *copy + size, error);
    if (!copy)
        return NULL;
    *copy = *chunk;
    copy->column_count = 0;
    copy->by_field = (const struct column **)memcpy(copy + 1, (const void *)chunk->by_field, size);
    return copy;
}

/* Replaces `*chunk` with a converted copy, if any of its columns needs converting. */
static int convert_chunk(struct table *table, struct chunk **chunk, struct muster_error *error)
{
    const struct chunk *pushed = *chunk;
    for (size_t field = 0; field < MIN(pushed->field_count, table->schema_count); field++) {
        const struct field_type *type = &table->schema[field].committed;
        const struct column *column = chunk_column(pushed, field);
        enum conversion conversion = find_conversion(column, type);
        if (conversion == UNCHANGED)
            continue;
        struct chunk *copy = *chunk == pushed ? copy_chunk(table, pushed, error) : *chunk;
        if (!copy)
            return MUSTER_E_NO_MEMORY;
        *chunk = copy;
        copy->by_field[field] = NULL;
        if (conversion == TO_MISSING)
            continue;
        copy->by_field[field] = conversion == TO_DECIMALS
                                    ? to_decimals(table, column, type->logical, error)
                                    : to_finer_unit(table, column, type->logical, error);
        if (!copy->by_field[field])
            return MUSTER_E_NO_MEMORY;
    }
    return 0;
}

int convert_chunks(struct table *table, struct muster_error *error)
{
    for (size_t i = 0; i < table->chunk_count; i++)
        TRY(convert_chunk(table, &table->chunks[i], error));
    return 0;
}
