/* What the steps of index_build share. Rows are split by key into ranges, which threads take one at
 * a time. Within a range, rows are visited in order of precedence, so the first with each key wins.
 * Keys are compared as a sequence of 64-bit words: one for an integer, and for text one for every
 * TEXT_BYTES_PER_KEY. */
#ifndef COMMON_TABLE_INDEXER_H
#define COMMON_TABLE_INDEXER_H

#include "common/compute/sort.h"
#include "common/table/table.h"

enum { MAX_SEGMENTS = 64 };

/* A summary of the first words of a tile's keys. */
struct tile_keys {
    struct bounds bounds;
    uint64_t stride; /* if no row is excluded and each word is this much above the last; else 0 */
};

/* Is told of each row whose key an earlier row has, on any thread and in any order. */
struct duplicate_visitor {
    void (*visit)(struct duplicate_visitor *visitor, struct row_ref winner, struct row_ref copy);
};

struct indexer {
    struct table *table;
    struct pool *pool;
    struct bounds bounds;
    struct tile_keys *tile_keys;
    struct duplicate_visitor *visitor;
};

/* The span of the table's `rows` that holds the winning rows of one range of keys. */
struct winners {
    size_t start;
    size_t count;
};

/* A tile's included rows, with the first word of each one's key. */
struct keyed_rows {
    size_t count;
    uint64_t words[TILE_ROWS];
    struct row_ref refs[TILE_ROWS];
};

typedef int tile_body(void *context, size_t segment, const struct tile *tile,
                      struct muster_error *error);

/* indexer.c */

/* Calls `body` on every tile (block of stored rows) of the table. The tiles are split into
 * `segments` consecutive runs, which are done in parallel, each in order. Fails if `body` does. */
int indexer_each_tile(const struct indexer *indexer, size_t segments, tile_body *body,
                      void *context, struct muster_error *error);

/* How many parallel tasks to split the table's rows among, for about `rows_each` rows in each. At
 * most MAX_SEGMENTS. */
size_t indexer_segment_count(const struct indexer *indexer, size_t rows_each);

/* Allocates the table's index, an array of `count` references to rows, within the memory budget. */
int indexer_alloc_rows(const struct indexer *indexer, size_t count, struct muster_error *error);

/* Marks the row `copy` as left out of the table, because the row `winner` has the same key, and
 * passes both to the indexer's callback for duplicates. */
void indexer_add_duplicate(const struct indexer *indexer, struct row_ref winner,
                           struct row_ref copy);

/* Closes the gaps in the table's index of rows: moves the filled spans that `ranges` lists end to
 * end at its front, and sets the table's row count. */
void indexer_concatenate(const struct indexer *indexer, const struct winners *ranges, size_t count);

/* key.c */

/* Finds the columns that `key` names, and makes them the table's key. The table gets no key if
 * `key` is the default and no row has that column, or if a row's key is missing or too long, which
 * the table's `key_error` then reports. */
void key_choose(const struct indexer *indexer, const struct key_spec *key);

/* Whether column number `part` of the table's key holds text. */
bool key_is_text(const struct table *table, size_t part);

/* Returns a 64-bit number that sorts as the row's value in key column number `part` does. For text
 * it covers only the next few bytes, from byte `depth` on. */
uint64_t key_word(const struct table *table, struct row_ref ref, size_t part, size_t depth);

/* Whether the key of row `a` sorts before that of row `b`. */
bool key_is_less(const struct table *table, struct row_ref a, struct row_ref b);

/* The row of an ordered table that has the same key as the duplicate `copy`. */
struct row_ref key_find_winner(const struct table *table, struct row_ref copy);

/* Lists in `out` the rows of `tile`, a block of stored rows, that have not been dropped. Each comes
 * with a 64-bit number that sorts as its first key column does, or for text as its first few bytes
 * do. */
void key_read_tile(const struct table *table, const struct tile *tile, struct keyed_rows *out);

/* Builds the table's index of rows in key order, keeping the first stored row of each key. The
 * others are dropped, counted as duplicates, and each passed to `visitor`. The table must have a
 * key and at least one row. */
int order_by_key(struct table *table, struct duplicate_visitor *visitor, struct pool *pool,
                 struct muster_error *error);

/* Builds the table's index of rows in key order without sorting, by giving each possible id a slot,
 * and records the duplicates. It is for one integer key whose values fill much of their range. */
int order_dense(struct indexer *indexer, struct muster_error *error);

/* Builds the table's index of rows in key order by sorting, and records the duplicates. It suits
 * any key. */
int order_sorted(struct indexer *indexer, struct muster_error *error);

#endif
