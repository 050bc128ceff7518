/* The index against a plain model, at sizes where threads share the work. */
#include <stdlib.h>

#include "common/columns/batch.h"
#include "common/table/gather.h"
#include "tests/support/c/expect.h"

enum { ROWS = 300000, RANKS = 3, COLUMNS = 3, LARGEST_PUSH = 2500 };

enum layout { STRIDED, SHUFFLED, WITH_HOLES, HASHED, CLUSTERED, ALL_ALIKE, LAYOUTS };

/* In order of precedence. */
static struct {
    int64_t ids[ROWS];
    int64_t positions[ROWS];
    bool keep[ROWS];
} pushed;

static int64_t id_at(enum layout layout, uint64_t position)
{
    uint64_t rank = position / (ROWS / RANKS);
    uint64_t bits = scramble(position);
    const uint64_t ids[] = {
        [STRIDED] = (position % (ROWS / RANKS) * RANKS + rank) % (ROWS - 2),
        [SHUFFLED] = bits % ROWS - 1000,
        [WITH_HOLES] = position * 3 / 2 + (position > ROWS / 2 ? 70000 : 0),
        [HASHED] = scramble(bits % (10 * ROWS)),
        [CLUSTERED] = position == 7 ? INT64_MAX : bits % (3 * ROWS),
        [ALL_ALIKE] = 42,
    };
    return (int64_t)ids[layout];
}

struct writer {
    struct sink sink;
    uint8_t *at;
};

static void write_bytes(struct sink *sink, const void *bytes, size_t size)
{
    struct writer *writer = CONTAINER_OF(sink, struct writer, sink);
    memcpy(writer->at, bytes, size);
    writer->at += size;
}

/* Encodes the columns as a batch in the writer's memory, and admits it to the schema. */
static struct chunk *admit_chunk(struct writer *writer, struct schema *schema, uint32_t rank,
                                 const struct muster_column given[static COLUMNS], size_t rows)
{
    struct column columns[COLUMNS];
    for (size_t i = 0; i < COLUMNS; i++)
        OK(column_adopt(&given[i], (int64_t)rows, &columns[i], &error));
    const uint8_t *batch = writer->at;
    batch_encode((int64_t)rows, columns, COUNT_OF(columns), &writer->sink);
    struct chunk *chunk;
    OK(chunk_decode(batch, (size_t)(writer->at - batch), rank, &chunk, &error));
    OK(chunk_admit(chunk, schema, &error));
    return chunk;
}

/* A chunk of those rows of `pushed`. */
static struct chunk *push_rows(struct writer *writer, struct schema *schema, size_t first,
                               size_t rows)
{
    const struct muster_column given[] = {
        {.name = "id", .type = MUSTER_I64, .data = pushed.ids + first},
        {.name = "position", .type = MUSTER_I64, .data = pushed.positions + first},
        {.name = "keep", .type = MUSTER_BOOL, .data = pushed.keep + first},
    };
    return admit_chunk(writer, schema, (uint32_t)(first / (ROWS / RANKS)), given, rows);
}

static void build_table(struct table *table, const struct schema *schema, struct pool *pool)
{
    table->schema = calloc(schema->count + 1, sizeof *table->schema);
    for (; table->schema_count < schema->count; table->schema_count++)
        table->schema[table->schema_count] = schema->fields[table->schema_count];
    table->compares_bits = true;
    OK(table_build(table, schema->key, pool, &error));
}

static void free_all(struct table *table, struct schema *schema)
{
    for (size_t i = 0; i < table->chunk_count; i++)
        chunk_free(table->chunks[i]);
    table_free(table);
    schema_free(schema);
}

static int by_position(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left;
    int64_t b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static int by_id_then_position(const void *left, const void *right)
{
    int order =
        by_position(&pushed.ids[*(const int64_t *)left], &pushed.ids[*(const int64_t *)right]);
    return order ? order : by_position(left, right);
}

/* The reference: lists the position of the first kept row of each id, in the order of the ids. */
static size_t expected_winners(int64_t *winners, size_t *kept)
{
    *kept = 0;
    for (int64_t position = 0; position < ROWS; position++)
        if (pushed.keep[position])
            winners[(*kept)++] = position;
    qsort(winners, *kept, sizeof *winners, by_id_then_position);
    size_t count = 0;
    for (size_t i = 0; i < *kept; i++)
        if (count == 0 || pushed.ids[winners[i]] != pushed.ids[winners[count - 1]])
            winners[count++] = winners[i];
    return count;
}

/* Checks the table's order of rows, by the column that holds each one's position in `pushed`. */
static void check_positions(const struct table *table, const int64_t *expected)
{
    enum { READ_ROWS = 777 };
    struct gathered gathered = {0};
    for (int64_t first = 0; first < table->row_count; first += READ_ROWS) {
        int64_t count = MIN(READ_ROWS, table->row_count - first);
        OK(table_gather(table, 1, first, count, &gathered, &error));
        TRUE(memcmp(gathered.column.data, expected + first, (size_t)count * sizeof *expected) == 0);
    }
    gathered_free(&gathered);
}

/* Every copy differs in `position`, so each is a conflict. Gives the description of the first few.
 */
static void check_index(struct pool *pool, struct buffer *samples)
{
    static _Alignas(8) uint8_t batches[ROWS * 20];
    static int64_t winners[ROWS];
    struct writer writer = {{write_bytes}, batches};
    struct key_spec key = {0};
    struct schema schema = {&key, "keep"};
    struct table table = {.chunks = (struct chunk **)calloc(ROWS, sizeof(struct chunk *))};
    for (size_t first = 0, rows; first < ROWS; first += rows) {
        rows = MIN(scramble(first) % LARGEST_PUSH + 1, ROWS - first);
        table.chunks[table.chunk_count++] = push_rows(&writer, &schema, first, rows);
    }
    build_table(&table, &schema, pool);

    size_t kept;
    size_t count = expected_winners(winners, &kept);
    TRUE((size_t)table.row_count == count && (size_t)table.duplicates == kept - count);
    TRUE(table.conflicts == table.duplicates);
    check_positions(&table, winners);
    table.reads_as_stored = true;
    qsort(winners, count, sizeof *winners, by_position);
    check_positions(&table, winners);
    buffer_printf(samples, "%s", buffer_text(&table.conflict_samples));
    free_all(&table, &schema);
}

Test(index, agrees_with_a_plain_model_at_any_thread_count)
{
    struct pool *pools[] = {pool_new(0), pool_new(3)};
    for (int trial = 0; trial < 2 * LAYOUTS; trial++) {
        for (size_t position = 0; position < ROWS; position++) {
            bool dropped = scramble(~position) % 9 == 0 || (position > 5000 && position < 12000);
            pushed.ids[position] = id_at(trial / 2, position);
            pushed.positions[position] = (int64_t)position;
            pushed.keep[position] = trial % 2 || !dropped;
        }
        struct buffer samples[COUNT_OF(pools)] = {0};
        for (size_t i = 0; i < COUNT_OF(pools); i++)
            check_index(pools[i], &samples[i]);
        TRUE(strcmp(buffer_text(&samples[0]), buffer_text(&samples[1])) == 0);
        buffer_free(&samples[0]);
        buffer_free(&samples[1]);
    }
    pool_free(pools[0]);
    pool_free(pools[1]);
}

Test(index, names_conflicting_columns_alike_whichever_rank_comes_first)
{
    static const int64_t values[] = {0, 1};
    const struct muster_column given[][COLUMNS] = {
        {{.name = "id", .type = MUSTER_I64, .data = values},
         {.name = "b", .type = MUSTER_I64, .data = values},
         {.name = "a", .type = MUSTER_I64, .data = values}},
        {{.name = "id", .type = MUSTER_I64, .data = values},
         {.name = "a", .type = MUSTER_I64, .data = values + 1},
         {.name = "b", .type = MUSTER_I64, .data = values + 1}},
    };
    struct pool *pool = pool_new(0);
    for (uint32_t first = 0; first < 2; first++) {
        _Alignas(8) uint8_t batches[1024];
        struct writer writer = {{write_bytes}, batches};
        struct key_spec key = {0};
        struct schema schema = {&key};
        struct table table = {(struct chunk **)calloc(2, sizeof(struct chunk *)), 2};
        table.chunks[first] = admit_chunk(&writer, &schema, first, given[first], 1);
        table.chunks[!first] = admit_chunk(&writer, &schema, !first, given[!first], 1);
        build_table(&table, &schema, pool);
        SAME_TEXT(buffer_text(&table.conflict_columns), "\"b\", \"a\"");
        free_all(&table, &schema);
    }
    pool_free(pool);
}
