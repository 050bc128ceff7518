/* What the steps of index_build share. Each order deals the keys into ranges, which threads take
 * one at a time. Within a range, copies are met in order of precedence, so the first one wins. */
#ifndef COMMON_TABLE_INDEXER_H
#define COMMON_TABLE_INDEXER_H

#include "common/compute/sort.h"
#include "common/table/duplicates.h"

enum { MAX_SHARES = 64 };

struct tile_keys {
    struct bounds bounds;
    uint64_t stride; /* if all of its rows count, and their words rise by this much each; else 0 */
};

struct indexer {
    struct table *table;
    struct pool *pool;
    struct bounds bounds;
    struct tile_keys *tile_keys;
    struct duplicates duplicates;
};

/* Where a range has left its winners, in the table's rows. */
struct winners {
    size_t start;
    size_t count;
};

/* The rows of a tile that count, with the first word of each one's key. */
struct keyed_rows {
    size_t count;
    uint64_t words[TILE_ROWS];
    struct row_ref refs[TILE_ROWS];
};

typedef int tile_body(void *context, size_t share, const struct tile *tile,
                      struct muster_error *error);

/* indexer.c */

/* Cuts the list of tiles into that many shares, and runs `body` over each share in order. */
int indexer_each_tile(const struct indexer *indexer, size_t shares, tile_body *body, void *context,
                      struct muster_error *error);

/* How many shares are worth their cost, if that is `rows_each` rows' worth. At most MAX_SHARES. */
size_t indexer_shares(const struct indexer *indexer, size_t rows_each);

int indexer_take_rows(const struct indexer *indexer, size_t count, struct muster_error *error);

/* Moves the ranges' winners together, which completes the table's rows. */
void indexer_join(const struct indexer *indexer, const struct winners *ranges, size_t count);

/* key.c */

/* Leaves the table without a key if it has none, or if a row lacks it. */
void key_choose(const struct indexer *indexer, const struct key_spec *key);

bool key_is_text(const struct table *table, size_t part);
uint64_t key_word(const struct table *table, struct row_ref ref, size_t part, size_t depth);
void key_read_tile(const struct table *table, const struct tile *tile, struct keyed_rows *out);

/* dense.c: for one integer key whose values fill much of their range. */
int order_dense(struct indexer *indexer, struct muster_error *error);

/* sorted.c: for any key. */
int order_sorted(struct indexer *indexer, struct muster_error *error);

#endif
