/* A hash table whose links are members of the items, and which keeps the order of adding. Keys come
 * from peers, so they are hashed with a secret seed. No call can fail: a table that finds no memory
 * to grow only gets slower. */
#ifndef SERVER_BASE_HASH_TABLE_H
#define SERVER_BASE_HASH_TABLE_H

#include <stddef.h>

struct hash_link {
    void *item;
    const void *key;
    size_t key_size;
    unsigned hash;
    struct hash_link *next_in_bucket;
    struct hash_link *prev, *next; /* in order of adding */
};

/* All zeros is an empty table. An empty table holds no memory. */
struct hash_table {
    size_t count;
    struct hash_link *links;
    struct hash_link **buckets; /* NULL while `links` is searched instead */
    size_t bucket_count;        /* a power of two, or 0 */
};

/* Adds `item`, of which `link` is a member. No other item may have its key. The key is borrowed
 * until the item is removed. */
void hash_table_add(struct hash_table *table, struct hash_link *link, void *item, const void *key,
                    size_t key_size);

/* The item with that key, or NULL. */
void *hash_table_find(const struct hash_table *table, const void *key, size_t key_size);

/* Removes the item that has this link, which must be in the table. */
void hash_table_remove(struct hash_table *table, struct hash_link *link);

/* The item that was added first, or last. NULL if the table is empty. */
void *hash_table_oldest(const struct hash_table *table);
void *hash_table_newest(const struct hash_table *table);

/* The item that was added next after the one that has this link, or next before it, or NULL. */
void *hash_link_newer(const struct hash_link *link);
void *hash_link_older(const struct hash_link *link);

#endif
