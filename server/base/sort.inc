/* The body of sort.c, included once for each ITEM, with its KEY and a NAMED suffix. */

static void NAMED(insert)(ITEM *items, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        ITEM item = items[i];
        size_t at = i;
        for (; at > 0 && KEY(items[at - 1]) > KEY(item); at--)
            items[at] = items[at - 1];
        items[at] = item;
    }
}

static void NAMED(bounds)(const ITEM *items, size_t count, uint64_t *lowest, uint64_t *highest)
{
    uint64_t low = UINT64_MAX;
    uint64_t high = 0;
    for (size_t i = 0; i < count; i++) {
        low = MIN(low, KEY(items[i]));
        high = MAX(high, KEY(items[i]));
    }
    *lowest = low;
    *highest = high;
}

static void NAMED(tally)(const ITEM *items, size_t count, uint64_t base, int shift, size_t buckets,
                         size_t *counts)
{
    memset(counts, 0, buckets * sizeof *counts);
    for (size_t i = 0; i < count; i++)
        counts[(KEY(items[i]) - base) >> shift & (buckets - 1)]++;
}

/* Leaves each place at the end of its bucket. */
static void NAMED(scatter)(const ITEM *from, ITEM *to, size_t count, uint64_t base, int shift,
                           size_t buckets, size_t *places)
{
    for (size_t i = 0; i < count; i++)
        to[places[(KEY(from[i]) - base) >> shift & (buckets - 1)]++] = from[i];
}

static void NAMED(pass)(const ITEM *from, ITEM *to, size_t count, uint64_t base, int shift,
                        size_t buckets, size_t *places)
{
    NAMED(tally)(from, count, base, shift, buckets, places);
    counts_to_places(places, buckets);
    NAMED(scatter)(from, to, count, base, shift, buckets, places);
}

/* Sorts `items` into `sorted`, which is either `items` or `spare`. */
static void NAMED(sort_range)(ITEM *items, ITEM *spare, ITEM *sorted, size_t count,
                              struct key_range range)
{
    size_t places[BUCKETS];
    int passes = (range.bits + DIGIT_BITS - 1) / DIGIT_BITS;
    bool in_cache = count * sizeof(ITEM) <= IN_CACHE_BYTES;
    if (count <= MAX_INSERTION_ITEMS || passes == 0) {
        NAMED(insert)(items, count);
    } else if (in_cache && count >= MIN_BOTTOM_UP_ITEMS && passes <= MAX_BOTTOM_UP_PASSES) {
        int digit = (range.bits + passes - 1) / passes;
        for (int shift = 0; shift < range.bits; shift += digit) {
            NAMED(pass)(items, spare, count, range.base, shift, (size_t)1 << digit, places);
            ITEM *emptied = items;
            items = spare;
            spare = emptied;
        }
    } else {
        /* Out of cache, a split needs only enough buckets to get into it. */
        int wanted =
            in_cache ? bit_width(count) - 2 : bit_width(count * sizeof(ITEM) / IN_CACHE_BYTES) + 3;
        int digit = MIN(MIN(wanted, DIGIT_BITS), range.bits);
        int shift = range.bits - digit;
        NAMED(pass)(items, spare, count, range.base, shift, (size_t)1 << digit, places);
        for (size_t bucket = 0, start = 0; start < count; start = places[bucket++]) {
            struct key_range inner = {range.base + (bucket << shift), shift};
            if (places[bucket] > start)
                NAMED(sort_range)
            (spare + start, items + start, sorted + start, places[bucket] - start, inner);
        }
        return;
    }
    if (items != sorted)
        memcpy(sorted, items, count * sizeof(ITEM));
}

static int NAMED(bound_part)(void *context, size_t index, struct muster_error *error)
{
    (void)error;
    struct shared_sort *sort = context;
    size_t start = part_start(sort, index);
    NAMED(bounds)
    ((ITEM *)sort->items + start, part_start(sort, index + 1) - start, &sort->parts[index].lowest,
     &sort->parts[index].highest);
    return 0;
}

static int NAMED(tally_part)(void *context, size_t index, struct muster_error *error)
{
    (void)error;
    struct shared_sort *sort = context;
    size_t start = part_start(sort, index);
    NAMED(tally)
    ((ITEM *)sort->items + start, part_start(sort, index + 1) - start, sort->base, sort->shift,
     BUCKETS, sort->parts[index].places);
    return 0;
}

static int NAMED(scatter_part)(void *context, size_t index, struct muster_error *error)
{
    (void)error;
    struct shared_sort *sort = context;
    size_t start = part_start(sort, index);
    NAMED(scatter)
    ((ITEM *)sort->items + start, sort->scratch, part_start(sort, index + 1) - start, sort->base,
     sort->shift, BUCKETS, sort->parts[index].places);
    return 0;
}

static int NAMED(sort_bucket)(void *context, size_t bucket, struct muster_error *error)
{
    (void)error;
    struct shared_sort *sort = context;
    const size_t *ends = sort->parts[sort->part_count - 1].places;
    size_t start = bucket ? ends[bucket - 1] : 0;
    ITEM *home = (ITEM *)sort->items + start;
    struct key_range range = {sort->base + (bucket << sort->shift), sort->shift};
    NAMED(sort_range)((ITEM *)sort->scratch + start, home, home, ends[bucket] - start, range);
    return 0;
}

void NAMED(sort)(struct pool *pool, ITEM *items, ITEM *scratch, size_t count)
{
    struct shared_sort sort = {items, scratch, count,
                               .part_count = MIN(pool_width(pool), MAX_PARTS)};
    if (count >= MIN_SHARED_ITEMS)
        sort.parts = malloc(sort.part_count * sizeof *sort.parts);
    if (!sort.parts) {
        uint64_t lowest;
        uint64_t highest;
        NAMED(bounds)(items, count, &lowest, &highest);
        struct key_range range = {lowest, bit_width(highest - lowest)};
        NAMED(sort_range)(items, scratch, items, count, range);
        return;
    }
    pool_for(pool, sort.part_count, NAMED(bound_part), &sort, NULL);
    choose_digit(&sort);
    pool_for(pool, sort.part_count, NAMED(tally_part), &sort, NULL);
    share_out_places(&sort);
    pool_for(pool, sort.part_count, NAMED(scatter_part), &sort, NULL);
    pool_for(pool, BUCKETS, NAMED(sort_bucket), &sort, NULL);
    free(sort.parts);
}

#undef ITEM
#undef KEY
#undef NAMED
