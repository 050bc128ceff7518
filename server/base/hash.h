/* uthash, set up for the aggregator. Its keys come from peers, so they are hashed with a secret
 * seed. An add that finds no memory leaves the table as it was, which HASH_WAS_ADDED tells. */
#ifndef SERVER_BASE_HASH_H
#define SERVER_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

/* Sets the secret seed of every hash table. Call it before any table is made. */
void hash_set_seed(uint64_t seed);

/* Hashes a table's key, with the secret seed. */
unsigned hash_bytes(const void *bytes, size_t size);

/* 128 bits that stand for a longer key. */
struct hash_digest {
    uint64_t low, high;
};

/* Digests `bytes` and `scope` together, with the secret seed. */
struct hash_digest hash_digest(const void *bytes, size_t size, uint64_t scope);

#define HASH_FUNCTION(key, size, hash) ((hash) = hash_bytes(key, size))
#define HASH_NONFATAL_OOM 1
#define HASH_WAS_ADDED(item) ((item)->hh.tbl != NULL)

#include <uthash.h>

#endif
