/* Finds a table's key, checks that every row has one, and reads it as words that sort. */

#include "common/columns/logical.h"
#include "common/columns/number.h"
#include "common/table/indexer.h"

enum { SEGMENT_ROWS = 1 << 18 };

struct key_column {
    const struct table *table;
    size_t field;
    const char *name;
};

/* Fails if a row in `tile`, a block of stored rows, has no value in the key column that `context`
 * describes, or one that is too long. Rows that the mask column drops are not checked. */
static int check_tile_keys(void *context, size_t segment, const struct tile *tile,
                           struct muster_error *error)
{
    (void)segment;
    const struct key_column *key = context;
    const struct chunk *chunk = key->table->chunks[tile->first.chunk];
    int status = rows_check_key(key->name, chunk_column(chunk, key->field),
                                chunk_column(chunk, key->table->mask), tile->first.row,
                                tile->first.row + tile->size, error);
    if (status != 0)
        error_prefix(error, "rank %u pushed ", chunk->rank);
    return status;
}

/* Whether any row that has not been dropped from the table came in a push that had the schema's
 * field at that index. */
static bool any_row_has(const struct table *table, size_t field)
{
    for (size_t i = 0; i < table->tiles.count; i++) {
        const struct tile *tile = &table->tiles.list[i];
        if (tile->count && chunk_column(table->chunks[tile->first.chunk], field))
            return true;
    }
    return false;
}

void key_choose(const struct indexer *indexer, const struct key_spec *key)
{
    struct table *table = indexer->table;
    const char *const *names;
    size_t count = key_spec_names(key, &names);
    for (size_t i = 0; i < count; i++) {
        table->key[i] = table_find_in_schema(table, names[i]);
        if (!key->count && !any_row_has(table, table->key[i]))
            return;
        struct key_column column = {table, table->key[i], names[i]};
        if (indexer_each_tile(indexer, indexer_segment_count(indexer, SEGMENT_ROWS),
                              check_tile_keys, &column, &table->key_error) != 0)
            return;
    }
    table->key_count = table->tiles.rows ? count : 0;
}

bool key_is_text(const struct table *table, size_t part)
{
    return table->schema[table->key[part]].committed.type == MUSTER_TEXT;
}

uint64_t key_word(const struct table *table, struct row_ref ref, size_t part, size_t depth)
{
    struct cell cell;
    if (!table_cell(table, ref, table->key[part], &cell))
        return 0;
    size_t size;
    const uint8_t *bytes = cell_bytes(&cell, &size);
    uint8_t sortable[LOGICAL_TEXT_BYTES];
    if (logical_is_decimal(cell.column->logical)) {
        size = logical_decimal_sort_bytes(bytes, size, sortable);
        bytes = sortable;
    }
    if (cell.column->type == MUSTER_TEXT)
        return text_key(bytes + depth, size - depth);
    uint64_t word = 0;
    numbers_to_keys(cell.column->type, bytes, 1, &word);
    return word;
}

bool key_is_less(const struct table *table, struct row_ref a, struct row_ref b)
{
    for (size_t part = 0, depth = 0; part < table->key_count;) {
        uint64_t word = key_word(table, a, part, depth);
        uint64_t other = key_word(table, b, part, depth);
        if (word != other)
            return word < other;
        bool has_more_text = key_is_text(table, part) && text_key_is_partial(word);
        part += !has_more_text;
        depth = has_more_text ? depth + TEXT_BYTES_PER_KEY : 0;
    }
    return false;
}

struct row_ref key_find_winner(const struct table *table, struct row_ref copy)
{
    int64_t low = 0;
    for (int64_t high = table->row_count; high - low > 1;) {
        int64_t middle = (low + high) / 2;
        *(key_is_less(table, copy, table->rows[middle]) ? &high : &low) = middle;
    }
    return table->rows[low];
}

void key_read_tile(const struct table *table, const struct tile *tile, struct keyed_rows *out)
{
    size_t count = out->count = tile_rows(tile, out->refs);
    const struct column *column = chunk_column(table->chunks[tile->first.chunk], table->key[0]);
    if (count == 0 || key_is_text(table, 0) || column->flags & MUSTER_REPEAT) {
        for (size_t i = 0; i < count; i++)
            out->words[i] = key_word(table, out->refs[i], 0, 0);
        return;
    }
    numbers_to_keys(column->type, column->data + tile->first.row * type_size(column->type),
                    tile->size, out->words);
    for (size_t i = 0; count < tile->size && i < count; i++)
        out->words[i] = out->words[out->refs[i].row - tile->first.row];
}
