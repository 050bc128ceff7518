/* uthash, set up for the aggregator. Its keys come from peers, so they are hashed with a secret
 * seed. An add that finds no memory leaves the table as it was, which HASH_WAS_ADDED tells. */
#ifndef SERVER_BASE_HASH_H
#define SERVER_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

/* Sets the secret seed of every hash table. Call it before any table is made. */
void hash_set_seed(uint64_t seed);

/* Returns the hash of a hash table's key, under the process's secret seed. */
unsigned hash_bytes(const void *bytes, size_t size);

/* 128 bits that stand for a longer key. */
struct hash_digest {
    uint64_t low, high;
};

/* Returns a 128-bit hash of `bytes` under the process's secret seed. `scope` is hashed in too, so
 * that equal bytes with different scopes get different hashes. */
struct hash_digest hash_digest(const void *bytes, size_t size, uint64_t scope);

#define HASH_FUNCTION(key, size, hash) ((hash) = hash_bytes(key, size))
#define HASH_NONFATAL_OOM 1
#define HASH_WAS_ADDED(item) ((item)->hh.tbl != NULL)

#include <uthash.h>

#endif
