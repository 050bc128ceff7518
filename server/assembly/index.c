/* Decides which rows a table has, and their order. Ids that fill their range go straight to their
 * places; any other key is radix-sorted. Both visit copies in order of precedence. */
#include <string.h>

#include "common/number.h"
#include "common/text.h"
#include "server/assembly/table.h"
#include "server/base/pages.h"
#include "server/base/sort.h"

enum { RUN_ROWS = 1024, TEXT_BYTES_PER_WORD = 7 };

#define NO_FIELD SIZE_MAX

struct indexer {
    struct table *table;
    struct pool *pool;
    size_t keep; /* the field, or NO_FIELD */
    size_t kept_rows;
    uint64_t lowest; /* of the first key column, if it holds integers */
    uint64_t highest;
    struct keyed *items; /* each payload is a row_ref */
    struct keyed *scratch;
    struct duplicates duplicates;
};

/* Consecutive rows of one chunk that `keep` does not drop. Start from all zeros. */
struct run {
    struct row_ref first;
    uint32_t count;
};

static bool is_kept(const struct column *keep, uint32_t row)
{
    struct cell cell;
    return !column_cell(keep, row, &cell) || keep->data[cell.first];
}

static bool next_run(const struct indexer *indexer, struct run *run)
{
    const struct table *table = indexer->table;
    uint32_t row = run->first.row + run->count;
    for (uint32_t at = run->first.chunk; at < table->chunk_count; at++, row = 0) {
        const struct chunk *chunk = table->chunks[at];
        const struct column *keep = chunk_column(chunk, indexer->keep);
        while (keep && row < chunk->rows && !is_kept(keep, row))
            row++;
        uint32_t limit = MIN(chunk->rows, row + RUN_ROWS);
        uint32_t end = keep ? row : limit;
        while (end < limit && is_kept(keep, end))
            end++;
        if (end > row) {
            *run = (struct run){{at, row}, end - row};
            return true;
        }
    }
    return false;
}

static bool key_is_text(const struct table *table, size_t part)
{
    return table->schema[table->key[part]].settled.type == MUSTER_TEXT;
}

/* The sort keys of a run's first key column, which holds integers. */
static void run_keys(const struct table *table, struct run run, uint64_t *keys)
{
    const struct column *column = chunk_column(table->chunks[run.first.chunk], table->key[0]);
    if (column->flags & MUSTER_REPEAT) {
        for (uint32_t i = 0; i < run.count; i++)
            numbers_to_keys(column->type, column->data, 1, &keys[i]);
    } else {
        numbers_to_keys(column->type, column->data + run.first.row * type_size(column->type),
                        run.count, keys);
    }
}

static size_t find_in_schema(const struct table *table, const char *name)
{
    for (size_t i = 0; i < table->schema_count; i++)
        if (strcmp(table->schema[i].name, name) == 0)
            return i;
    return NO_FIELD;
}

static int check_key_values(const struct table *table, struct run run, size_t field,
                            const char *name, struct muster_error *error)
{
    const struct chunk *chunk = table->chunks[run.first.chunk];
    const struct column *column = chunk_column(chunk, field);
    if (column && type_is_integer(column->type) && !column->valid)
        return 0;
    for (uint32_t row = run.first.row; row < run.first.row + run.count; row++) {
        struct cell cell;
        if (!column_cell(column, row, &cell))
            return FAIL(error, MUSTER_E_INVALID,
                        "rank %u pushed a row with no \"%s\", which is the key; give every row "
                        "one, or open the dataset with no key",
                        chunk->rank, name);
        size_t size;
        cell_bytes(&cell, &size);
        if (size > MAX_KEY_BYTES)
            return FAIL(error, MUSTER_E_LIMIT,
                        "rank %u pushed a row whose key \"%s\" has %zu bytes, and the limit is %d; "
                        "use a hash of it",
                        chunk->rank, name, size, MAX_KEY_BYTES);
    }
    return 0;
}

static bool any_kept_row_has(const struct indexer *indexer, size_t field)
{
    for (struct run run = {0}; next_run(indexer, &run);)
        if (chunk_column(indexer->table->chunks[run.first.chunk], field))
            return true;
    return false;
}

/* Leaves the table without a key if it has none, or if a row lacks it. */
static void choose_key(struct indexer *indexer, const struct key_spec *key)
{
    struct table *table = indexer->table;
    const char *const *names;
    size_t count = key_spec_names(key, &names);
    for (size_t i = 0; i < count; i++) {
        size_t field = table->key[i] = find_in_schema(table, names[i]);
        if (!key->count && !any_kept_row_has(indexer, field))
            return;
        for (struct run run = {0}; next_run(indexer, &run);)
            if (check_key_values(table, run, field, names[i], &table->key_error) != 0)
                return;
    }
    table->key_count = indexer->kept_rows ? count : 0;
}

static bool ids_are_dense(struct indexer *indexer)
{
    const struct table *table = indexer->table;
    if (table->key_count != 1 || key_is_text(table, 0))
        return false;
    uint64_t lowest = UINT64_MAX;
    uint64_t highest = 0;
    uint64_t keys[RUN_ROWS];
    for (struct run run = {0}; next_run(indexer, &run);) {
        run_keys(table, run, keys);
        for (uint32_t i = 0; i < run.count; i++) {
            lowest = MIN(lowest, keys[i]);
            highest = MAX(highest, keys[i]);
        }
    }
    indexer->lowest = lowest;
    indexer->highest = highest;
    return highest - lowest < 2 * indexer->kept_rows;
}

static int take_rows(struct table *table, size_t count, struct muster_error *error)
{
    table->rows = pages_take_for(count * sizeof *table->rows, "the dataset's index", error);
    return table->rows ? 0 : MUSTER_E_NO_MEMORY;
}

static int index_unkeyed(struct indexer *indexer, struct muster_error *error)
{
    struct table *table = indexer->table;
    TRY(take_rows(table, indexer->kept_rows, error));
    for (struct run run = {0}; next_run(indexer, &run);)
        for (uint32_t i = 0; i < run.count; i++)
            table->rows[table->row_count++] = (struct row_ref){run.first.chunk, run.first.row + i};
    return 0;
}

static int index_dense(struct indexer *indexer, struct muster_error *error)
{
    struct table *table = indexer->table;
    size_t places = indexer->highest - indexer->lowest + 1;
    TRY(take_rows(table, places, error));
    struct row_ref *rows = table->rows;
    memset(rows, 0xFF, places * sizeof *rows);
    uint64_t keys[RUN_ROWS];
    for (struct run run = {0}; next_run(indexer, &run);) {
        run_keys(table, run, keys);
        for (uint32_t i = 0; i < run.count; i++) {
            struct row_ref ref = {run.first.chunk, run.first.row + i};
            struct row_ref *place = &rows[keys[i] - indexer->lowest];
            if (place->row == UINT32_MAX)
                *place = ref;
            else
                duplicates_add(&indexer->duplicates, *place, ref);
        }
    }
    table->row_count = (int64_t)indexer->kept_rows - table->duplicates;
    for (size_t from = 0, to = 0; (size_t)table->row_count < places && from < places; from++)
        if (rows[from].row != UINT32_MAX)
            rows[to++] = rows[from];
    return 0;
}

static struct row_ref ref_of(struct keyed item)
{
    return (struct row_ref){(uint32_t)(item.payload >> 32), (uint32_t)item.payload};
}

/* A key is compared a word at a time. A word of text holds seven bytes and then how many are left,
 * up to eight, so that a string sorts before the longer ones that begin with it. */
static uint64_t key_word(const struct table *table, struct row_ref ref, size_t part, size_t depth)
{
    struct cell cell;
    if (!table_cell(table, ref, table->key[part], &cell))
        return 0;
    size_t size;
    const uint8_t *bytes = cell_bytes(&cell, &size);
    uint64_t word = 0;
    if (cell.column->type != MUSTER_TEXT) {
        numbers_to_keys(cell.column->type, bytes, 1, &word);
        return word;
    }
    size_t left = size - depth;
    memcpy(&word, bytes + depth, MIN(left, TEXT_BYTES_PER_WORD));
    return __builtin_bswap64(word) | MIN(left, TEXT_BYTES_PER_WORD + 1);
}

/* Adds `count` rows whose keys agree before that part and depth, and whose words there are set. */
static void add_in_order(struct indexer *indexer, struct keyed *items, size_t count, size_t part,
                         size_t depth)
{
    struct table *table = indexer->table;
    sort_keyed(indexer->pool, items, indexer->scratch, count);
    bool text = key_is_text(table, part);
    for (size_t start = 0, end; start < count; start = end) {
        for (end = start + 1; end < count && items[end].key == items[start].key;)
            end++;
        bool goes_on = text && (items[start].key & 0xFF) > TEXT_BYTES_PER_WORD;
        size_t next_part = goes_on ? part : part + 1;
        size_t next_depth = goes_on ? depth + TEXT_BYTES_PER_WORD : 0;
        if (end - start > 1 && next_part < table->key_count) {
            for (size_t i = start; i < end; i++)
                items[i].key = key_word(table, ref_of(items[i]), next_part, next_depth);
            add_in_order(indexer, items + start, end - start, next_part, next_depth);
            continue;
        }
        table->rows[table->row_count++] = ref_of(items[start]);
        for (size_t i = start + 1; i < end; i++)
            duplicates_add(&indexer->duplicates, ref_of(items[start]), ref_of(items[i]));
    }
}

static int index_sorted(struct indexer *indexer, struct muster_error *error)
{
    struct table *table = indexer->table;
    size_t count = indexer->kept_rows;
    TRY(take_rows(table, count, error));
    indexer->items = pages_take_for(2 * count * sizeof(struct keyed), "sorting the keys", error);
    if (!indexer->items)
        return MUSTER_E_NO_MEMORY;
    indexer->scratch = indexer->items + count;

    struct keyed *item = indexer->items;
    bool text = key_is_text(table, 0);
    uint64_t keys[RUN_ROWS];
    for (struct run run = {0}; next_run(indexer, &run);) {
        if (!text)
            run_keys(table, run, keys);
        for (uint32_t i = 0; i < run.count; i++, item++) {
            item->payload = (uint64_t)run.first.chunk << 32 | (run.first.row + i);
            item->key = text ? key_word(table, ref_of(*item), 0, 0) : keys[i];
        }
    }
    add_in_order(indexer, indexer->items, count, 0, 0);
    pages_give(indexer->items);
    return 0;
}

int index_build(struct table *table, const struct key_spec *key, struct pool *pool,
                struct muster_error *error)
{
    struct indexer indexer = {
        .table = table,
        .pool = pool,
        .keep = find_in_schema(table, KEEP_COLUMN),
        .duplicates = {.table = table},
    };
    for (struct run run = {0}; next_run(&indexer, &run);)
        indexer.kept_rows += run.count;
    choose_key(&indexer, key);
    if (table->key_count == 0)
        return index_unkeyed(&indexer, error);
    TRY(ids_are_dense(&indexer) ? index_dense(&indexer, error) : index_sorted(&indexer, error));
    duplicates_finish(&indexer.duplicates);
    return 0;
}
