/* A radix sort for one type of item. sort.c includes it once for each, after defining ITEM, the
 * item's type; KEY, which gives an item's key; WORD, the key's type; and NAMED, which adds a suffix
 * to a name. */
#define insertion_sort NAMED(insertion_sort)
#define find_bounds NAMED(find_bounds)
#define count_buckets NAMED(count_buckets)
#define scatter NAMED(scatter)
#define scatter_in_cache NAMED(scatter_in_cache)
#define order_by_two_digits NAMED(order_by_two_digits)
#define sort_in_cache NAMED(sort_in_cache)
#define sort_range NAMED(sort_range)
#define sort_serially NAMED(sort_serially)
#define find_segment_bounds NAMED(find_segment_bounds)
#define count_segment NAMED(count_segment)
#define scatter_segment NAMED(scatter_segment)
#define sort_bucket NAMED(sort_bucket)

static void sort_serially(ITEM *items, ITEM *scratch, size_t count);

static void insertion_sort(ITEM *items, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        ITEM item = items[i];
        size_t at = i;
        for (; at > 0 && KEY(items[at - 1]) > KEY(item); at--)
            items[at] = items[at - 1];
        items[at] = item;
    }
}

/* The minimum and maximum of the items' keys. */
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

/* Counts the items that fall in each bucket, which is (key - base) >> shift. */
static void count_buckets(const ITEM *items, size_t count, WORD base, int shift, size_t *counts)
{
    memset(counts, 0, BUCKETS * sizeof *counts);
    for (size_t i = 0; i < count; i++)
        counts[(KEY(items[i]) - base) >> shift]++;
}

/* One pass of a radix sort: copies each item to `to` at the offset of its bucket, (key - base) >>
 * shift, and increments that offset. Each offset so finishes at the end of its bucket. */
static void scatter(const ITEM *from, ITEM *to, size_t count, WORD base, int shift, size_t *offsets)
{
    size_t i = 0;
    for (; i + BATCH <= count; i += BATCH) {
        ITEM batch[BATCH];
        size_t at[BATCH];
        for (size_t k = 0; k < BATCH; k++)
            batch[k] = from[i + k];
        for (size_t k = 0; k < BATCH; k++)
            at[k] = offsets[(KEY(batch[k]) - base) >> shift]++;
        for (size_t k = 0; k < BATCH; k++) {
            sort_prefetch_next_line(&to[at[k]]);
            to[at[k]] = batch[k];
        }
    }
    for (; i < count; i++)
        to[offsets[(KEY(from[i]) - base) >> shift]++] = from[i];
}

/* One pass of a radix sort, for items that fit in cache: copies each item to `to` at the offset of
 * its bucket, (key - base) >> shift & mask, and increments that offset. Reading several offsets
 * before any write lets their loads overlap. */
static void scatter_in_cache(const ITEM *from, ITEM *to, size_t count, WORD base, int shift,
                             WORD mask, uint32_t *offsets)
{
    size_t i = 0;
    for (; i + BATCH <= count; i += BATCH) {
        ITEM batch[BATCH];
        uint32_t at[BATCH];
        for (size_t k = 0; k < BATCH; k++)
            batch[k] = from[i + k];
        for (size_t k = 0; k < BATCH; k++)
            at[k] = offsets[(KEY(batch[k]) - base) >> shift & mask]++;
        for (size_t k = 0; k < BATCH; k++)
            to[at[k]] = batch[k];
    }
    for (; i < count; i++)
        to[offsets[(KEY(from[i]) - base) >> shift & mask]++] = from[i];
}

/* Sorts the items in place by (key - base) >> shift, which must fit in 2 * `bits` bits, with two
 * radix passes of `bits` bits each. */
static void order_by_two_digits(ITEM *items, ITEM *scratch, size_t count, WORD base, int shift,
                                int bits)
{
    struct digit_offsets offsets;
    size_t buckets = (size_t)1 << bits;
    WORD mask = (WORD)buckets - 1;
    memset(offsets.low, 0, buckets * sizeof offsets.low[0]);
    memset(offsets.high, 0, buckets * sizeof offsets.high[0]);
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(&scratch[i], 1);
        WORD digits = (KEY(items[i]) - base) >> shift;
        offsets.low[digits & mask]++;
        offsets.high[digits >> bits]++;
    }
    digit_counts_to_offsets(&offsets, buckets);
    scatter_in_cache(items, scratch, count, base, shift, mask, offsets.low);
    scatter_in_cache(scratch, items, count, base, shift + bits, mask, offsets.high);
}

/* Sorts in place items that fit in cache, and whose keys lie in `range`: first by the keys' top two
 * digits, and then, separately, each run of items that share those digits. */
static void sort_in_cache(ITEM *items, ITEM *scratch, size_t count, struct key_range range)
{
    int bits = MIN(MIN(bit_width(count), DIGIT_BITS), (range.bits + 1) / 2);
    int shift = MAX(range.bits - 2 * bits, 0);
    WORD base = (WORD)range.base;
    order_by_two_digits(items, scratch, count, base, shift, bits);
    for (size_t start = 0, end; shift && start < count; start = end) {
        WORD digits = (KEY(items[start]) - base) >> shift;
        for (end = start + 1; end < count && (KEY(items[end]) - base) >> shift == digits;)
            end++;
        if (end - start > 1)
            sort_serially(items + start, scratch + start, end - start);
    }
}

/* Sorts `items`, whose keys lie in `range`, into `sorted`, which is either `items` or `scratch`. It
 * splits by top bits until a bucket fits in cache. */
static void sort_range(ITEM *items, ITEM *scratch, ITEM *sorted, size_t count,
                       struct key_range range)
{
    if (range.bits > 0 && count * sizeof(ITEM) > IN_CACHE_BYTES) {
        /* A split needs only enough buckets to get well into the cache. */
        int wanted = bit_width(count * sizeof(ITEM) / IN_CACHE_BYTES) + 5;
        int shift = range.bits - MIN(MIN(wanted, DIGIT_BITS), range.bits);
        size_t offsets[BUCKETS];
        count_buckets(items, count, (WORD)range.base, shift, offsets);
        sort_counts_to_offsets(offsets, 1, BUCKETS);
        scatter(items, scratch, count, (WORD)range.base, shift, offsets);
        for (size_t bucket = 0, start = 0; start < count; start = offsets[bucket++]) {
            struct key_range inner = {range.base + (bucket << shift), shift};
            sort_range(scratch + start, items + start, sorted + start, offsets[bucket] - start,
                       inner);
        }
        return;
    }
    if (count <= MAX_INSERTION_ITEMS)
        insertion_sort(items, count);
    else if (range.bits > 0)
        sort_in_cache(items, scratch, count, range);
    if (items != sorted)
        memcpy(sorted, items, count * sizeof(ITEM));
}

/* Sorts the items in place, on this thread alone. */
static void sort_serially(ITEM *items, ITEM *scratch, size_t count)
{
    if (count <= MAX_INSERTION_ITEMS)
        insertion_sort(items, count);
    else
        sort_range(items, scratch, items, count, range_of_bounds(find_bounds(items, count)));
}

/* Stores the minimum and maximum key of one thread's segment of the input in the parallel_sort
 * `context`. Returns 0. */
static int find_segment_bounds(void *context, size_t segment, struct muster_error *error)
{
    (void)error;
    struct parallel_sort *sort = context;
    sort->bounds[segment] = find_bounds((ITEM *)sort->items + segment_start(sort, segment),
                                        segment_size(sort, segment));
    return 0;
}

/* Counts how many items of one thread's segment of the input fall in each radix bucket, into the
 * parallel_sort `context`. Returns 0. */
static int count_segment(void *context, size_t segment, struct muster_error *error)
{
    (void)error;
    struct parallel_sort *sort = context;
    count_buckets((ITEM *)sort->items + segment_start(sort, segment), segment_size(sort, segment),
                  (WORD)sort->base, sort->shift, sort->offsets + segment * BUCKETS);
    return 0;
}

/* Copies the items of one thread's segment of the input into their radix buckets, in the scratch
 * array of the parallel_sort `context`. Returns 0. */
static int scatter_segment(void *context, size_t segment, struct muster_error *error)
{
    (void)error;
    struct parallel_sort *sort = context;
    scatter((ITEM *)sort->items + segment_start(sort, segment), sort->scratch,
            segment_size(sort, segment), (WORD)sort->base, sort->shift,
            sort->offsets + segment * BUCKETS);
    return 0;
}

/* The last step of the parallel_sort `context`, for one radix bucket: sorts its items from the
 * scratch array into their final place. Returns 0. */
static int sort_bucket(void *context, size_t bucket, struct muster_error *error)
{
    (void)error;
    struct parallel_sort *sort = context;
    const size_t *ends = sort->offsets + (sort->segments - 1) * BUCKETS;
    size_t start = bucket ? ends[bucket - 1] : 0;
    ITEM *destination = (ITEM *)sort->items + start;
    struct key_range range = {sort->base + (bucket << sort->shift), sort->shift};
    sort_range((ITEM *)sort->scratch + start, destination, destination, ends[bucket] - start,
               range);
    return 0;
}

/* Splits the items into buckets by their top bits, and sorts each bucket, both on the pool. */
void NAMED(sort)(struct pool *pool, ITEM *items, ITEM *scratch, size_t count)
{
    size_t segments = MIN(MIN(pool_width(pool), count / MIN_SEGMENT_ITEMS), MAX_SEGMENTS);
    size_t *offsets = segments ? malloc(segments * BUCKETS * sizeof *offsets) : NULL;
    if (!offsets) {
        sort_serially(items, scratch, count);
        return;
    }
    struct parallel_sort sort = {items, scratch, count, segments, offsets};
    pool_for(pool, segments, find_segment_bounds, &sort, NULL);
    choose_first_digit(&sort);
    pool_for(pool, segments, count_segment, &sort, NULL);
    sort_counts_to_offsets(offsets, segments, BUCKETS);
    pool_for(pool, segments, scatter_segment, &sort, NULL);
    pool_for(pool, BUCKETS, sort_bucket, &sort, NULL);
    free(offsets);
}

#undef ITEM
#undef WORD
#undef KEY
#undef NAMED
