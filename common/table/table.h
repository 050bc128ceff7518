/* An assembled dataset: an ordered index of its rows, over chunks that are copied only to change
 * their type. Of rows with the same key, the winner is the one in the earliest chunk, and the
 * others are duplicates. Once built a table never changes, so any number of threads may read it. */
#ifndef COMMON_TABLE_TABLE_H
#define COMMON_TABLE_TABLE_H

#include "common/base/buffer.h"
#include "common/columns/row_checks.h"
#include "common/compute/pool.h"
#include "common/table/tiles.h"

/* Where a field's values are. */
struct source {
    size_t field;    /* in the schema */
    size_t row_size; /* in bytes, if every row has the same; else 0 */
    /* Each chunk's data, if in every chunk row n is simply `row_size` bytes at n * row_size; else
     * NULL. */
    const uint8_t **contiguous;
    /* Of a field that is MUSTER_FIELD_REPEATED. */
    bool is_same_in_all_rows;
    bool may_describe_pushes; /* it is no constant, so a value may be the mean of its push's rows */
};

/* Whether a pushed column's rows are converted to lists of JSON values when its field is read. */
static inline bool field_converts_to_json(const struct muster_field *field,
                                          const struct column *column)
{
    return field->type == MUSTER_JSON && field->ndim == 1 && !column_holds_json_lists(column);
}

/* The header of a block of memory that a table owns. */
struct converted {
    struct converted *next;
};

struct table {
    /* Set by the owner before table_build, and freed by table_free. */
    struct chunk **chunks; /* in order of precedence */
    size_t chunk_count;
    struct field *schema; /* a copy of the schema's fields, with their names borrowed */
    size_t schema_count;
    /* Copies conflict if they differ in any bit, unless one is marked as padding. Otherwise
     * rounding, a sampler's repeats and new copies of resumed rows are excused too. */
    bool compares_bits;
    bool keeps_conflicts;        /* if any copies conflict, all rows are kept, as with no key */
    bool has_several_ranks;      /* though only one may have pushed */
    bool is_unfinished;          /* a rank may have stopped short of its last rows */
    bool trusts_repeated_values; /* each is taken for its rows' own, so no field has flags */

    struct converted *converted; /* the list of memory that convert_chunks allocated */
    size_t mask, padding;        /* fields of the schema, or SIZE_MAX if no push had them */
    size_t key[MAX_KEY_COLUMNS]; /* fields of the schema */
    size_t key_count;
    struct row_ref *rows;
    int64_t row_count;
    struct tiles tiles;   /* the same rows, as they are stored */
    bool reads_as_stored; /* set in a copy, this has table_gather follow `tiles` and not `rows` */
    bool omits_values;    /* set in a copy, this has table_gather leave out the elements */
    int64_t duplicates;
    int64_t conflicts;
    struct buffer conflict_samples; /* "id=3 on ranks 0 and 1, ..." */
    struct buffer conflict_columns;
    struct muster_error key_error; /* why the key could not be used; all rows were then kept */

    struct muster_field *fields; /* in order of first appearance, without the hidden ones */
    struct source *sources;
    size_t field_count;
};

/* Assembles a table from the pushed batches (chunks) that it has been given, without copying rows:
 * leaves out masked rows, padding and duplicates, orders the rest by `key`, counts conflicting
 * copies, and works out each column's type and shape. */
int table_build(struct table *table, const struct key_spec *key, struct pool *pool,
                struct muster_error *error);

/* Frees what the table holds, including its arrays `chunks` and `schema`, but not the chunks
 * themselves or the struct. */
void table_free(struct table *table);

/* The index in `fields` of the field with that name, or -1. */
int32_t table_find_field(const struct table *table, const char *name);

/* The index in `schema` of the field with that name, or SIZE_MAX. */
size_t table_find_in_schema(const struct table *table, const char *name);

/* Finds a row's value of the field at that index in the schema. Returns false if the value is
 * missing. */
static inline bool table_cell(const struct table *table, struct row_ref ref, size_t field,
                              struct cell *cell)
{
    return column_cell(chunk_column(table->chunks[ref.chunk], field), ref.row, cell);
}

/* Whether the row is to be left out because its value in the table's mask column is false. */
static inline bool table_is_masked(const struct table *table, struct row_ref ref)
{
    return column_bool_is(chunk_column(table->chunks[ref.chunk], table->mask), ref.row, false);
}

/* Whether the row was pushed with a mark that says it is a sampler's padding. */
static inline bool table_is_padding(const struct table *table, struct row_ref ref)
{
    return column_bool_is(chunk_column(table->chunks[ref.chunk], table->padding), ref.row, true);
}

/* Whether the row was dropped as a duplicate, and not by the mask or as padding. */
static inline bool table_is_duplicate(const struct table *table, struct row_ref ref)
{
    return !tiles_include(&table->tiles, ref) && !table_is_masked(table, ref) &&
           !table_is_padding(table, ref);
}

/* The value of an integer cell. A MUSTER_U64 keeps its bits, so it may come out negative. */
int64_t table_cell_integer(const struct cell *cell);

/* Appends `id=3`, or `(id=3, part="a")`. The table must have a key. */
void table_describe_key(const struct table *table, struct row_ref ref, struct buffer *out);

/* Appends `the row with id=3`, or `row 7 (from rank 1)` if there is no key. */
void table_describe_row(const struct table *table, int64_t row, struct buffer *out);

/* Appends to `out`, as int64_t, the first MAX_MISSING_IDS ids from 0 to `expected` - 1 that no row
 * has. Appends nothing unless the key is one integer column whose values all lie in that range. */
void table_missing_ids(const struct table *table, int64_t expected, struct buffer *out);

#endif
