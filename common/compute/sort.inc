/* The body of sort.c, included once for each ITEM, with its KEY, which is a WORD, and a NAMED
 * suffix. */
#define insert NAMED(insert)
#define find_bounds NAMED(find_bounds)
#define tally NAMED(tally)
#define scatter NAMED(scatter)
#define scatter_in_cache NAMED(scatter_in_cache)
#define order_by_two_digits NAMED(order_by_two_digits)
#define sort_in_cache NAMED(sort_in_cache)
#define sort_range NAMED(sort_range)
#define sort_alone NAMED(sort_alone)
#define bound_share NAMED(bound_share)
#define tally_share NAMED(tally_share)
#define scatter_share NAMED(scatter_share)
#define sort_bucket NAMED(sort_bucket)

static void sort_alone(ITEM *items, ITEM *spare, size_t count);

static void insert(ITEM *items, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        ITEM item = items[i];
        size_t at = i;
        for (; at > 0 && KEY(items[at - 1]) > KEY(item); at--)
            items[at] = items[at - 1];
        items[at] = item;
    }
}

VECTORISED static struct bounds find_bounds(const ITEM *items, size_t count)
{
    WORD lowest = (WORD)UINT64_MAX;
    WORD highest = 0;
    for (size_t i = 0; i < count; i++) {
        lowest = MIN(lowest, KEY(items[i]));
        highest = MAX(highest, KEY(items[i]));
    }
    return (struct bounds){lowest, highest};
}

static void tally(const ITEM *items, size_t count, WORD base, int shift, size_t *counts)
{
    memset(counts, 0, BUCKETS * sizeof *counts);
    for (size_t i = 0; i < count; i++)
        counts[(KEY(items[i]) - base) >> shift]++;
}

/* Leaves each place at the end of its bucket. */
static void scatter(const ITEM *from, ITEM *to, size_t count, WORD base, int shift, size_t *places)
{
    size_t i = 0;
    for (; i + BATCH <= count; i += BATCH) {
        ITEM batch[BATCH];
        size_t at[BATCH];
        for (size_t k = 0; k < BATCH; k++)
            batch[k] = from[i + k];
        for (size_t k = 0; k < BATCH; k++)
            at[k] = places[(KEY(batch[k]) - base) >> shift]++;
        for (size_t k = 0; k < BATCH; k++) {
            sort_prefetch_next_line(&to[at[k]]);
            to[at[k]] = batch[k];
        }
    }
    for (; i < count; i++)
        to[places[(KEY(from[i]) - base) >> shift]++] = from[i];
}

/* Taking several places before any is written lets their loads overlap. */
static void scatter_in_cache(const ITEM *from, ITEM *to, size_t count, WORD base, int shift,
                             WORD mask, uint32_t *places)
{
    size_t i = 0;
    for (; i + BATCH <= count; i += BATCH) {
        ITEM batch[BATCH];
        uint32_t at[BATCH];
        for (size_t k = 0; k < BATCH; k++)
            batch[k] = from[i + k];
        for (size_t k = 0; k < BATCH; k++)
            at[k] = places[(KEY(batch[k]) - base) >> shift & mask]++;
        for (size_t k = 0; k < BATCH; k++)
            to[at[k]] = batch[k];
    }
    for (; i < count; i++)
        to[places[(KEY(from[i]) - base) >> shift & mask]++] = from[i];
}

/* By the two digits of that many bits which lie above `shift`. */
static void order_by_two_digits(ITEM *items, ITEM *spare, size_t count, WORD base, int shift,
                                int bits)
{
    struct digit_places places;
    size_t buckets = (size_t)1 << bits;
    WORD mask = (WORD)buckets - 1;
    memset(places.low, 0, buckets * sizeof places.low[0]);
    memset(places.high, 0, buckets * sizeof places.high[0]);
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(&spare[i], 1);
        WORD digits = (KEY(items[i]) - base) >> shift;
        places.low[digits & mask]++;
        places.high[digits >> bits]++;
    }
    digit_counts_to_places(&places, buckets);
    scatter_in_cache(items, spare, count, base, shift, mask, places.low);
    scatter_in_cache(spare, items, count, base, shift + bits, mask, places.high);
}

static void sort_in_cache(ITEM *items, ITEM *spare, size_t count, struct key_range range)
{
    int bits = MIN(MIN(bit_width(count), DIGIT_BITS), (range.bits + 1) / 2);
    int shift = MAX(range.bits - 2 * bits, 0);
    WORD base = (WORD)range.base;
    order_by_two_digits(items, spare, count, base, shift, bits);
    for (size_t start = 0, end; shift && start < count; start = end) {
        WORD digits = (KEY(items[start]) - base) >> shift;
        for (end = start + 1; end < count && (KEY(items[end]) - base) >> shift == digits;)
            end++;
        if (end - start > 1)
            sort_alone(items + start, spare + start, end - start);
    }
}

/* Sorts `items` into `sorted`, which is either `items` or `spare`. */
static void sort_range(ITEM *items, ITEM *spare, ITEM *sorted, size_t count, struct key_range range)
{
    if (range.bits > 0 && count * sizeof(ITEM) > IN_CACHE_BYTES) {
        /* A split needs only enough buckets to get well into the cache. */
        int wanted = bit_width(count * sizeof(ITEM) / IN_CACHE_BYTES) + 5;
        int shift = range.bits - MIN(MIN(wanted, DIGIT_BITS), range.bits);
        size_t places[BUCKETS];
        tally(items, count, (WORD)range.base, shift, places);
        sort_share_out_places(places, 1, BUCKETS);
        scatter(items, spare, count, (WORD)range.base, shift, places);
        for (size_t bucket = 0, start = 0; start < count; start = places[bucket++]) {
            struct key_range inner = {range.base + (bucket << shift), shift};
            sort_range(spare + start, items + start, sorted + start, places[bucket] - start, inner);
        }
        return;
    }
    if (count <= MAX_INSERTION_ITEMS)
        insert(items, count);
    else if (range.bits > 0)
        sort_in_cache(items, spare, count, range);
    if (items != sorted)
        memcpy(sorted, items, count * sizeof(ITEM));
}

static void sort_alone(ITEM *items, ITEM *spare, size_t count)
{
    if (count <= MAX_INSERTION_ITEMS)
        insert(items, count);
    else
        sort_range(items, spare, items, count, range_of(find_bounds(items, count)));
}

static int bound_share(void *context, size_t share, struct muster_error *error)
{
    (void)error;
    struct shared_sort *sort = context;
    sort->bounds[share] =
        find_bounds((ITEM *)sort->items + share_start(sort, share), share_size(sort, share));
    return 0;
}

static int tally_share(void *context, size_t share, struct muster_error *error)
{
    (void)error;
    struct shared_sort *sort = context;
    tally((ITEM *)sort->items + share_start(sort, share), share_size(sort, share), (WORD)sort->base,
          sort->shift, sort->places + share * BUCKETS);
    return 0;
}

static int scatter_share(void *context, size_t share, struct muster_error *error)
{
    (void)error;
    struct shared_sort *sort = context;
    scatter((ITEM *)sort->items + share_start(sort, share), sort->scratch, share_size(sort, share),
            (WORD)sort->base, sort->shift, sort->places + share * BUCKETS);
    return 0;
}

static int sort_bucket(void *context, size_t bucket, struct muster_error *error)
{
    (void)error;
    struct shared_sort *sort = context;
    const size_t *ends = sort->places + (sort->shares - 1) * BUCKETS;
    size_t start = bucket ? ends[bucket - 1] : 0;
    ITEM *home = (ITEM *)sort->items + start;
    struct key_range range = {sort->base + (bucket << sort->shift), sort->shift};
    sort_range((ITEM *)sort->scratch + start, home, home, ends[bucket] - start, range);
    return 0;
}

void NAMED(sort)(struct pool *pool, ITEM *items, ITEM *scratch, size_t count)
{
    size_t shares = MIN(MIN(pool_width(pool), count / MIN_SHARE_ITEMS), MAX_SHARES);
    size_t *places = shares ? malloc(shares * BUCKETS * sizeof *places) : NULL;
    if (!places) {
        sort_alone(items, scratch, count);
        return;
    }
    struct shared_sort sort = {items, scratch, count, shares, places};
    pool_for(pool, shares, bound_share, &sort, NULL);
    choose_first_digit(&sort);
    pool_for(pool, shares, tally_share, &sort, NULL);
    sort_share_out_places(places, shares, BUCKETS);
    pool_for(pool, shares, scatter_share, &sort, NULL);
    pool_for(pool, BUCKETS, sort_bucket, &sort, NULL);
    free(places);
}

#undef ITEM
#undef WORD
#undef KEY
#undef NAMED
