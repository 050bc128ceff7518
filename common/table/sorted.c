/* Keys go from their chunks straight into buckets, by their top bits, and each bucket is then
 * sorted by itself. So the sort needs scratch for a bucket, and not for the table. */
#include <stdlib.h>

#include "common/compute/budget.h"
#include "common/table/indexer.h"

enum { MAX_BUCKET_BITS = 11, BUCKET_ROWS = 4096, DEALT_ROWS_EACH = 1 << 18 };

struct buckets {
    struct indexer *indexer;
    size_t count;
    int shift;
    size_t shares;
    size_t *places;      /* for each share of the tiles, and each bucket */
    struct keyed *items; /* each payload is a row_ref; NULL while they are only counted */
    struct winners *winners;
};

struct bucket {
    struct indexer *indexer;
    struct keyed *scratch;
    struct row_ref *next_winner;
};

static struct row_ref ref_of(struct keyed item)
{
    return row_ref_unpack(item.payload);
}

static int deal_tile(void *context, size_t share, const struct tile *tile,
                     struct muster_error *error)
{
    (void)error;
    const struct buckets *buckets = context;
    struct keyed_rows rows;
    key_read_tile(buckets->indexer->table, tile, &rows);
    size_t *places = buckets->places + share * buckets->count;
    struct keyed *items = buckets->items;
    uint64_t lowest = buckets->indexer->bounds.lowest;
    int shift = buckets->shift;
    for (size_t i = 0, count = rows.count; i < count; i++) {
        size_t place = places[(rows.words[i] - lowest) >> shift]++;
        if (items) {
            sort_prefetch_next_line(&items[place]);
            items[place] = (struct keyed){rows.words[i], row_ref_pack(rows.refs[i])};
        }
    }
    return 0;
}

/* Adds `count` rows whose keys agree before that part and depth, and whose words there are set. */
static void add_in_order(struct bucket *bucket, struct keyed *items, size_t count, size_t part,
                         size_t depth)
{
    struct indexer *indexer = bucket->indexer;
    const struct table *table = indexer->table;
    sort_keyed(indexer->pool, items, bucket->scratch, count);
    bool text = key_is_text(table, part);
    for (size_t start = 0, end; start < count; start = end) {
        for (end = start + 1; end < count && items[end].key == items[start].key;)
            end++;
        bool goes_on = text && text_key_is_partial(items[start].key);
        size_t next_part = goes_on ? part : part + 1;
        size_t next_depth = goes_on ? depth + TEXT_BYTES_PER_KEY : 0;
        if (end - start > 1 && next_part < table->key_count) {
            for (size_t i = start; i < end; i++)
                items[i].key = key_word(table, ref_of(items[i]), next_part, next_depth);
            add_in_order(bucket, items + start, end - start, next_part, next_depth);
            continue;
        }
        *bucket->next_winner++ = ref_of(items[start]);
        for (size_t i = start + 1; i < end; i++)
            duplicates_add(&indexer->duplicates, ref_of(items[start]), ref_of(items[i]));
    }
}

static int order_bucket(void *context, size_t index, struct muster_error *error)
{
    const struct buckets *buckets = context;
    const size_t *ends = buckets->places + (buckets->shares - 1) * buckets->count;
    size_t start = index ? ends[index - 1] : 0;
    size_t count = ends[index] - start;
    struct keyed *scratch = budget_alloc_for(count * sizeof *scratch, "sorting the keys", error);
    if (!scratch)
        return MUSTER_E_NO_MEMORY;
    struct row_ref *rows = buckets->indexer->table->rows + start;
    struct bucket bucket = {buckets->indexer, scratch, rows};
    add_in_order(&bucket, buckets->items + start, count, 0, 0);
    buckets->winners[index] = (struct winners){start, (size_t)(bucket.next_winner - rows)};
    budget_free(scratch);
    return 0;
}

static int fill_and_order(struct buckets *buckets, struct muster_error *error)
{
    struct indexer *indexer = buckets->indexer;
    size_t rows = indexer->table->tiles.rows;
    TRY(indexer_take_rows(indexer, rows, error));
    indexer_each_tile(indexer, buckets->shares, deal_tile, buckets, NULL);
    sort_share_out_places(buckets->places, buckets->shares, buckets->count);
    buckets->items = budget_alloc_for(rows * sizeof(struct keyed), "sorting the keys", error);
    if (!buckets->items)
        return MUSTER_E_NO_MEMORY;
    indexer_each_tile(indexer, buckets->shares, deal_tile, buckets, NULL);
    TRY(pool_for(indexer->pool, buckets->count, order_bucket, buckets, error));
    indexer_join(indexer, buckets->winners, buckets->count);
    return 0;
}

int order_sorted(struct indexer *indexer, struct muster_error *error)
{
    int wanted_bits = bit_width(indexer->table->tiles.rows / BUCKET_ROWS | 1);
    int bits = MIN(wanted_bits, MAX_BUCKET_BITS);
    int shift = bit_width(indexer->bounds.highest - indexer->bounds.lowest) - bits;
    struct buckets buckets = {indexer, (size_t)1 << bits, MAX(shift, 0),
                              indexer_shares(indexer, DEALT_ROWS_EACH)};
    buckets.places = calloc(buckets.shares * buckets.count, sizeof *buckets.places);
    buckets.winners = calloc(buckets.count, sizeof *buckets.winners);
    int status =
        buckets.places && buckets.winners ? fill_and_order(&buckets, error) : FAIL_MEMORY(error);
    budget_free(buckets.items);
    free(buckets.winners);
    free(buckets.places);
    return status;
}
