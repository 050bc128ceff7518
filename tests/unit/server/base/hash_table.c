/* The hash table, at sizes with and without buckets. */
#include "server/base/hash_table.h"
#include "tests/support/c/expect.h"

enum { MAX_ITEMS = 300 };

struct item {
    int key;
    struct hash_link link;
};

/* Expects the table to hold every `stride`th of the first `count` items, in their order. */
static void expect_items(const struct hash_table *table, const struct item *items, int count,
                         int stride)
{
    const struct item *at = hash_table_oldest(table), *older = NULL;
    for (int key = 0; key < count; key++) {
        TRUE(hash_table_find(table, &key, sizeof key) == (key % stride ? NULL : &items[key]));
        if (key % stride)
            continue;
        TRUE(at == &items[key]);
        TRUE(hash_link_older(&at->link) == older);
        older = at;
        at = hash_link_newer(&at->link);
    }
    TRUE(!at);
    TRUE(hash_table_newest(table) == older);
    TRUE(table->count == (size_t)(count + stride - 1) / (size_t)stride);
}

Test(hash_table, finds_its_items_and_keeps_their_order_at_every_size)
{
    static struct item items[MAX_ITEMS];
    struct hash_table table = {0};
    for (int count = 0; count < MAX_ITEMS; count += 1 + count / 20) {
        for (int i = 0; i < count; i++) {
            items[i].key = i;
            hash_table_add(&table, &items[i].link, &items[i], &items[i].key, sizeof(int));
        }
        expect_items(&table, items, count, 1);
        TRUE(count <= 8 || table.bucket_count >= table.count);
        for (int i = 1; i < count; i += 2)
            hash_table_remove(&table, &items[i].link);
        expect_items(&table, items, count, 2);
        for (int i = 0; i < count; i += 2)
            hash_table_remove(&table, &items[i].link);
        expect_items(&table, items, 0, 1);
        TRUE(!table.buckets);
    }
}

Test(hash_table, a_key_differs_from_its_prefix)
{
    struct hash_table table = {0};
    struct item item;
    hash_table_add(&table, &item.link, &item, "train", 5);
    TRUE(hash_table_find(&table, "train", 5) == &item);
    TRUE(!hash_table_find(&table, "train", 4));
}
