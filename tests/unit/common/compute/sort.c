#include "common/compute/sort.h"

#include <stdlib.h>

#include "tests/support/c/expect.h"

/* A test key, from one of seven distributions: random, few values, constant, descending and so on.
 */
static uint64_t key_of(uint64_t index, int kind)
{
    uint64_t bits = scramble(index);
    const uint64_t kinds[] = {bits,
                              bits % 7,
                              42,
                              UINT64_MAX - index,
                              bits >> 44,
                              bits >> bits % 64,
                              bits & 0xFF000000000000FFU};
    return kinds[kind];
}

static int compare_keyed(const void *left, const void *right)
{
    const struct keyed *a = left;
    const struct keyed *b = right;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return (a->payload > b->payload) - (a->payload < b->payload);
}

static void check_sorts(struct pool *pool, size_t count, int kind)
{
    struct keyed *items = calloc(3 * count + 1, sizeof *items);
    uint64_t *wide = calloc(2 * count + 1, sizeof *wide);
    uint32_t *narrow = calloc(2 * count + 1, sizeof *narrow);
    uint64_t *packed = calloc(2 * count + 1, sizeof *packed);
    TRUE(items && wide && narrow && packed);
    struct keyed *expected = items + 2 * count;
    for (size_t i = 0; i < count; i++) {
        expected[i] = items[i] = (struct keyed){key_of(i, kind), i};
        wide[i] = items[i].key;
        narrow[i] = (uint32_t)(items[i].key >> 32);
        packed[i] = (uint64_t)narrow[i] << 32 | (count - i);
    }
    qsort(expected, count, sizeof *expected, compare_keyed);
    sort_keyed(pool, items, items + count, count);
    sort_u64(pool, wide, wide + count, count);
    sort_u32(pool, narrow, narrow + count, count);
    sort_packed(pool, packed, packed + count, count);
    for (size_t i = 0; i < count; i++) {
        TRUE(compare_keyed(&items[i], &expected[i]) == 0 && wide[i] == expected[i].key &&
             narrow[i] == expected[i].key >> 32);
        TRUE(packed[i] >> 32 == narrow[i] &&
             narrow[i] == key_of(count - (uint32_t)packed[i], kind) >> 32);
        TRUE(i == 0 || narrow[i - 1] < narrow[i] || packed[i - 1] > packed[i]);
    }
    free(packed);
    free(items);
    free(wide);
    free(narrow);
}

Test(sort, agrees_with_a_stable_comparison_sort)
{
    const size_t counts[] = {0, 1, 2, 25, 511, 512, 20000, 65536, 300001};
    for (size_t threads = 0; threads <= 3; threads += 3) {
        struct pool *pool = pool_new(threads);
        for (size_t i = 0; i < COUNT_OF(counts); i++)
            for (int kind = 0; kind < 7; kind++)
                check_sorts(pool, counts[i], kind);
        pool_free(pool);
    }
}

static int fail_from_fifty(void *context, size_t index, struct muster_error *failure)
{
    (void)context;
    return index < 50 ? 0 : FAIL(failure, MUSTER_E_INVALID, "index %zu.", index);
}

Test(pool, reports_the_first_failure_whatever_the_timing)
{
    struct pool *pool = pool_new(4);
    for (int trial = 0; trial < 2000; trial++)
        FAILS(pool_for(pool, 1000, fail_from_fifty, NULL, &error), MUSTER_E_INVALID, "index 50.");
    pool_free(pool);
}
