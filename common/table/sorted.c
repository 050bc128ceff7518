/* Keys go from their chunks straight into buckets, by their top bits, and each bucket is then
 * sorted by itself. So the sort needs scratch for a bucket, and not for the table. */
#include <stdlib.h>

#include "common/compute/budget.h"
#include "common/table/indexer.h"

enum { MAX_BUCKET_BITS = 11, BUCKET_ROWS = 4096, SEGMENT_ROWS = 1 << 18 };

struct buckets {
    struct indexer *indexer;
    size_t count;
    int shift;
    size_t segments;
    size_t *offsets;     /* for each segment of the tiles, and each bucket */
    struct keyed *items; /* each payload is a row_ref; NULL while they are only counted */
    struct winners *winners;
};

struct bucket {
    struct indexer *indexer;
    struct keyed *scratch;
    struct row_ref *next_winner;
};

/* The row that a sort item's payload refers to. */
static struct row_ref item_row(struct keyed item)
{
    return row_ref_unpack(item.payload);
}

/* One step of a bucket sort: copies the keys and references of the rows in `tile`, a block of
 * stored rows, into the buckets of `context`, by the keys' top bits. In the first pass, before the
 * buckets have memory, it only counts them. */
static int distribute_tile(void *context, size_t segment, const struct tile *tile,
                           struct muster_error *error)
{
    (void)error;
    const struct buckets *buckets = context;
    struct keyed_rows rows;
    key_read_tile(buckets->indexer->table, tile, &rows);
    size_t *offsets = buckets->offsets + segment * buckets->count;
    struct keyed *items = buckets->items;
    uint64_t lowest = buckets->indexer->bounds.lowest;
    int shift = buckets->shift;
    for (size_t i = 0, count = rows.count; i < count; i++) {
        size_t position = offsets[(rows.words[i] - lowest) >> shift]++;
        if (items) {
            sort_prefetch_next_line(&items[position]);
            items[position] = (struct keyed){rows.words[i], row_ref_pack(rows.refs[i])};
        }
    }
    return 0;
}

/* Sorts the items by their rows' keys, appends the first row of each key to the bucket's output,
 * and records the rest as duplicates. The keys must agree before byte `depth` of key column `part`,
 * and each item's `key` must hold the 64 sortable bits from there on. It recurses on ties. */
static void append_winners(struct bucket *bucket, struct keyed *items, size_t count, size_t part,
                           size_t depth)
{
    struct indexer *indexer = bucket->indexer;
    const struct table *table = indexer->table;
    sort_keyed(indexer->pool, items, bucket->scratch, count);
    bool text = key_is_text(table, part);
    for (size_t start = 0, end; start < count; start = end) {
        for (end = start + 1; end < count && items[end].key == items[start].key;)
            end++;
        bool has_more_text = text && text_key_is_partial(items[start].key);
        size_t next_part = has_more_text ? part : part + 1;
        size_t next_depth = has_more_text ? depth + TEXT_BYTES_PER_KEY : 0;
        if (end - start > 1 && next_part < table->key_count) {
            for (size_t i = start; i < end; i++)
                items[i].key = key_word(table, item_row(items[i]), next_part, next_depth);
            append_winners(bucket, items + start, end - start, next_part, next_depth);
            continue;
        }
        *bucket->next_winner++ = item_row(items[start]);
        for (size_t i = start + 1; i < end; i++)
            indexer_add_duplicate(indexer, item_row(items[start]), item_row(items[i]));
    }
}

/* As a parallel task: sorts the rows of bucket number `index`, one range of the keys, writes the
 * first row of each key into the table's index, and records the others as duplicates. */
static int order_bucket(void *context, size_t index, struct muster_error *error)
{
    const struct buckets *buckets = context;
    const size_t *ends = buckets->offsets + (buckets->segments - 1) * buckets->count;
    size_t start = index ? ends[index - 1] : 0;
    size_t count = ends[index] - start;
    struct keyed *scratch = budget_alloc_for(count * sizeof *scratch, "sorting the keys", error);
    if (!scratch)
        return MUSTER_E_NO_MEMORY;
    struct row_ref *rows = buckets->indexer->table->rows + start;
    struct bucket bucket = {buckets->indexer, scratch, rows};
    append_winners(&bucket, buckets->items + start, count, 0, 0);
    buckets->winners[index] = (struct winners){start, (size_t)(bucket.next_winner - rows)};
    budget_free(scratch);
    return 0;
}

/* Builds the table's index by a bucket sort: counts the rows in each range of keys, copies them
 * into buckets, sorts each bucket, keeping the first row of each key, and joins the results. */
static int distribute_and_sort(struct buckets *buckets, struct muster_error *error)
{
    struct indexer *indexer = buckets->indexer;
    size_t rows = indexer->table->tiles.rows;
    TRY(indexer_alloc_rows(indexer, rows, error));
    indexer_each_tile(indexer, buckets->segments, distribute_tile, buckets, NULL);
    sort_counts_to_offsets(buckets->offsets, buckets->segments, buckets->count);
    buckets->items = budget_alloc_for(rows * sizeof(struct keyed), "sorting the keys", error);
    if (!buckets->items)
        return MUSTER_E_NO_MEMORY;
    indexer_each_tile(indexer, buckets->segments, distribute_tile, buckets, NULL);
    TRY(pool_for(indexer->pool, buckets->count, order_bucket, buckets, error));
    indexer_concatenate(indexer, buckets->winners, buckets->count);
    return 0;
}

int order_sorted(struct indexer *indexer, struct muster_error *error)
{
    int wanted_bits = bit_width(indexer->table->tiles.rows / BUCKET_ROWS | 1);
    int bits = MIN(wanted_bits, MAX_BUCKET_BITS);
    int shift = bit_width(indexer->bounds.highest - indexer->bounds.lowest) - bits;
    struct buckets buckets = {indexer, (size_t)1 << bits, MAX(shift, 0),
                              indexer_segment_count(indexer, SEGMENT_ROWS)};
    buckets.offsets = calloc(buckets.segments * buckets.count, sizeof *buckets.offsets);
    buckets.winners = calloc(buckets.count, sizeof *buckets.winners);
    int status = buckets.offsets && buckets.winners ? distribute_and_sort(&buckets, error)
                                                    : FAIL_MEMORY(error);
    budget_free(buckets.items);
    free(buckets.winners);
    free(buckets.offsets);
    return status;
}
