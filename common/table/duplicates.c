/* Copies are compared bit for bit, so a NaN equals itself and 0 differs from -0. */
#include "common/table/duplicates.h"

#include <string.h>

#include "common/columns/number.h"

enum { NAMED_COLUMNS = 5 };

/* Whether two cells, which have as many strings and as many bytes, divide the bytes alike. */
static bool same_string_lengths(const struct cell *a, const struct cell *b)
{
    const int64_t *a_offsets = a->column->offsets + a->first;
    const int64_t *b_offsets = b->column->offsets + b->first;
    for (int64_t i = 1; i < a->count; i++)
        if (a_offsets[i] - a_offsets[0] != b_offsets[i] - b_offsets[0])
            return false;
    return true;
}

/* Whether a cell of integers, converted to the other cell's float type, has that cell's bits. */
static bool same_when_widened(const struct cell *integers, const struct cell *floats)
{
    size_t size;
    const int64_t *values = (const int64_t *)cell_bytes(integers, &size);
    const uint8_t *bytes = cell_bytes(floats, &size);
    size = type_size(floats->column->type);
    for (int64_t i = 0; i < integers->count; i++, bytes += size) {
        union {
            double f64;
            float f32;
            uint16_t f16;
        } widened;
        numbers_widen(&values[i], 1, floats->column->type, &widened);
        if (memcmp(&widened, bytes, size) != 0)
            return false;
    }
    return true;
}

/* Whether two cells have the same shape and the same bits, once integers are widened. */
static bool same_values(const struct cell *a, const struct cell *b)
{
    for (size_t axis = 0; axis < MIN(a->column->ndim, b->column->ndim); axis++)
        if (a->shape[axis] != b->shape[axis])
            return false;
    if (a->count == 0 || b->count == 0)
        return a->count == b->count;
    if (a->column->type != b->column->type)
        return a->column->type == MUSTER_I64 ? same_when_widened(a, b) : same_when_widened(b, a);
    size_t a_size;
    size_t b_size;
    const uint8_t *a_bytes = cell_bytes(a, &a_size);
    const uint8_t *b_bytes = cell_bytes(b, &b_size);
    return a_size == b_size && (a_size == 0 || memcmp(a_bytes, b_bytes, a_size) == 0) &&
           (!type_is_string(a->column->type) || same_string_lengths(a, b));
}

/* Whether row `a` is stored before row `b`, and so takes precedence. */
static bool precedes(struct row_ref a, struct row_ref b)
{
    return a.chunk != b.chunk ? a.chunk < b.chunk : a.row < b.row;
}

/* Counts a conflict in the table, under the lock, and keeps it as a sample if it is among the first
 * few in order of precedence. */
static void add_conflict(struct duplicates *duplicates, struct conflict conflict)
{
    struct conflict *samples = duplicates->samples;
    pthread_mutex_lock(&duplicates->lock);
    int64_t at = MIN(duplicates->table->conflicts, SAMPLED_CONFLICTS);
    duplicates->table->conflicts++;
    for (; at > 0 && precedes(conflict.copy, samples[at - 1].copy); at--)
        if (at < SAMPLED_CONFLICTS)
            samples[at] = samples[at - 1];
    if (at < SAMPLED_CONFLICTS)
        samples[at] = conflict;
    pthread_mutex_unlock(&duplicates->lock);
}

void duplicates_add(struct duplicates *duplicates, struct row_ref winner, struct row_ref copy)
{
    struct table *table = duplicates->table;
    tiles_exclude(&table->tiles, copy);
    if (table_is_padding(table, winner) || table_is_padding(table, copy))
        return;
    bool conflicts = false;
    for (size_t field = 0; field < table->schema_count; field++) {
        if (field_is_hidden(&table->schema[field]) || table->schema[field].is_key)
            continue;
        struct cell a;
        struct cell b;
        bool has_a = table_cell(table, winner, field, &a);
        bool has_b = table_cell(table, copy, field, &b);
        if (has_a != has_b || (has_a && !same_values(&a, &b))) {
            duplicates->differs[field] = true;
            conflicts = true;
        }
    }
    if (conflicts)
        add_conflict(duplicates, (struct conflict){winner, copy});
}

/* Appends "id=3 on ranks 0 and 1" to a comma-separated list. */
static void describe_conflict(const struct table *table, struct conflict conflict,
                              struct buffer *out)
{
    uint32_t winner_rank = table->chunks[conflict.winner.chunk]->rank;
    uint32_t copy_rank = table->chunks[conflict.copy.chunk]->rank;
    buffer_separate(out, ", ");
    table_describe_key(table, conflict.winner, out);
    if (winner_rank == copy_rank)
        buffer_printf(out, " twice on rank %u", winner_rank);
    else
        buffer_printf(out, " on ranks %u and %u", winner_rank, copy_rank);
}

void duplicates_finish(struct duplicates *duplicates)
{
    struct table *table = duplicates->table;
    table->duplicates = (int64_t)table->tiles.rows - table->row_count;
    if (table->duplicates)
        tiles_recount(&table->tiles);
    for (int64_t i = 0; i < MIN(table->conflicts, SAMPLED_CONFLICTS); i++)
        describe_conflict(table, duplicates->samples[i], &table->conflict_samples);
    size_t named = 0;
    for (size_t i = 0; i < table->field_count; i++) {
        if (duplicates->differs[table->sources[i].field] && named++ < NAMED_COLUMNS) {
            buffer_separate(&table->conflict_columns, ", ");
            buffer_printf(&table->conflict_columns, "\"%s\"", table->fields[i].name);
        }
    }
    if (named > NAMED_COLUMNS)
        buffer_printf(&table->conflict_columns, " and %zu more", named - NAMED_COLUMNS);
}
