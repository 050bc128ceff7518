/* Runs a metric over a table, and feeds it checked blocks of rows. */
#include <math.h>
#include <string.h>

#include "common/number.h"
#include "common/text.h"
#include "server/metrics/metric.h"

/* A block's elements, as doubles, should stay in cache. */
enum {
    BLOCK_ELEMENTS = 16384,
    MIN_BLOCK_ROWS = 16
};

static int no_such_column(const struct table *table, const char *name, struct muster_error *error)
{
    struct suggestion suggestion = {.typed = name};
    struct buffer known = {0};
    for (size_t i = 0; i < table->field_count; i++) {
        suggestion_offer(&suggestion, table->fields[i].name);
        buffer_printf(&known, "%s\"%s\"", i ? ", " : "", table->fields[i].name);
    }
    if (suggestion.best)
        error_set(error, MUSTER_E_NOT_FOUND, "no column \"%s\" was pushed; did you mean \"%s\"?",
                  name, suggestion.best);
    else
        error_set(error, MUSTER_E_NOT_FOUND, "no column \"%s\" was pushed; there are %s", name,
                  buffer_text(&known));
    buffer_free(&known);
    return MUSTER_E_NOT_FOUND;
}

static int bind_and_compute(struct scoring *scoring, struct muster_error *error)
{
    const struct metric_call *call = scoring->call;
    if (scoring->table->row_count == 0) {
        scoring_set_undefined(scoring, "there are no rows");
        return 0;
    }
    for (size_t i = 0; i < MAX_PARAMETERS && call->kind->parameters[i]; i++) {
        int32_t field = table_find_field(scoring->table, call->columns[i]);
        if (field < 0)
            return no_such_column(scoring->table, call->columns[i], error);
        scoring->fields[i] = (size_t)field;
    }
    return call->kind->compute(scoring, error);
}

void scoring_run(struct scoring *scoring, const struct metric_call *call, const struct table *table,
                 struct pool *pool)
{
    *scoring = (struct scoring){
        .call = call,
        .table = table,
        .pool = pool,
        .outcome = {.name = call->name,
                    .expression = call->expression,
                    .note = scoring->note.message,
                    .value = NAN,
                    .promised_by = -1},
    };
    scoring->outcome.status = bind_and_compute(scoring, &scoring->note);
    if (scoring->outcome.status != 0)
        error_prefix(&scoring->note, "metric \"%s\": ", call->name);
}

void scoring_set_value(struct scoring *scoring, double value)
{
    struct muster_metric *outcome = &scoring->outcome;
    outcome->value = value;
    outcome->rows_used = scoring->table->row_count;
    scoring->value = (struct muster_value){.part = "", .data = &outcome->value};
    outcome->values = &scoring->value;
    outcome->value_count = 1;
}

void scoring_set_undefined(struct scoring *scoring, const char *reason)
{
    scoring_set_value(scoring, NAN);
    error_set(&scoring->note, 0, "%s", reason);
}

int scoring_need_scalars(const struct scoring *scoring, size_t parameter,
                         struct muster_error *error)
{
    const struct muster_field *field = scoring_field(scoring, parameter);
    if (!type_is_number(field->type))
        return FAIL(error, MUSTER_E_INVALID, "column \"%s\" holds %s, but %s must be a number",
                    field->name, type_name(field->type),
                    scoring->call->kind->parameters[parameter]);
    if (shape_elements(field->shape, field->ndim) != 1)
        return FAIL(error, MUSTER_E_INVALID,
                    "column \"%s\" holds a tensor in each row, but %s must be one number",
                    field->name, scoring->call->kind->parameters[parameter]);
    return 0;
}

int scoring_fail_at(const struct scoring *scoring, size_t parameter, int64_t row,
                    const char *problem, struct muster_error *error)
{
    struct buffer where = {0};
    table_describe_row(scoring->table, row, &where);
    error_set(error, MUSTER_E_INVALID, "in %s, column \"%s\" %s", buffer_text(&where),
              scoring_field(scoring, parameter)->name, problem);
    buffer_free(&where);
    return MUSTER_E_INVALID;
}

static size_t block_rows(const struct scoring *scoring)
{
    int64_t widest = 1;
    for (size_t i = 0; i < MAX_PARAMETERS && scoring->call->kind->parameters[i]; i++) {
        const struct muster_field *field = scoring_field(scoring, i);
        widest = MAX(widest, shape_elements(field->shape, field->ndim));
    }
    return (size_t)MAX(BLOCK_ELEMENTS / widest, MIN_BLOCK_ROWS);
}

size_t scoring_block_count(const struct scoring *scoring)
{
    size_t rows = block_rows(scoring);
    return ((size_t)scoring->table->row_count + rows - 1) / rows;
}

struct block_loop {
    const struct scoring *scoring;
    block_body *body;
    void *context;
};

/* A thread takes several blocks at a time, and reuses their buffers. */
enum {
    BLOCKS_PER_TURN = 16
};

static int run_blocks(void *context, size_t turn, struct muster_error *error)
{
    const struct block_loop *loop = context;
    size_t rows = block_rows(loop->scoring);
    size_t end = MIN((turn + 1) * BLOCKS_PER_TURN, scoring_block_count(loop->scoring));
    struct block block = {.scoring = loop->scoring};
    int status = 0;
    for (block.index = turn * BLOCKS_PER_TURN; block.index < end && status == 0; block.index++) {
        block.first_row = (int64_t)(block.index * rows);
        block.rows = MIN(rows, (size_t)(loop->scoring->table->row_count - block.first_row));
        status = loop->body(&block, loop->context, error);
    }
    for (size_t i = 0; i < MAX_PARAMETERS; i++) {
        gathered_free(&block.gathered[i]);
        buffer_free(&block.numbers[i]);
    }
    return status;
}

int scoring_for_blocks(const struct scoring *scoring, block_body *body, void *context,
                       struct muster_error *error)
{
    struct block_loop loop = {scoring, body, context};
    size_t turns = (scoring_block_count(scoring) + BLOCKS_PER_TURN - 1) / BLOCKS_PER_TURN;
    return pool_for(scoring->pool, turns, run_blocks, &loop, error);
}

int block_column(struct block *block, size_t parameter, const struct column **out,
                 struct muster_error *error)
{
    const struct scoring *scoring = block->scoring;
    struct gathered *gathered = &block->gathered[parameter];
    TRY(table_gather(scoring->table, scoring->fields[parameter], block->first_row,
                     (int64_t)block->rows, gathered, error));
    const uint8_t *valid = gathered->column.valid;
    const uint8_t *missing = valid ? memchr(valid, 0, block->rows) : NULL;
    if (missing)
        return scoring_fail_at(scoring, parameter, block->first_row + (missing - valid),
                               "is missing; drop such rows with a `keep` column", error);
    *out = &gathered->column;
    return 0;
}

static int64_t row_of_element(const struct column *column, int64_t element)
{
    if (!(column->flags & MUSTER_RAGGED))
        return element / column->row_elements;
    int64_t row = 0;
    while (column->starts[row + 1] <= element)
        row++;
    return row;
}

int block_doubles(struct block *block, size_t parameter, const double **out,
                  struct muster_error *error)
{
    const struct column *column;
    TRY(block_column(block, parameter, &column, error));
    size_t count = (size_t)column->elements;
    double *values = buffer_reserve(&block->numbers[parameter], count * sizeof *values);
    if (!values)
        return FAIL_MEMORY(error);
    numbers_to_doubles(column->type, column->data, count, values);
    for (size_t i = 0; type_is_float(column->type) && i < count; i++)
        if (isnan(values[i]))
            return scoring_fail_at(block->scoring, parameter,
                                   block->first_row + row_of_element(column, (int64_t)i), "is NaN",
                                   error);
    *out = values;
    return 0;
}

int block_keys(struct block *block, size_t parameter, const uint64_t **out,
               struct muster_error *error)
{
    const double *checked;
    TRY(block_doubles(block, parameter, &checked, error));
    const struct column *column = &block->gathered[parameter].column;
    uint64_t *keys = (uint64_t *)block->numbers[parameter].data;
    numbers_to_keys(column->type, column->data, (size_t)column->elements, keys);
    *out = keys;
    return 0;
}
