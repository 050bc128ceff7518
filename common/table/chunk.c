#include "common/table/chunk.h"

#include <stdlib.h>
#include <string.h>

#include "common/columns/batch.h"
#include "common/columns/row_checks.h"
#include "common/compute/budget.h"

/* Stands in for a dict that was pushed only by way of the columns in it. */
static const struct column implied_dict = {.name = "", .type = MUSTER_DICT, .row_elements = 1};

int chunk_fail_budget(struct muster_error *error)
{
    return FAIL(error, MUSTER_E_NO_MEMORY,
                "the aggregator has no room to keep track of another push; push more rows at a "
                "time, or raise its --memory");
}

/* Allocates the record of one push, with room for `column_count` columns. A chunk stays in memory
 * when the rows do not, so it counts against the budget. */
static int chunk_new(uint32_t rank, uint32_t rows, uint32_t column_count, struct chunk **out,
                     struct muster_error *error)
{
    *out = budget_alloc(sizeof **out + column_count * sizeof(struct column));
    if (!*out)
        return chunk_fail_budget(error);
    **out = (struct chunk){.rank = rank, .rows = rows, .column_count = column_count};
    return 0;
}

int chunk_decode(const void *batch, size_t size, uint32_t rank, struct chunk **out,
                 struct muster_error *error)
{
    struct batch_header header;
    TRY(batch_decode_header(batch, size, &header, error));
    if (header.rows == 0 || header.column_count == 0)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed batch: it is empty");
    struct chunk *chunk;
    TRY(chunk_new(rank, header.rows, header.column_count, &chunk, error));
    int status = batch_decode_columns(batch, size, chunk->columns, error);
    if (status == 0)
        *out = chunk;
    else
        chunk_free(chunk);
    return status;
}

int chunk_of_columns(uint32_t rank, uint32_t rows, const struct column *columns, uint32_t count,
                     struct chunk **out, struct muster_error *error)
{
    TRY(chunk_new(rank, rows, count, out, error));
    memcpy((*out)->columns, columns, count * sizeof *columns);
    return 0;
}

int chunk_copy(const struct chunk *chunk, struct chunk **out, struct muster_error *error)
{
    return chunk_of_columns(chunk->rank, chunk->rows, chunk->columns, chunk->column_count, out,
                            error);
}

int chunk_admit(struct chunk *chunk, struct schema *schema, struct muster_error *error)
{
    uint16_t indices[MAX_COLUMNS];
    TRY(schema_admit(schema, chunk->columns, chunk->column_count, chunk->rank, indices, error));
    size_t last = 0;
    for (size_t i = 0; i < chunk->column_count; i++)
        last = MAX(last, indices[i]);
    chunk->by_field = calloc(last + 1, sizeof(const struct column *));
    if (!chunk->by_field)
        return FAIL_MEMORY(error);
    chunk->field_count = (uint32_t)last + 1;

    for (size_t i = 0; i < chunk->column_count; i++) {
        chunk->by_field[indices[i]] = &chunk->columns[i];
        for (int32_t at = schema->fields[indices[i]].parent; at >= 0 && !chunk->by_field[at];
             at = schema->fields[at].parent)
            chunk->by_field[at] = &implied_dict;
    }
    return 0;
}

void chunk_readmit(const struct chunk *chunk, struct schema *schema)
{
    /* It cannot fail: its fields exist, and it agreed with these chunks before. */
    uint16_t indices[MAX_COLUMNS];
    schema_admit(schema, chunk->columns, chunk->column_count, chunk->rank, indices, NULL);
}

bool chunk_has_keys(const struct chunk *chunk, const struct schema *schema)
{
    const struct column *mask =
        schema->mask ? columns_find(chunk->columns, chunk->column_count, schema->mask) : NULL;
    const char *const *names;
    for (size_t i = key_spec_names(schema->key, &names); i-- > 0;) {
        const struct column *key = columns_find(chunk->columns, chunk->column_count, names[i]);
        if (rows_check_key(names[i], key, mask, 0, chunk->rows, NULL) != 0)
            return false;
    }
    return true;
}

void chunk_free(struct chunk *chunk)
{
    if (!chunk)
        return;
    free((void *)chunk->by_field);
    budget_free(chunk);
}
