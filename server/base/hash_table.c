#include "server/base/hash_table.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/list.h"
#include "server/base/hash.h"

/* A table gets buckets once it has more items than this. */
enum { MAX_ITEMS_WITHOUT_BUCKETS = 8 };

static struct hash_link **bucket_of(const struct hash_table *table, unsigned hash)
{
    return &table->buckets[hash & (table->bucket_count - 1)];
}

static void put_in_bucket(struct hash_table *table, struct hash_link *link)
{
    struct hash_link **bucket = bucket_of(table, link->hash);
    SINGLY_PREPEND_BY(*bucket, link, next_in_bucket);
}

/* Leaves the table as it is if there is no memory. */
static void grow(struct hash_table *table)
{
    size_t bucket_count = 1;
    while (bucket_count <= table->count)
        bucket_count *= 2;
    struct hash_link **buckets = calloc(bucket_count, sizeof(struct hash_link *));
    if (!buckets)
        return;
    free(table->buckets);
    table->buckets = buckets;
    table->bucket_count = bucket_count;
    for (struct hash_link *link = table->links; link; link = link->next)
        put_in_bucket(table, link);
}

void hash_table_add(struct hash_table *table, struct hash_link *link, void *item, const void *key,
                    size_t key_size)
{
    if (table->count >= MAX_ITEMS_WITHOUT_BUCKETS && table->count >= table->bucket_count)
        grow(table);
    *link = (struct hash_link){item, key, key_size, hash_bytes(key, key_size)};
    DOUBLY_APPEND(table->links, link);
    table->count++;
    if (table->buckets)
        put_in_bucket(table, link);
}

static bool has_key(const struct hash_link *link, unsigned hash, const void *key, size_t key_size)
{
    return link->hash == hash && link->key_size == key_size &&
           memcmp(link->key, key, key_size) == 0;
}

void *hash_table_find(const struct hash_table *table, const void *key, size_t key_size)
{
    unsigned hash = hash_bytes(key, key_size);
    const struct hash_link *link = table->buckets ? *bucket_of(table, hash) : table->links;
    while (link && !has_key(link, hash, key, key_size))
        link = table->buckets ? link->next_in_bucket : link->next;
    return link ? link->item : NULL;
}

void hash_table_remove(struct hash_table *table, struct hash_link *link)
{
    if (table->buckets)
        SINGLY_REMOVE_BY(*bucket_of(table, link->hash), link, next_in_bucket);
    DOUBLY_REMOVE(table->links, link);
    if (--table->count > 0)
        return;
    free(table->buckets);
    *table = (struct hash_table){0};
}

void *hash_table_oldest(const struct hash_table *table)
{
    return table->links ? table->links->item : NULL;
}

void *hash_table_newest(const struct hash_table *table)
{
    return table->links ? table->links->prev->item : NULL;
}

void *hash_link_newer(const struct hash_link *link)
{
    return link->next ? link->next->item : NULL;
}

void *hash_link_older(const struct hash_link *link)
{
    /* The oldest's `prev` is the newest, which alone has no `next`. */
    return link->prev->next ? link->prev->item : NULL;
}
